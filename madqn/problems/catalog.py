"""From whatever the user names as ENV to a Problem."""

import pkgutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium

from madqn.core.errors import InputError
from madqn.core.grid import Levels
from madqn.core.mdp import MDP
from madqn.core.problem import Problem
from madqn.core.validation import paired
from madqn.io import formats
from madqn.problems import adapter
from madqn.problems.builtin import BUILDERS, built_in
from madqn.problems.masks import MaskFunction, with_mask
from madqn.problems.options import Columns, build
from madqn.problems.own_arms import Arm

_FILE_ENDINGS = (formats.ARRAYS, *formats.TABLES)


def is_file(name: str) -> bool:
    return name not in BUILDERS and (name.lower().endswith(_FILE_ENDINGS) or Path(name).is_file())


def is_frame(env: Any) -> bool:
    """Without importing pandas, which is slow."""
    return hasattr(type(env), "iloc") and hasattr(env, "columns")


def open_problem(
    env: Any, options: Mapping[str, Any], action_mask: Any = False, levels: Levels | None = None
) -> Problem:
    """`action_mask` says whether to obey the environment's masks, or is as for `mask_function`."""
    if function := mask_function(action_mask):
        return with_mask(_opened(env, options, False, levels), function)
    return _opened(env, options, action_mask, levels)


def mask_function(given: Any) -> MaskFunction | None:
    """From a function or its module:name, which must have come from the user."""
    if not isinstance(given, str):
        return given if callable(given) else None
    try:
        function = pkgutil.resolve_name(given)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"action_mask={given!r} cannot be loaded: {error}.") from error
    if not callable(function):
        raise InputError(f"action_mask={given!r} is not a function.")
    return function


def _opened(
    env: Any, options: Mapping[str, Any], action_mask: bool | None, levels: Levels | None
) -> Problem:
    """`env` is a built-in name, a file, a Gymnasium id, environment or factory, or a model."""
    match env:
        case str() if env in BUILDERS:
            return built_in(env, options)
        case str() if is_file(env):
            return _read(Path(env), options)
        case _ if is_frame(env):
            return _read(env, options)
        case str():
            make = adapter.registered(env, options)
            return adapter.adapt(env, make(), make, action_mask, levels)
        case _ if callable(env):
            name = getattr(env, "__name__", "environment").strip("<>")
            first = env(**options)
            return adapter.adapt(
                name, first, adapter.others(first, lambda: env(**options)), action_mask, levels
            )
        case _ if options:
            raise InputError("env_kwargs apply only to a name or a factory, not to a made object.")
        case Problem():
            return env
        case MDP() if env.outcomes is not None:
            return Problem.from_outcomes("mdp", env.outcomes)
        case Arm():
            raise InputError("Join arms into a problem first: madqn.restless, rested or coupled.")
        case gymnasium.Env():
            name = env.spec.id if env.spec else type(env.unwrapped).__name__
            return adapter.adapt(name, env, adapter.copies(env), action_mask, levels)
        case gymnasium.vector.VectorEnv():
            problem = open_problem(adapter.members(env), options, action_mask, levels)
            return replace(problem, name=env.spec.id) if env.spec else problem
    raise InputError(
        f"env must be a name, a file, a Gymnasium environment, a function that makes one, or a "
        f"model; not {type(env).__name__}."
    )


def _read(source: Any, options: Mapping[str, Any]) -> Problem:
    from madqn.io.tables import name_of  # pandas is slow to import
    from madqn.problems import arm_files, files

    own_names = paired(options.get("columns") or {})
    if not isinstance(own_names, dict):
        raise InputError(f"columns={own_names!r} is not valid. Write it as state=from,action=move.")
    if options.keys() & {"active", "budget"} or arm_files.holds_arms(source, own_names):
        return arm_files.read_arms(source, options)

    def problem(start: str | int | None = None, columns: Columns | None = None) -> Problem:
        return files.read_mdp(source, start, columns)

    return build(name_of(source), problem, options)
