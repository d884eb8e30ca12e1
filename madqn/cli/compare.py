"""`madqn compare`"""

import argparse
import logging
from pathlib import Path

from madqn.cli import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs",
        nargs="+",
        metavar="RUN",
        help="Folders of runs on one problem, or tables with seed, step and a metric.",
    )
    parser.add_argument(
        "--metric",
        metavar="NAME",
        help="A column of metrics.csv. Default: the first of score, index_error, return and value.",
    )
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="X",
        help="Count the steps until the metric is this good. [0.9 for score and success_rate]",
    )
    parser.add_argument(
        "--at",
        type=int,
        metavar="STEP",
        help="Where to compare. Default: the last step at which every seed was measured.",
    )
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="The figure: .png, .pdf or .svg. [comparison.png]"
    )
    flags.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    from madqn.api.experiments import compare
    from madqn.reports.comparison import default_destination
    from madqn.reports.terminal import strict_json

    out = arguments.out or default_destination()
    options = {name: getattr(arguments, name) for name in ("metric", "threshold", "at")}
    report = compare(arguments.runs, out=out, **options)
    print(strict_json(report.summary) if arguments.json else report)
    logging.getLogger("madqn").info("The curves are in %s.", out)
