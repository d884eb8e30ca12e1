"""Ways to put a paper's claim to the test, on the rows of several labelled runs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from madqn.core.intervals import half_width


class Measured(NamedTuple):
    rows: pd.DataFrame
    constants: dict[str, Any]

    def overall(self, metric: str, steps: np.ndarray) -> np.ndarray:
        """Each seed's mean over `steps`, which rewards learning early. Its last value stands."""
        by_seed = self.rows.groupby("seed")
        return np.array([np.interp(steps, own.step, own[metric]).mean() for _, own in by_seed])

    def final(self, metric: str) -> np.ndarray:
        return self.rows.groupby("seed")[metric].last().to_numpy()


class Verdict(NamedTuple):
    measured: str
    holds: bool


Outcomes = Mapping[str, Measured]
Check = Callable[[Outcomes], Verdict]


def shown(samples: np.ndarray) -> str:
    return (
        f"{samples.mean():.3g} ± {half_width(samples):.1g}"
        if samples.std() > 1e-9
        else f"{samples.mean():.3g}"
    )


def common_steps(outcomes: Outcomes) -> np.ndarray:
    """Runs of equally many episodes differ in steps, but must be averaged over the same ones."""
    steps = pd.concat([outcome.rows.step for outcome in outcomes.values()])
    return np.linspace(steps.min(), steps.max(), 200)


def is_below(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether the 95% interval of the difference, seed by seed, lies below 0."""
    return bool((first - second).mean() + half_width(first - second) < 0)


def lower(metric: str, *pairs: tuple[str, str]) -> Check:
    """In each pair of runs, the first has the lower mean over the run."""

    def check(outcomes: Outcomes) -> Verdict:
        means = [
            [outcomes[label].overall(metric, common_steps(outcomes)) for label in pair]
            for pair in pairs
        ]
        text = "; ".join(f"{shown(first)} against {shown(second)}" for first, second in means)
        return Verdict(f"mean {metric} {text}", all(is_below(*both) for both in means))

    return check


def ends_within(metric: str, low: float, high: float, *labels: str) -> Check:
    """The mean final value of each run is in the range."""

    def check(outcomes: Outcomes) -> Verdict:
        finals = [outcomes[label].final(metric) for label in labels]
        holds = all(low <= final.mean() <= high for final in finals)
        return Verdict(f"final {metric} {', '.join(map(shown, finals))}", holds)

    return check


def varies_less(metric: str, steady: Sequence[str], shaky: Sequence[str]) -> Check:
    """The runs of the first group differ less from each other than those of the second."""

    def check(outcomes: Outcomes) -> Verdict:
        first, second = (
            np.ptp(
                [outcomes[label].overall(metric, common_steps(outcomes)) for label in labels],
                axis=0,
            )
            for labels in (steady, shaky)
        )
        text = f"range of the mean {metric} {shown(first)} against {shown(second)}"
        return Verdict(text, is_below(first, second))

    return check


def steadier_indices(steady: str, shaky: str) -> Check:
    """The learned indices differ less between the seeds of the first run."""

    def spread(rows: pd.DataFrame) -> np.ndarray:
        indices = rows.filter(regex=r"^index_\d+$")
        deviations = indices - indices.groupby(rows.step).transform("mean")
        return deviations.pow(2).mean(axis=1).groupby(rows.seed).mean().to_numpy() ** 0.5

    def check(outcomes: Outcomes) -> Verdict:
        first, second = spread(outcomes[steady].rows), spread(outcomes[shaky].rows)
        text = f"spread over seeds {shown(first)} against {shown(second)}"
        return Verdict(text, is_below(first, second))

    return check
