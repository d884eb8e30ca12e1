"""`madqn solve`"""

import argparse
from pathlib import Path
from typing import Any

from madqn.cli import flags, plan
from madqn.core.config import checked
from madqn.core.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "env", metavar="ENV", help="A built-in name, a Gymnasium id, or the file of a model or log."
    )
    flags.add_settings(parser, ["env_kwargs", "gamma"])
    parser.add_argument(
        "--tolerance", type=float, default=1e-7, metavar="X", help="The largest error. [1e-07]"
    )
    flags.add_json(parser)
    plan.add_log_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from madqn.reports.terminal import strict_json

    given = checked({name: getattr(arguments, name, None) for name in ("env_kwargs", "gamma")})
    answer, text = _of_log(arguments, given.get("gamma")) or _of_model(arguments, given)
    print(strict_json(answer) if arguments.json else text)


def _of_log(arguments: argparse.Namespace, gamma: float | None) -> tuple[Any, str] | None:
    options = plan.given_options(arguments)
    if Path(arguments.env).is_file():
        from madqn.offline.single import is_log, solve_log

        if is_log(arguments.env, options.get("columns")):
            solution = solve_log(arguments.env, gamma, **options)
            return solution.to_dict(), str(solution)
    for name in options:
        raise InputError(f"{name} is for logs, and {arguments.env} is not one.")
    return None


def _of_model(arguments: argparse.Namespace, given: dict[str, Any]) -> tuple[Any, str]:
    from madqn.api.solving import known_problem
    from madqn.reports import answers

    problem = known_problem(arguments.env, given.get("env_kwargs", {}))
    gamma = given.get("gamma", problem.gamma)
    if problem.arms.coupling == "none":
        return answers.of_mdp(problem, gamma, arguments.tolerance)
    return answers.of_arms(problem, gamma)
