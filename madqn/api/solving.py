"""Exact answers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from madqn.core.errors import InputError
from madqn.core.mdp import MDP
from madqn.core.problem import DEFAULT_GAMMA, Problem
from madqn.planning.solver import Solution, solve_mdp
from madqn.problems.adapter import pinned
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
    return solve_mdp(problem.mdp, problem.gamma if gamma is None else gamma, tolerance)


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
    return problem
