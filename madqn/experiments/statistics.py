"""Estimates over seeds, each with a 95% interval. With one seed the interval is unbounded."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

_TAIL = 0.025
_NUMBERS_A_CHUNK = 2**22


class Interval(NamedTuple):
    """Numbers, or arrays of one shape."""

    value: Any
    low: Any
    high: Any


def interquartile_mean(samples: ArrayLike) -> Any:
    """The mean along the first axis, without its lowest and highest quarters (rounded down)."""
    ordered = np.sort(np.asarray(samples, float), 0)
    return ordered[_middle(len(ordered))].mean(0)


def iqm_estimate(samples: ArrayLike, resamples: int = 10_000) -> Interval:
    """The interval spans two others, because each alone covers too seldom: the bootstrap where
    seeds are few, and Student's where they fall into clusters, such as solved and unsolved."""
    samples = np.asarray(samples, float)
    value = interquartile_mean(samples)
    if len(samples) < 2:
        unbounded = np.full_like(value, np.inf)[()]
        return Interval(value, -unbounded, unbounded)
    lows, highs = zip(
        bootstrap_interval(samples, resamples), student_interval(samples), strict=True
    )
    return Interval(value, np.minimum(*lows), np.maximum(*highs))


def bootstrap_interval(samples: np.ndarray, resamples: int) -> tuple[Any, Any]:
    """The percentile interval of the interquartile mean. The same samples give the same one."""
    ordered, count = np.sort(samples, 0), len(samples)
    generator, chunk = np.random.default_rng(0), max(_NUMBERS_A_CHUNK // samples.size, 1)
    means = []
    for done in range(0, resamples, chunk):
        picks = generator.integers(count, size=(min(chunk, resamples - done), count))
        # Sorted positions pick sorted samples, so one sort serves every column.
        means.append(ordered[np.sort(picks)[:, _middle(count)]].mean(1))
    low, high = np.quantile(np.concatenate(means), [_TAIL, 1 - _TAIL], 0, method="inverted_cdf")
    return low, high


def student_interval(samples: np.ndarray) -> tuple[Any, Any]:
    """Student's interval for a trimmed mean, with Yuen's standard error."""
    middle = np.sort(samples, 0)[_middle(len(samples))]
    kept, centre = len(middle), middle.mean(0)
    with np.errstate(invalid="ignore"):
        squares = samples.clip(middle[0], middle[-1]).var(0) * len(samples)
        half = special.stdtrit(kept - 1, 1 - _TAIL) * np.sqrt(squares / (kept * (kept - 1)))
        known = np.isfinite(half)
        return np.where(known, centre - half, -np.inf), np.where(known, centre + half, np.inf)


def probability_of_improvement(first: ArrayLike, second: ArrayLike) -> Interval:
    """The chance that a seed of `first` is above one of `second`; a tie counts a half.

    For any two distributions its variance is at most that of a share of as many coins as the
    smaller run has seeds, so the interval is Wilson's for that many. Unlike the bootstrap's, it
    keeps a width where every seed of one run beats every seed of the other.
    """
    ours, theirs = np.asarray(first, float), np.sort(np.asarray(second, float))
    half_wins = theirs.searchsorted(ours, "left") + theirs.searchsorted(ours, "right")
    share = float(half_wins.mean() / (2 * len(theirs)))
    doubt = special.ndtri(_TAIL) ** 2 / min(len(ours), len(theirs))
    half = np.sqrt(doubt * share * (1 - share) + doubt**2 / 4)
    low, high = (share + doubt / 2 + np.array([-half, half])) / (1 + doubt)
    return Interval(share, np.clip(low, 0, share), np.clip(high, share, 1))


def median_estimate(samples: ArrayLike) -> Interval:
    """For times, of which some may be infinite. The interval is between two order statistics, so
    it holds for any distribution; with five seeds or fewer it is from 0 to infinity."""
    ordered = np.sort(np.asarray(samples, float))
    count = len(ordered)
    rank = int((special.bdtr(np.arange(count), count, 0.5) <= _TAIL).sum())
    padded = [0.0, *ordered.tolist(), np.inf]
    return Interval(float(np.median(ordered)), padded[rank], padded[-1 - rank])


def _middle(count: int) -> slice:
    return slice(count // 4, count - count // 4)
