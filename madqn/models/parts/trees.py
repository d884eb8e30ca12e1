"""Decision trees that keep a split only where it pays for its own description."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from madqn.core.jit import kernel, lean_kernel
from madqn.models.parts.columns import Sum, evaluated

_MOST_BINS = 256
_MOST_DEPTH = 24
_FEW = 4
_PATIENCE = 2
"""Splits that do not pay, in a row, before growing stops. One may open the way to a better."""
_CONCENTRATION = 0.25
"""Of a leaf's Dirichlet prior, for each outcome."""


Sums = tuple[float, float]
"""Of some values, and of their squares."""


class Feature(NamedTuple):
    """A sum that a tree may split on, in bins."""

    terms: Sum
    bins: np.ndarray
    """[samples]"""
    tops: np.ndarray
    """[bins]: the largest value in each."""
    exact: bool
    """Whether a bin has one value, so that a split may ask for just that."""
    cost: float
    """In nats, beyond that of any split."""

    @classmethod
    def of(cls, terms: Sum, rows: np.ndarray, cost: float = 0.0) -> "Feature":
        values = evaluated(terms, rows)
        distinct = np.unique(values)
        tops = distinct[:: -math.ceil(len(distinct) / _MOST_BINS)][::-1]
        bins = tops.searchsorted(values).astype(np.uint8)
        return cls(terms, bins, tops, len(tops) == len(distinct), cost + (len(terms) > 1))


@dataclass(frozen=True)
class Leaf:
    samples: np.ndarray

    @property
    def leaves(self) -> list["Leaf"]:
        return [self]


@dataclass(frozen=True)
class Split:
    terms: Sum
    value: int
    equal: bool
    """Whether it asks if the sum is `value`, or if it is at most that."""
    yes: "Tree"
    no: "Tree"

    @property
    def leaves(self) -> list[Leaf]:
        return self.yes.leaves + self.no.leaves


Tree = Leaf | Split


class Grown(NamedTuple):
    tree: Tree
    gain: float
    """The nats that its splits save on the targets."""
    cost: float
    """The nats that it takes to describe them."""


def grow(features: list[Feature], target: np.ndarray, certain: bool) -> Grown:
    """Whole numbers are classes from 0 up, and floats are fitted by their mean.

    A target that is `certain` has no noise to overfit, so each exception to a rule gets its leaf.
    """
    if not (features := [feature for feature in features if len(feature.tops) > 1]):
        return Grown(Leaf(np.arange(len(target))), 0, 0)
    bins = np.stack([feature.bins for feature in features])
    costs = np.array([feature.cost for feature in features]) + math.log(len(features))
    exact = np.array([feature.exact for feature in features])
    classes = 0 if target.dtype.kind == "f" else int(target.max()) + 1
    gammas, rounding = _log_gammas(len(target), classes), 1e-9 * np.ptp(target)

    def grown(samples: np.ndarray, depth: int, patience: int) -> Grown:
        leaf, own = Grown(Leaf(samples), 0, 0), target[samples]
        if depth == _MOST_DEPTH or not patience or np.ptp(own) <= rounding:
            return leaf
        own = own.astype(float) if classes else own - own.mean()
        at, place, equal, gain, cost = _best_split(
            bins, exact, costs, samples, own, classes, gammas
        )
        if at < 0:
            return leaf
        goes = bins[at, samples] == place if equal else bins[at, samples] <= place
        patience = _PATIENCE if certain or gain > cost else patience - 1
        yes, no = (grown(samples[side], depth + 1, patience) for side in (goes, ~goes))
        split = Split(features[at].terms, int(features[at].tops[place]), equal, yes.tree, no.tree)
        gain, cost = gain + yes.gain + no.gain, cost + yes.cost + no.cost
        return Grown(split, gain, cost) if certain or gain > cost else leaf

    return grown(np.arange(len(target)), 0, _PATIENCE)


def evidence(tree: Tree, classes: np.ndarray, certain: bool) -> float:
    """The log of their chance, each being predicted from those before it in its leaf.

    Where they are `certain`, one tells all of a leaf's, and is predicted from the other leaves'.
    """
    count, groups = int(classes.max()) + 1, [classes[leaf.samples] for leaf in tree.leaves]
    if certain:
        groups = [np.concatenate([np.unique(own) for own in groups])]
    gammas = _log_gammas(len(classes), count)
    tallies = (np.bincount(own, minlength=count) for own in groups)
    return sum(_evidence(own.astype(float), count, gammas) for own in tallies)


def _log_gammas(samples: int, classes: int) -> np.ndarray:
    """[2, counts]: the log of the rising factorial of one class's prior, and of all classes'."""
    priors = _CONCENTRATION * np.array([[1], [max(classes, 1)]])
    return np.pad(np.log(priors + np.arange(samples)).cumsum(1), [(0, 0), (1, 0)])


@lean_kernel
def _evidence(counts: np.ndarray, classes: int, gammas: np.ndarray) -> float:
    total, samples = 0.0, 0
    for outcome in range(classes):
        total += gammas[0, int(counts[outcome])]
        samples += int(counts[outcome])
    return total - gammas[1, samples]


@lean_kernel
def _moments(counts: np.ndarray) -> Sums:
    total = squares = 0.0
    for outcome in range(len(counts)):
        total += outcome * counts[outcome]
        squares += outcome * outcome * counts[outcome]
    return total, squares


@lean_kernel
def _contrast(one: Sums, size: int, other: Sums, other_size: int) -> float:
    """The evidence that two means differ, by Welch's t, since noise is seldom even."""
    count = size + other_size
    overall = (one[1] + other[1]) / count - ((one[0] + other[0]) / count) ** 2
    variance = (one[1] - one[0] ** 2 / size + overall) / size**2
    variance += (other[1] - other[0] ** 2 / other_size + overall) / other_size**2
    freedom = min(size, other_size) + 2
    t_squared = (one[0] / size - other[0] / other_size) ** 2 / variance
    return (freedom + 1) / 2 * math.log1p(t_squared / freedom) - math.log(freedom) / 2


@lean_kernel
def _add(sums: np.ndarray, value: float, classes: int) -> None:
    """To the counts of the classes or, with none, to the sum and the sum of squares."""
    if classes:
        sums[int(value)] += 1
    else:
        sums[0] += value
        sums[1] += value * value


@kernel
def _best_split(
    bins: np.ndarray,
    exact: np.ndarray,
    costs: np.ndarray,
    samples: np.ndarray,
    target: np.ndarray,
    classes: int,
    gammas: np.ndarray,
) -> tuple[int, int, bool, float, float]:
    """The feature (-1 if none varies), the bin, whether it asks for equality, gain and cost."""
    count, width = len(samples), classes or 2
    table, sizes = np.zeros((_MOST_BINS, width)), np.zeros(_MOST_BINS, np.int64)
    whole, below, rest = np.zeros(width), np.zeros(width), np.zeros(width)
    for value in target:
        _add(whole, value, classes)
    unsplit = _evidence(whole, classes, gammas)
    best, merit = (-1, 0, False, 0.0, 0.0), -np.inf
    for feature in range(len(bins)):
        present = last = 0
        for at in range(count):
            place = bins[feature, samples[at]]
            _add(table[place], target[at], classes)
            present += sizes[place] == 0
            sizes[place] += 1
            last = max(last, place)
        with_equality = exact[feature] and present > 2
        cost = costs[feature] + math.log(max(present - 1, 1) * (1 + with_equality))
        size_below = 0
        for place in range(last + 1):
            if not sizes[place]:
                continue
            size_below += sizes[place]
            for outcome in range(width):
                below[outcome] += table[place, outcome]
            for equal in range(place == last, 1 + with_equality):
                side, size = (table[place], sizes[place]) if equal else (below, size_below)
                for outcome in range(width):
                    rest[outcome] = whole[outcome] - side[outcome]
                if classes:
                    gain = _evidence(side, classes, gammas) + _evidence(rest, classes, gammas)
                    # Among many classes, a shift of the mean is slow to show in their counts.
                    shift = _contrast(_moments(side), size, _moments(rest), count - size)
                    gain = max(gain - unsplit, shift) if classes > _FEW else gain - unsplit
                else:
                    gain = _contrast((side[0], side[1]), size, (rest[0], rest[1]), count - size)
                if gain - cost > merit + 1e-9:
                    best, merit = (feature, place, equal == 1, gain, cost), gain - cost
            table[place], sizes[place] = 0, 0
        below[:] = 0
    return best
