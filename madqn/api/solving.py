"""Exact answers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from madqn.core.errors import InputError
from madqn.core.mdp import MDP
from madqn.core.problem import DEFAULT_GAMMA, Problem
from madqn.planning.solver import Solution, solve_mdp
from madqn.problems.adapter import pinned
from madqn.problems.audit import require_truthful
from madqn.problems.catalog import open_problem


def solve(
    env: Any,
    gamma: float | None = None,
    tolerance: float = 1e-6,
    env_kwargs: Mapping[str, Any] | None = None,
) -> Solution:
    """The optimal values, Q-values and policy of an MDP, or of any `env` whose model is known.

    Values and Q-values are within `tolerance` of the true ones.
    """
    if isinstance(env, MDP) and env.batch == 1:
        return solve_mdp(env, DEFAULT_GAMMA if gamma is None else gamma, tolerance)
    problem = known_problem(env, env_kwargs or {})
    if problem.arms.coupling != "none":
        raise InputError(
            f"The problem {problem.name!r} has many arms. Use madqn.solve_arms for it."
        )
    return solve_mdp(problem.mdp, problem.gamma if gamma is None else gamma, tolerance)


def solve_arms(
    env: Any, gamma: float | None = None, env_kwargs: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Exact indices, the Lagrangian bound and policy values, as `madqn solve --json` has them."""
    from madqn.planning.arms_oracle import ArmsOracle  # SciPy is slow to import

    problem = known_problem(env, env_kwargs or {})
    if problem.arms.coupling == "none":
        raise InputError(f"{problem.name} is a single MDP. Use madqn.solve for it.")
    return ArmsOracle(problem, problem.gamma if gamma is None else gamma).report()


def known_problem(env: Any, options: Mapping[str, Any]) -> Problem:
    if isinstance(env, str | Path):
        env, options = pinned(str(env), options, seed=0)
    problem = open_problem(env, options)
    if problem.outcomes is None:
        raise InputError(
            f"The true model of {problem.name} is not known, so it can be trained on but not "
            "solved. That needs a table P that step() follows, one start state or an "
            "initial_state_distrib, and no wrapper but a time limit."
        )
    if problem.make_env:
        require_truthful(problem)
    return problem
