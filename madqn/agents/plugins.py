"""The user's own code, given as objects or as module:name."""

import copy
import inspect
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from madqn.agents.settings import BUILT_IN, AssistSettings
from madqn.arms.mbupdate import SolveArms
from madqn.core.errors import InputError
from madqn.core.problem import Problem
from madqn.planning.mbupdate import MBUpdate, Sweeps
from madqn.planning.model_solving import Solve
from madqn.planning.pooling import Pooled
from madqn.planning.prioritised import PrioritisedSweeping

UPDATE_NAMES: dict[type, str] = {
    Pooled: "pooled",
    Solve: "solve",
    SolveArms: "solve",
    Sweeps: "sweeps",
    PrioritisedSweeping: "prioritised",
}
"""An object of ours is the same as its name and its fields, so it can be stored as those."""


class Plugins(NamedTuple):
    """The settings that were given as objects. Settings have only their names, in <brackets>."""

    env: Any = None
    """May also be a name that came from the user, and not from a checkpoint."""
    data: Any = None
    mb_update: Any = None
    model: Any = None
    exploration: Any = None
    network: Any = None
    encoder: Any = None
    action_mask: Any = None
    """A function, whether the user gave it or its name."""

    def find(self, setting: str, name: str) -> Any:
        given = getattr(self, setting)
        return imported(setting, name) if given is None else given


def is_own(setting: str, name: str | None) -> bool:
    return name is not None and name not in BUILT_IN[setting]


def imported(setting: str, name: str) -> Any:
    if name.startswith("<"):
        raise InputError(f"{setting} was the object {name}. From Python, pass {setting}= again.")
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        choices = ", ".join([*BUILT_IN[setting], "module:name"])
        raise InputError(f"{setting}={name!r} cannot be loaded: {error}. Use {choices}.") from error


def mb_update_of(settings: AssistSettings, plugins: Plugins, episodic: bool) -> MBUpdate:
    match settings.mb_update:
        case "solve" | "pooled" if not episodic:
            return SolveArms(settings.tolerance)
        case "solve":
            return Solve(settings.tolerance)
        case "pooled":
            return Pooled(settings.tolerance)
        case "sweeps":
            return Sweeps(settings.k or Sweeps.k)
        case "prioritised":
            return PrioritisedSweeping(settings.k or PrioritisedSweeping.k)
    found = plugins.find("mb_update", settings.mb_update)
    return function_of(found, "An MBUpdate", "q", "model", "pricing", "gamma")


def function_of(found: Any, what: str, *parameters: str) -> Callable[..., Any]:
    """`found`, or an object of it if it is a class."""
    function = found() if isinstance(found, type) else found
    try:
        inspect.signature(function).bind(*parameters)
    except TypeError as error:
        wanted = f"{', '.join(parameters[:-1])} and {parameters[-1]}"
        raise InputError(f"{what} must take {wanted}, but: {error}.") from None
    return function


def one_for_each(
    setting: str, found: Any, is_made: Callable[[Any], bool], problem: Problem, keys: Sequence[int]
) -> list[Any]:
    """Copies of an object, or what a class or function makes under each of torch's seeds `keys`.

    It is given the observation space and the action space, if it takes them.
    """
    if is_made(found) and not isinstance(found, type):
        return [copy.deepcopy(found) for _ in keys]
    spaces = problem.observations.space, problem.actions.space
    made = []
    for key in keys:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(key)
            try:
                made.append(found(*spaces[: 2 * _needs_arguments(found)]))
            except TypeError as error:
                raise InputError(
                    f"To make the {setting}, it must need no arguments, or only the observation "
                    f"space and the action space: {error}"
                ) from error
    return made


def modules_for_each(setting: str, found: Any, problem: Problem, keys: Sequence[int]) -> list[Any]:
    modules = one_for_each(
        setting, found, lambda it: isinstance(it, torch.nn.Module), problem, keys
    )
    if not isinstance(modules[0], torch.nn.Module):
        raise InputError(f"The {setting} is {type(modules[0]).__name__}, not a torch.nn.Module.")
    return modules


def _needs_arguments(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    except ValueError:  # It is built into Python.
        pass
    return False
