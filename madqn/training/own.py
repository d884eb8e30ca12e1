"""The user's own code: an environment, an MBUpdate and an encoder, as objects or by name."""

import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

from madqn.core.config import checked
from madqn.core.errors import InputError
from madqn.planning.arm_solving import SolveArms
from madqn.planning.mbupdate import MBUpdate, Sweeps
from madqn.planning.pooling import Pooled
from madqn.planning.prioritised import PrioritisedSweeping
from madqn.planning.solving import Solve

_BUILT_IN: dict[type, str] = {
    Pooled: "pooled",
    Solve: "solve",
    SolveArms: "solve",
    Sweeps: "sweeps",
    PrioritisedSweeping: "prioritised",
}
"""An object of ours is the same as its name and its fields, so it can be stored as those."""


class Own(NamedTuple):
    """The settings that were given as objects. A config has only their names, in <brackets>."""

    env: Any = None
    """May also be a name that came from the user, and not from a checkpoint."""
    mb_update: MBUpdate | None = None
    encoder: Any = None


def split_objects(settings: Mapping[str, Any]) -> tuple[Own, dict[str, Any]]:
    """The objects, and the checked settings."""
    named = dict(settings)
    if isinstance(named.get("env"), Path):
        named["env"] = str(named["env"])
    if (name := _BUILT_IN.get(type(named.get("mb_update")))) is not None:
        named |= {"mb_update": name} | vars(named["mb_update"])
    own = Own(
        *(
            None if isinstance(named.get(name), str) else named.pop(name, None)
            for name in Own._fields
        )
    )
    for name, kind in (("mb_update", "a function"), ("encoder", "a torch.nn.Module")):
        if (given := getattr(own, name)) is not None:
            if not callable(given):
                raise InputError(f"{name} must be a name or {kind}, not {type(given).__name__}.")
            named[name] = f"<{getattr(given, '__name__', type(given).__name__)}>"
    return own, checked(named)


def imported(setting: str, name: str, choices: str = "module:name") -> Any:
    if name.startswith("<"):
        raise InputError(f"{setting} was the object {name}. From Python, pass {setting}= again.")
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{setting}={name!r} cannot be loaded: {error}. Use {choices}.") from error
    if not callable(found):
        raise InputError(f"{setting}={name!r} is not a function or class. Use {choices}.")
    return found


def encoder_module(name: str, given: Any) -> torch.nn.Module:
    """A class or function is called under a fixed seed, so that a run can be repeated."""
    module = imported("encoder", name) if given is None else given
    if not isinstance(module, torch.nn.Module):
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            try:
                module = module()
            except TypeError as error:
                raise InputError(f"encoder={name!r} must need no arguments: {error}") from error
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"encoder={name!r} gave {type(module).__name__}, not a torch.nn.Module.")
    return module
