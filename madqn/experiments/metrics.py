"""The metrics by which runs can be ranked, and one seed's curve in one of them."""

from collections.abc import Collection, Iterable, Mapping
from math import inf, nan
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from madqn.core.errors import InputError, did_you_mean
from madqn.experiments.statistics import Interval, iqm_estimate
from madqn.training.evaluation.measures import LOWER_IS_BETTER

_DIGITS = 10
"""Values that agree to this many decimals differ by rounding alone, and tie."""


class Metric(NamedTuple):
    name: str
    least: float = -inf
    most: float = inf
    threshold: float | None = None
    """What counts as solved, where that is the same on every problem."""

    @property
    def sign(self) -> int:
        return -1 if self.name in LOWER_IS_BETTER else 1

    def merit(self, values: ArrayLike) -> np.ndarray:
        """Higher is better."""
        return self.sign * np.asarray(values, float).round(_DIGITS)

    def estimate(self, samples: ArrayLike, resamples: int = 10_000) -> Interval:
        """The interquartile mean, with its interval cut to the values that are possible."""
        value, low, high = iqm_estimate(samples, resamples)
        least, most = np.minimum(self.least, value), np.maximum(self.most, value)
        return Interval(value, np.maximum(low, least), np.minimum(high, most))


METRICS = {
    metric.name: metric
    for metric in (
        Metric("score", most=1, threshold=0.9),
        Metric("index_error", least=0),
        Metric("return"),
        Metric("value"),
        Metric("success_rate", least=0, most=1, threshold=0.9),
        Metric("q_error", least=0),
        Metric("wrong_decisions", least=0, most=1),
        Metric("train_return"),
        Metric("train_reward"),
        Metric("coverage", least=0, most=1),
        Metric("loss", least=0),
    )
}
"""The default is the first that the runs have."""


def choose_metric(name: str | None, measured: Collection[str]) -> Metric:
    usable = [known for known in METRICS if known in measured]
    if not usable:
        raise InputError("These runs have no metric in common. Train them for longer.")
    if name is not None and name.lower() not in usable:
        raise InputError(
            f"These runs cannot be ranked by {name!r}.{did_you_mean(name, usable)} "
            f"Choose from {', '.join(usable)}."
        )
    return METRICS[name.lower() if name else usable[0]]


class LearningCurve(NamedTuple):
    """One seed's rows of one metric, in order."""

    steps: np.ndarray
    seconds: np.ndarray
    values: np.ndarray

    def at(self, step: int) -> float:
        """The last value measured by `step`."""
        return float(self.values[self.steps <= step][-1])

    @property
    def mean(self) -> float:
        """Over the steps: the area under the curve, divided by its length."""
        return float(np.average(self.values, weights=np.diff(self.steps, prepend=0).clip(min=1)))


def curves(rows: Iterable[Mapping[str, Any]], metric: Metric) -> list[LearningCurve]:
    """One for each seed that has the metric, by seed."""
    by_seed: dict[int, list[tuple[float, float, float]]] = {}
    for row in rows:
        if metric.name in row:
            point = row["step"], row.get("seconds", nan), row[metric.name]
            by_seed.setdefault(row["seed"], []).append(point)
    return [LearningCurve(*np.array(sorted(by_seed[seed])).T) for seed in sorted(by_seed)]
