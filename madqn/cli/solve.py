"""`madqn solve`"""

import argparse
from typing import Any

from madqn.cli import flags, plan
from madqn.training.settings import checked


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "env", metavar="ENV", help="A built-in name, a Gymnasium id, or the file of a model or log."
    )
    flags.add_settings(parser, ["env_kwargs", "gamma"])
    parser.add_argument(
        "--tolerance",
        type=float,
        metavar="X",
        help="The largest error. [a billionth of the largest value, and at most 1e-07]",
    )
    flags.add_json(parser)
    plan.add_log_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from madqn.reports.terminal import strict_json

    answer, text = _answer(arguments)
    print(strict_json(answer) if arguments.json else text)


def _answer(arguments: argparse.Namespace) -> tuple[Any, str]:
    from madqn.api.solving import known_problem, log_solution
    from madqn.reports import answers

    given = checked({name: getattr(arguments, name, None) for name in ("env_kwargs", "gamma")})
    options = given.get("env_kwargs", {}), plan.given_options(arguments)
    if logged := log_solution(arguments.env, given.get("gamma"), arguments.tolerance, *options):
        return logged.to_dict(), str(logged)
    problem = known_problem(arguments.env, *options)
    gamma = given.get("gamma", problem.gamma)
    if problem.arms.coupling == "none":
        return answers.of_mdp(problem, gamma, arguments.tolerance)
    return answers.of_arms(problem, gamma)
