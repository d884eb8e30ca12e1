"""From whatever the user names as ENV to a Problem."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium

from madqn.core.errors import InputError
from madqn.core.mdp import MDP
from madqn.core.problem import Problem
from madqn.problems import adapter
from madqn.problems.builtin import BUILDERS, built_in
from madqn.problems.options import build
from madqn.problems.own_arms import Arm

_FILE_ENDINGS = (".npz", ".csv", ".tsv", ".txt", ".parquet")


def is_file(name: str) -> bool:
    return name not in BUILDERS and (name.lower().endswith(_FILE_ENDINGS) or Path(name).is_file())


def open_problem(env: Any, options: Mapping[str, Any], action_mask: bool | None = False) -> Problem:
    """`env` is a built-in name, a file, a Gymnasium id, environment or factory, or a model."""
    match env:
        case str() if env in BUILDERS:
            return built_in(env, options)
        case str() if is_file(env):
            return _read(Path(env), options)
        case str():
            make = adapter.registered(env, options)
            return adapter.adapt(env, make(), make, action_mask)
        case _ if callable(env):
            name = getattr(env, "__name__", "environment").strip("<>")
            first = env(**options)
            return adapter.adapt(
                name, first, adapter.others(first, lambda: env(**options)), action_mask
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
            return adapter.adapt(name, env, adapter.copies(env), action_mask)
        case gymnasium.vector.VectorEnv():
            problem = open_problem(adapter.members(env), options, action_mask)
            return replace(problem, name=env.spec.id) if env.spec else problem
    raise InputError(
        f"env must be a name, a file, a Gymnasium environment, a function that makes one, or a "
        f"model; not {type(env).__name__}."
    )


def _read(path: Path, options: Mapping[str, Any]) -> Problem:
    from madqn.problems import arm_files, files  # pandas is slow to import

    if options.keys() & {"active", "budget"} or arm_files.holds_arms(path):
        return arm_files.read_arms(path, options)

    def problem(start: str | int | None = None) -> Problem:
        return files.read_mdp(path, start)

    return build(str(path), problem, options)
