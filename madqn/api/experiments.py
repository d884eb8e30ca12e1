"""Comparing runs, and searching over settings."""

import logging
import sys
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from tqdm import tqdm

from madqn.api.training import NEW_FOLDER
from madqn.experiments import records, results
from madqn.experiments.records import Source
from madqn.experiments.search import make_executor, search, unfinished
from madqn.experiments.spec import read_spec
from madqn.experiments.trials import Sweep
from madqn.io.writing import replacing
from madqn.problems.catalog import is_frame
from madqn.reports.comparison import ComparisonReport
from madqn.reports.sweeps import SweepReport
from madqn.training.folder import sparing

_log = logging.getLogger("madqn")


def compare(
    *runs: Source | Iterable[Source] | Mapping[str, Source],
    metric: str | None = None,
    threshold: float | None = None,
    at: int | None = None,
    out: Path | str | None = None,
) -> ComparisonReport:
    """Compare folders or `Run`s, given one by one, as a list, or as a mapping from their names.
    Another library's curves are a file or DataFrame with `seed`, `step` and the metric.

    The keywords are the flags of `madqn compare`. The figure is written only if `out` is given.
    """
    gathered = (
        len(runs) == 1
        and isinstance(runs[0], Iterable)
        and not (isinstance(runs[0], str) or is_frame(runs[0]))
    )
    sources: Any = runs[0] if gathered else runs
    report = ComparisonReport(records.named(sources), metric, threshold, at)
    if out is not None:
        report.save(out)
    return report


def sweep(
    spec: Path | str | Mapping[str, Any],
    *,
    out: Path | str | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    progress: bool | None = None,
) -> SweepReport:
    """Run the sweep in a file, or in a mapping laid out as one, whose `env` and `mb_update` may
    be objects.

    Nothing is kept unless `out` is given; with it, a sweep goes on where it left off. `workers`
    defaults to the cores, and 0 runs the trials in this process. `scheduler` is the address of a
    Dask scheduler, or a Dask cluster or client.
    """
    plan = Sweep(read_spec(spec))
    if out is NEW_FOLDER:
        stem = "sweep" if isinstance(spec, Mapping) else Path(spec).stem
        out = Path("runs", f"{stem}-{plan.fingerprint[:8]}")
    folder = None if out is None else Path(out)
    with (
        closing(make_executor(workers, scheduler)) as executor,
        results.kept_in(folder, plan.fingerprint, plan.code) as kept,
    ):
        count, left = len(plan.trials), len(unfinished(plan, kept))
        if folder:
            _log.info(
                "%d of %d trials are done. Results are kept in %s.", count - left, count, folder
            )
        watched = sys.stderr.isatty()
        with tqdm(
            total=count,
            initial=count - left,
            unit=" trials",
            mininterval=0.1 if watched else 10,
            disable=not (watched if progress is None else progress),
        ) as bar:
            report = SweepReport(plan, search(plan, kept, executor, bar.update), folder)
        if folder:
            with sparing(), replacing(folder / "trials.csv") as file:
                report.save_table(file)
    return report
