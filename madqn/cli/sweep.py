"""`madqn sweep`"""

import argparse
import logging

from madqn.cli import flags

_log = logging.getLogger("madqn")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The file has settings as in config.toml, then a table [grid] of lists (alpha = [0.1, 1]) "
        "or [random] of lists and ranges (lr = {low = 1e-4, high = 1e-2, log = true}). "
        "To go on with a sweep that was stopped, run the same command again."
    )
    parser.add_argument(
        "spec", metavar="SWEEP.toml", help="A file, or a preset such as sweeps/gridworld."
    )
    parser.add_argument(
        "--out", metavar="DIR", help="The sweep's folder. Default: one of its own under runs/."
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--workers",
        type=int,
        metavar="N",
        help="Trials to run at once; 0 runs them in this process. Default: one for each core.",
    )
    where.add_argument(
        "--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at tcp://HOST:PORT."
    )
    flags.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    from madqn.api.experiments import sweep
    from madqn.api.training import NEW_FOLDER
    from madqn.reports.terminal import strict_json

    try:
        report = sweep(
            arguments.spec,
            out=arguments.out or NEW_FOLDER,
            workers=arguments.workers,
            scheduler=arguments.scheduler,
            progress=True,
        )
    except KeyboardInterrupt:
        _log.warning("Finished trials are kept. To go on, run the same command again.")
        raise
    print(strict_json(report.summary) if arguments.json else report)
    assert report.folder is not None
    _log.info("Every trial is in %s.", report.folder / "trials.csv")
    if "error" not in report.summary["winner"]:
        _log.info("The winner's run is in %s.", report.folder / "best")
