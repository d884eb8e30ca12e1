"""Exact answers."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from madqn.core.errors import InputError
from madqn.core.mdp import MDP
from madqn.core.problem import DEFAULT_GAMMA, Problem
from madqn.planning.exact import Solution, solve_mdp
from madqn.problems.adapter import pinned
from madqn.problems.audit import require_truthful
from madqn.problems.catalog import is_file, is_frame, open_problem

if TYPE_CHECKING:
    from madqn.offline.single import LogSolution


def solve(
    env: Any,
    gamma: float | None = None,
    tolerance: float | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    **table_options: Any,
) -> "Solution | LogSolution":
    """The optimal values, Q-values and policy of an MDP, or of any `env` whose model is known.

    Values and Q-values are within `tolerance` of the true ones; by default it follows their scale.
    A log, as a file or a data frame, gives a cautious policy. `table_options` are `columns` and,
    for a log, the other flags of `madqn solve`.
    """
    if isinstance(env, MDP) and env.batch == 1 and not table_options:
        return solve_mdp(env, DEFAULT_GAMMA if gamma is None else gamma, tolerance)
    if logged := log_solution(env, gamma, tolerance, env_kwargs or {}, table_options):
        return logged
    problem = known_problem(env, env_kwargs or {}, table_options)
    if problem.arms.coupling != "none":
        raise InputError(
            f"The problem {problem.name!r} has many arms. Use madqn.solve_arms for it."
        )
    return solve_mdp(problem.mdp, problem.gamma if gamma is None else gamma, tolerance)


def solve_arms(
    env: Any,
    gamma: float | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    columns: Mapping[str, str] | str | None = None,
) -> dict[str, Any]:
    """Exact indices, the Lagrangian bound and policy values, as `madqn solve --json` has them."""
    from madqn.arms.oracle import ArmsOracle  # SciPy is slow to import

    problem = known_problem(env, env_kwargs or {}, {"columns": columns} if columns else {})
    if problem.arms.coupling == "none":
        raise InputError(f"{problem.name} is a single MDP. Use madqn.solve for it.")
    return ArmsOracle(problem, problem.gamma if gamma is None else gamma).report()


def log_solution(
    env: Any,
    gamma: float | None,
    tolerance: float | None,
    env_kwargs: Mapping[str, Any],
    table_options: Mapping[str, Any],
) -> "LogSolution | None":
    """None if `env` is no log."""
    if not _is_table(env):
        return None
    from madqn.offline.single import is_log, solve_log  # pandas is slow to import

    if "columns" in env_kwargs or not is_log(env, table_options.get("columns")):
        return None
    solution = solve_log(env, gamma, tolerance=tolerance, **table_options)
    for name in env_kwargs:
        raise InputError(f"{name} is for models, but with no probabilities this table is a log.")
    return solution


def _is_table(env: Any) -> bool:
    return is_frame(env) or (isinstance(env, str | Path) and is_file(str(env)))


def known_problem(
    env: Any, options: Mapping[str, Any], table_options: Mapping[str, Any] | None = None
) -> Problem:
    for name, value in (table_options or {}).items():
        if name != "columns" or not _is_table(env):
            what = env if isinstance(env, str | Path) else "this"
            raise InputError(f"{name} is for logs, and {what} is not one.")
        options = {**options, name: value}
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
