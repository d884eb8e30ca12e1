"""`madqn solve`"""

import argparse

from madqn.cli import flags
from madqn.core.config import checked


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("env", metavar="ENV", help="A built-in name, a Gymnasium id, or a file.")
    flags.add_settings(parser, ["env_kwargs", "gamma"])
    parser.add_argument(
        "--tolerance",
        type=float,
        default=1e-7,
        metavar="X",
        help="The largest error of a value. [1e-07]",
    )
    flags.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    from madqn.api.solving import known_problem
    from madqn.reports import answers
    from madqn.reports.terminal import strict_json

    given = checked({name: getattr(arguments, name, None) for name in ("env_kwargs", "gamma")})
    problem = known_problem(arguments.env, given.get("env_kwargs", {}))
    gamma = given.get("gamma", problem.gamma)
    if problem.arms.coupling == "none":
        answer, text = answers.of_mdp(problem, gamma, arguments.tolerance)
    else:
        answer, text = answers.of_arms(problem, gamma)
    print(strict_json(answer) if arguments.json else text)
