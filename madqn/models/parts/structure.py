"""Finding how each part moves: by an anchor, a drift, and a step whose law is a leaf of a tree."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from madqn.models.parts.columns import Columns, Sum, evaluated, numbered
from madqn.models.parts.rewards import RewardLaw, fit_rewards
from madqn.models.parts.splines import Spline, candidates, fit_spline, values_of
from madqn.models.parts.trees import Feature, Tree, evidence, grow

_REPEATS_FOR_CERTAINTY = 10
_COST_OF_A_CHANGE = 10.0
"""Nats. A split on time forgets the past, and time is a proxy for all that the policy did."""
_MOST_TERMS = 3
_SIGNIFICANT = 3
_MOST_CLASSES = 128
_WIDE = 5
"""A leaf with fewer distinct steps would be blurred by rounding a drift."""


class PartLaw(NamedTuple):
    anchor: Sum
    drift: Spline
    """Of the state and the action. It is rounded."""
    tree: Tree
    steps: np.ndarray
    """[samples]: the outcome less both. A leaf's law is that of its own."""


class Structure(NamedTuple):
    columns: Columns
    laws: list[PartLaw]
    """For each outcome, given the state, the action and the outcomes before it."""
    reward: RewardLaw


def find_structure(columns: Columns, rows: np.ndarray, rewards: np.ndarray) -> Structure:
    feature = cache(lambda terms: Feature.of(terms, rows))
    time = Feature.of(((columns.time, 1),), rows, _COST_OF_A_CHANGE)._replace(exact=False)

    def features(outcomes: int, anchors: list[Sum], certain: bool) -> list[Feature]:
        sums = columns.plain(outcomes) + anchors + columns.comparisons(outcomes)
        return [feature(terms) for terms in dict.fromkeys(sums) if terms] + [time] * (not certain)

    def spline(target: np.ndarray, outcomes: int, sums: list[Sum]) -> tuple[Spline, float]:
        factors = candidates(columns.plain(outcomes) + sums, features(outcomes, sums, True))
        # Products with outcomes would multiply the errors in their laws.
        return fit_spline(rows, target, factors, [] if outcomes else columns.multipliers)

    timeless, laws = np.delete(rows, columns.time, 1), list[PartLaw]()
    for part, column in enumerate(columns.outcomes):
        certain = _is_certain(numbered(timeless[:, : column - 1]), rows[:, column])
        earlier = [law.anchor for law in laws]
        options = [
            _law(anchor, {}, rows, column, features(part, [anchor, *earlier], certain), certain)
            for anchor in _anchors(rows[:, : columns.time], rows[:, column], part, columns)
        ]
        merit, law = max(options, key=lambda option: option[0])
        if np.mean([len(set(law.steps[leaf.samples])) for leaf in law.tree.leaves]) >= _WIDE:
            drift, cost = spline(law.steps.astype(float), 0, [law.anchor])
            if drift:
                own = features(part, [law.anchor, *earlier], certain)
                other, drifting = _law(law.anchor, drift, rows, column, own, certain)
                law = drifting if other - len(drift) * cost > merit else law
        laws.append(law)

    derived = [law.anchor for law in laws if law.anchor] + [
        ((column, 1), *((term, -factor) for term, factor in law.anchor))
        for column, law in zip(columns.outcomes, laws, strict=True)
    ]
    # Outcomes are noisy proxies for their causes. A reward that needs none is also told without.
    views = [(len(laws), derived, _is_certain(numbered(timeless), rewards))]
    if _is_certain(numbered(rows[:, : columns.time]), rewards):
        views.insert(0, (0, [law.anchor for law in laws], True))
    fits = []
    for known, sums, certain in views:
        own = features(known, sums, certain)
        fits.append(fit_rewards(rows, rewards, *spline(rewards, known, sums), own, certain))
    return Structure(columns, laws, min(fits, key=lambda fit: fit[0])[1])


def _law(
    anchor: Sum,
    drift: Spline,
    rows: np.ndarray,
    column: int,
    features: list[Feature],
    certain: bool,
) -> tuple[float, PartLaw]:
    """And its evidence, less the length of its description."""
    steps = rows[:, column] - evaluated(anchor, rows) - np.rint(values_of(drift, rows)).astype(int)
    distinct, classes = np.unique(steps, return_inverse=True)
    width = math.ceil(len(distinct) / _MOST_CLASSES)
    tree, _, cost = grow(features, classes := classes // width, certain)
    cost += len(anchor) * math.log(len(features)) + len(distinct) + len(rows) * math.log(width)
    return evidence(tree, classes, certain) - cost, PartLaw(anchor, drift, tree, steps)


def _anchors(inputs: np.ndarray, outcome: np.ndarray, part: int, columns: Columns) -> list[Sum]:
    """None, the part's own value, and the whole-numbered regressions with and without that."""
    if part == columns.parts or columns.highs[part] - columns.lows[part] < 2:
        return [()]
    own, others = ((part, 1),), [column for column in range(columns.time) if column != part]
    with_own = own + _regression(inputs, others, outcome - inputs[:, part], _MOST_TERMS - 1)
    return list(
        dict.fromkeys([own, (), with_own, _regression(inputs, others, outcome, _MOST_TERMS)])
    )


def _regression(inputs: np.ndarray, among: list[int], outcome: np.ndarray, most: int) -> Sum:
    design, centred = inputs[:, among] - inputs[:, among].mean(0), outcome - outcome.mean()
    inverse = np.linalg.pinv(design.T @ design, hermitian=True)
    slopes = inverse @ (centred @ design)
    errors = np.sqrt(abs(inverse.diagonal()) * (centred - design @ slopes).var()) + 1e-12
    factors, sureness = slopes.round().astype(int), abs(slopes) / errors
    kept = [at for at in np.argsort(-sureness) if factors[at] and sureness[at] > _SIGNIFICANT]
    return tuple((among[at], int(factors[at])) for at in sorted(kept[:most]))


def _is_certain(groups: np.ndarray, outcome: np.ndarray) -> bool:
    """Whether what was repeated always came out the same."""
    one_of_each = np.empty(groups.max() + 1, outcome.dtype)
    one_of_each[groups] = outcome
    repeats = len(groups) - len(one_of_each)
    return repeats >= _REPEATS_FOR_CERTAINTY and bool((one_of_each[groups] == outcome).all())
