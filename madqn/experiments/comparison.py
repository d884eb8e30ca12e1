"""Runs on one problem, side by side."""

import itertools
import logging
import math
from collections.abc import Mapping, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np

from madqn.core.errors import InputError
from madqn.experiments.identity import difference
from madqn.experiments.metrics import LearningCurve, choose_metric, curves
from madqn.experiments.records import Record
from madqn.experiments.statistics import Interval, median_estimate, probability_of_improvement

FEW_SEEDS = 10
"""With fewer, an interval can miss a kind of outcome that no seed has shown."""

_HOW_IT_RAN = {"seed", "seeds", "checkpoint_every", "device", "compile", "env", "env_kwargs"}

_log = logging.getLogger("madqn")


class Comparison:
    def __init__(
        self,
        records: Mapping[str, Record],
        metric: str | None = None,
        threshold: float | None = None,
        at: int | None = None,
    ) -> None:
        _require_one_problem(records)
        self.records = records
        measured = [_measured(name, record) for name, record in records.items()]
        self.metric = choose_metric(metric, set.intersection(*measured))
        self.threshold = self.metric.threshold if threshold is None else threshold
        if not math.isfinite(self.threshold or 0):
            raise InputError(f"The threshold must be a finite number, not {threshold}.")
        self.curves = {name: curves(each.history, self.metric) for name, each in records.items()}
        self.step = _common_step([*itertools.chain(*self.curves.values())], at)
        """Where the runs are compared: every seed of every run has come this far."""
        _note_seeds(records)
        _note_settings(records)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """Every figure, as `madqn compare --json` prints it."""
        values = {name: [curve.at(self.step) for curve in own] for name, own in self.curves.items()}
        merits = {name: self.metric.merit(own) for name, own in values.items()}
        return {
            "metric": self.metric.name,
            "higher_is_better": self.metric.sign > 0,
            "step": self.step,
            "threshold": self.threshold,
            "runs": [self._of_run(name, own) for name, own in values.items()],
            "probability_of_improvement": [
                {"run": name, "over": other}
                | _plain(probability_of_improvement(merits[name], merits[other]))
                for name, other in itertools.permutations(values, 2)
            ],
        }

    def _of_run(self, name: str, values: list[float]) -> dict[str, Any]:
        record, own = self.records[name], self.curves[name]
        return {
            "name": name,
            "algo": record.config and record.config.algo,
            "seeds": record.seeds,
            "steps": [int(curve.steps[-1]) for curve in own],
            "seconds": max(float(curve.seconds[-1]) for curve in own),
            "values": values,
            "iqm": _plain(self.metric.estimate(values)),
            "final_iqm": _plain(self.metric.estimate([curve.values[-1] for curve in own])),
        } | ({} if self.threshold is None else self._arrivals(own, self.threshold))

    def _arrivals(self, own: Sequence[LearningCurve], threshold: float) -> dict[str, Any]:
        """A seed that never reaches the threshold stays in the median, as infinitely slow."""
        steps, seconds = np.full((2, len(own)), np.inf)
        for seed, curve in enumerate(own):
            if (reached := self.metric.merit(curve.values) >= self.metric.merit(threshold)).any():
                first = reached.argmax()
                steps[seed], seconds[seed] = curve.steps[first], curve.seconds[first]
        return {
            "reached": int(np.isfinite(steps).sum()),
            "reached_by_step": int((steps <= self.step).sum()),
            "steps_to_threshold": steps.tolist(),
            "median_steps_to_threshold": _plain(median_estimate(steps)),
            "median_seconds_to_threshold": float(np.median(seconds)),
        }


def _plain(estimate: Interval) -> dict[str, float]:
    return {name: float(number) for name, number in estimate._asdict().items()}


def _require_one_problem(records: Mapping[str, Record]) -> None:
    if not records:
        raise InputError("Name the runs to compare.")
    ours = {
        name: (each.config, each.problem)
        for name, each in records.items()
        if each.config and each.problem
    }
    for (first_name, first), (name, other) in itertools.pairwise(ours.items()):
        if other[1] != first[1]:
            how = difference(first, other)
            raise InputError(
                f"{first_name} and {name} are runs on different problems: {how}. "
                "Compare runs on one problem."
            )
    made = [
        name
        for name, (config, problem) in ours.items()
        if config.env.startswith("<") and not problem["known"]
    ]
    if made and len(ours) > 1:
        _log.warning(
            "The environment of %s was made in Python and has no model, so only its name, "
            "options and spaces were checked.",
            ", ".join(made),
        )


def _measured(name: str, record: Record) -> set[str]:
    """The metrics that every seed has."""
    by_seed: dict[int, set[str]] = {seed: set() for seed in record.seeds}
    for row in record.history:
        by_seed[row["seed"]].update(row)
    if not all(by_seed.values()):
        raise InputError(f"{name} stopped before its first row of metrics. Resume it.")
    return set.intersection(*by_seed.values())


def _common_step(everyone: Sequence[LearningCurve], wanted: int | None) -> int:
    """By default the last step at which all were measured, so that no value is staler than
    another; but not if that gives up more than half of the shortest run."""
    first = int(max(curve.steps[0] for curve in everyone))
    last = int(min(curve.steps[-1] for curve in everyone))
    if first > last:
        raise InputError(
            f"One seed ends at step {last:,}, before another's first row at step {first:,}. "
            "Train for longer, or with a smaller --eval-every."
        )
    if wanted is not None and not first <= wanted <= last:
        raise InputError(
            f"The runs can be compared from step {first:,} to {last:,}, not at {wanted:,}."
        )
    shared = reduce(np.intersect1d, (curve.steps for curve in everyone))
    step = wanted or int(max(shared[shared >= last / 2], default=last))
    if step not in shared:
        _log.warning(
            "Not every seed has a row at step %s; those count with their last row before it.",
            f"{step:,}",
        )
    return step


def _note_seeds(records: Mapping[str, Record]) -> None:
    counts = {len(record.seeds) for record in records.values()}
    if min(counts) < FEW_SEEDS:
        _log.warning("With fewer than %d seeds a run, intervals are only a guide.", FEW_SEEDS)
    if len(counts) > 1:
        _log.warning("Seconds are for all of a run's seeds together, and these differ in number.")


def _note_settings(records: Mapping[str, Record]) -> None:
    """One flag can change other defaults, which would then take the credit or the blame."""
    settings = [
        each.config.model_dump(exclude=_HOW_IT_RAN) for each in records.values() if each.config
    ]
    if len(settings) > 1 and len({own["algo"] for own in settings}) == 1:
        varied = [
            name for name in settings[0] if any(own[name] != settings[0][name] for own in settings)
        ]
        level = logging.WARNING if len(varied) > 1 else logging.INFO
        _log.log(level, "The runs differ in: %s.", ", ".join(sorted(varied)) or "no setting")
