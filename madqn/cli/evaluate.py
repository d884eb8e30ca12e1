"""`madqn evaluate`"""

import argparse

from madqn.cli import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="A run's folder.")
    parser.add_argument(
        "--env", metavar="MODULE:ID", help="Allow the run's own environment to be imported."
    )
    flags.add_settings(parser, ["eval_episodes"])
    flags.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    from madqn.api.runs import load
    from madqn.reports.terminal import evaluation_table, strict_json

    episodes = getattr(arguments, "eval_episodes", None)
    measures = load(arguments.folder, arguments.env, eval_episodes=episodes).evaluate()
    print(strict_json(measures) if arguments.json else evaluation_table(measures))
