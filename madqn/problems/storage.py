"""A Problem as JSON and arrays, so that a run needs nothing outside its folder."""

from dataclasses import fields, replace
from functools import cache
from typing import Any, Protocol

import gymnasium
import numpy as np

from madqn.core.arms import Arms
from madqn.core.errors import InputError
from madqn.core.grid import described_actions
from madqn.core.outcomes import Outcomes
from madqn.core.problem import Problem
from madqn.core.spaces import Codec
from madqn.problems.builtin import BUILDERS, built_in
from madqn.problems.catalog import open_problem

UNKNOWN = -1
"""As a problem's own time limit, where it was not stored."""

_LARGE = 2_000_000
"""Outcomes. A built-in problem with more is made again from its options instead of being stored."""
_DETAILS = ("name", "gamma", "time_limit", "grid", "arrows", "state_labels", "action_labels")


class Naming(Protocol):
    """The settings that say which problem it is."""

    @property
    def env(self) -> str: ...
    @property
    def env_kwargs(self) -> dict[str, Any]: ...
    @property
    def action_mask(self) -> bool | str: ...


def pack(problem: Problem, env: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    outcomes = problem.outcomes
    if (
        outcomes
        and len(outcomes.reward) > _LARGE
        and env in BUILDERS
        and (problem.grid or problem.has_parts)
    ):
        return {"rebuild": True}, {}
    description = {name: getattr(problem, name) for name in _DETAILS} | {
        "observations": problem.observations.description,
        "actions": problem.actions.description,
        "stepped": problem.make_env is not None,
        "stock": problem.stock,
        "external": problem.external,
    }
    arrays = {}
    for prefix, part in (("arms", problem.arms), ("outcomes", outcomes)):
        for field in fields(part) if part else ():
            value = getattr(part, field.name)
            if isinstance(value, np.ndarray):
                arrays[f"{prefix}.{field.name}"] = value.copy()
            else:
                description[f"{prefix}.{field.name}"] = value
    return description, arrays


def unpack(
    description: dict[str, Any],
    arrays: dict[str, np.ndarray],
    config: Naming,
    env: Any,
    mask: Any,
    own_limit: int | None,
) -> Problem:
    """`env` and `mask` are what the user gave for it, if anything. It must be the saved problem."""
    if description.get("rebuild"):
        saved = built_in(config.env, config.env_kwargs)
    else:
        saved = _stored(description, arrays)

    @cache
    def made() -> Problem:
        source = trusted_env(config, env)
        options = config.env_kwargs if isinstance(source, str) or callable(source) else {}
        problem = open_problem(source, options, trusted_mask(config, mask), saved.actions.levels)
        if how := _difference(problem, saved, description.get("stepped", False), own_limit):
            raise InputError(
                f"{problem.name} is not the environment that this run was trained on: {how}. "
                "To try the run on another, use run.evaluate(env=...)."
            )
        return problem

    def make() -> gymnasium.Env:
        make_env = made().make_env
        assert make_env is not None
        return make_env()

    if env is not None and description.get("external"):  # Now there is one to train on.
        options = config.env_kwargs if isinstance(env, str) or callable(env) else {}
        given = open_problem(env, options, trusted_mask(config, mask), saved.actions.levels)
        if not given.has_spaces_of(saved):
            raise InputError(given.unlike(saved))
        return given
    if env is not None:
        made()
    return replace(saved, make_env=make) if description.get("stepped") else saved


def _stored(description: dict[str, Any], arrays: dict[str, np.ndarray]) -> Problem:
    def part(prefix: str) -> dict[str, Any]:
        stored = (description | arrays).items()
        return {key.removeprefix(prefix): value for key, value in stored if key.startswith(prefix)}

    details = {name: description[name] for name in _DETAILS}
    problem = Problem(
        observations=Codec.described(description["observations"]),
        actions=described_actions(description["actions"]),
        arms=Arms(**_tupled(part("arms."))),
        outcomes=Outcomes(**part("outcomes.")) if part("outcomes.") else None,
        **_tupled(details),
    )
    _require_consistent(problem)
    return replace(problem, stock=description.get("stock", False))


def _difference(made: Problem, saved: Problem, stepped: bool, own_limit: int | None) -> str:
    if not made.has_spaces_of(saved):
        return "its spaces differ"
    if own_limit not in (UNKNOWN, made.time_limit):
        return "its time limit differs"
    if (made.make_env is not None) != stepped:
        return "only one of them is simulated from its model"
    if saved.outcomes:
        (_, ours), (_, theirs) = pack(made, ""), pack(saved, "")
        same = ours.keys() == theirs.keys() and made.arms.budget == saved.arms.budget
        if not (same and all(np.array_equal(ours[name], theirs[name]) for name in ours)):
            return "its transitions or rewards differ"
    return ""


def _tupled(values: dict[str, Any]) -> dict[str, Any]:
    return {
        name: tuple(value) if isinstance(value, list) else value for name, value in values.items()
    }


def trusted_env(config: Naming, env: Any) -> Any:
    """`env` if the user gave one. A module that only the checkpoint names is never imported."""
    if env is None and (":" in config.env or config.env.startswith("<")):
        how = f"--env {config.env}" if ":" in config.env else "env=... from Python"
        raise InputError(
            f"This run's environment, {config.env}, is not one of Gymnasium's, and a "
            f"checkpoint is not allowed to import code. If you trust it, pass {how}."
        )
    return config.env if env is None else env


def trusted_mask(config: Naming, function: Any) -> Any:
    """The run's `action_mask`, with the `function` that the user gave in place of a name."""
    if not isinstance(name := config.action_mask, str):
        return name
    if function is None:
        how = "action_mask=... from Python" if name.startswith("<") else f"--action-mask {name}"
        raise InputError(
            "This run's masks come from a function, and a checkpoint is not allowed to import "
            f"code. If you trust it, pass {how}."
        )
    return function


def _require_consistent(problem: Problem) -> None:
    """Compiled code indexes with these arrays unchecked."""
    outcomes, arms = problem.outcomes, problem.arms
    if outcomes is None:
        return
    states, size = outcomes.states, len(outcomes.next_state)
    columns = (outcomes.probability, outcomes.reward, outcomes.terminated)
    if not (
        (problem.state_count, states * problem.action_count + 1) == (states, len(outcomes.offsets))
        and _divides(outcomes.offsets, size)
        and all(column.shape == (size,) for column in columns)
        and 0 <= outcomes.next_state.min() <= outcomes.next_state.max() < states
        and outcomes.legal.any(1).all()
        and _divides(arms.first_states, states)
        and arms.cost.shape == (len(arms.sizes), problem.action_count)
        and 0 <= arms.types.min() <= arms.types.max() < len(arms.sizes)
    ):
        raise ValueError("its model is inconsistent")


def _divides(offsets: np.ndarray, size: int) -> bool:
    return bool(offsets[0] == 0 and offsets[-1] == size and (np.diff(offsets) >= 0).all())
