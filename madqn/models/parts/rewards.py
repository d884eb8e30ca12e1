"""The reward as a piecewise linear function, plus a tree for what that leaves."""

import math
from typing import NamedTuple

import numpy as np

from madqn.models.parts.columns import Sum, evaluated
from madqn.models.parts.trees import Feature, Tree, grow

NO_KINK = -(2**62)
_KINKS = 24
_MOST_CANDIDATES = 400
_MOST_SLOPES = 100
_EXACT = 1e-12
"""The share of the variance that rounding leaves."""


class Slope(NamedTuple):
    """Adds `weight * max(the sum, kink)`."""

    terms: Sum
    kink: int
    weight: float


class RewardLaw(NamedTuple):
    slopes: list[Slope]
    tree: Tree
    rest: np.ndarray
    """[samples]: the rewards less the slopes. A leaf adds the mean of its own."""


def fit_rewards(
    rows: np.ndarray,
    rewards: np.ndarray,
    candidates: list[tuple[Sum, int]],
    features: list[Feature],
    certain: bool,
) -> tuple[float, RewardLaw]:
    """With slopes among the `candidates` or with none, whichever is the shorter to tell; and
    that length in nats."""
    slopes, cost = _selected(rows, rewards, candidates)
    floor, laws = _EXACT * rewards.var() + 1e-300, []
    for own in [slopes, []] if slopes else [[]]:
        rest = rewards - sum(s.weight * evaluated(s.terms, rows).clip(s.kink) for s in own)
        exact = rest.var() <= floor
        grown = grow([] if exact else features, rest, certain)
        squares = sum(rest[leaf.samples].var() * len(leaf.samples) for leaf in grown.tree.leaves)
        noise = squares / len(rows) + floor
        # A number takes the longer to tell, the further it lies above the noise.
        leaf, slope = (math.log((part.var() + floor) / noise) / 2 for part in (rest, rewards))
        length = len(rows) / 2 * math.log(noise) + grown.cost + len(own) * (cost + slope)
        length += len(grown.tree.leaves) * (math.log(len(rows)) / 2 + leaf)
        laws.append((length, RewardLaw(own, grown.tree, rest)))
        if exact:
            break
    return min(laws, key=lambda law: law[0])


def slope_candidates(straight: list[Sum], bent: list[Feature]) -> list[tuple[Sum, int]]:
    """Sums, each with a kink."""
    candidates = [(terms, NO_KINK) for terms in dict.fromkeys(straight) if terms]
    for feature in bent:
        inner = feature.tops[1:-1]
        kinks = inner[:: math.ceil(len(inner) / _KINKS) or 1].tolist()
        if len(candidates) + len(kinks) <= _MOST_CANDIDATES:
            candidates += [(feature.terms, kink) for kink in kinks]
    return candidates


def _selected(
    rows: np.ndarray, rewards: np.ndarray, candidates: list[tuple[Sum, int]]
) -> tuple[list[Slope], float]:
    """Forward selection by least squares, and the cost of each slope in nats."""
    if not np.ptp(rewards):
        return [], 0.0
    design = np.array([evaluated(terms, rows).clip(kink) for terms, kink in candidates], float)
    design = np.vstack([design, rewards])
    design -= design.mean(1, keepdims=True)
    gram = design @ design.T
    left, chosen = gram.copy(), list[int]()
    cost = math.log(len(candidates)) + math.log(len(rows)) / 2
    while len(chosen) < min(_MOST_SLOPES, len(rows) // 2) and left[-1, -1] > _EXACT * gram[-1, -1]:
        novel = left.diagonal()[:-1] > 1e-9 * gram.diagonal()[:-1]
        shares = left[-1, :-1] ** 2 / np.where(novel, left.diagonal()[:-1], np.inf) / left[-1, -1]
        best = int(shares.round(9).argmax())  # Of equals, the plainest.
        if -(len(rows) - len(chosen)) / 2 * math.log(max(1 - shares[best], _EXACT)) < cost:
            break
        chosen.append(best)
        left -= np.outer(left[best], left[best]) / left[best, best]
    while chosen:
        weights, evidence = _tested(design[chosen], design[-1])
        if evidence.min() > cost:
            pairs = sorted(zip(chosen, weights, strict=True))
            return [Slope(*candidates[at], weight) for at, weight in pairs], cost
        del chosen[evidence.argmin()]
    return [], cost


def _tested(design: np.ndarray, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights, and the evidence for each in nats. The errors (HC3) allow for uneven noise."""
    influence = np.linalg.solve(design @ design.T, design)
    weights, leverage = influence @ rewards, (influence * design).sum(0)
    errors = (rewards - weights @ design) / (1 - leverage).clip(1e-3)
    return weights, weights**2 / (influence**2 @ (errors**2 + _EXACT * rewards.var())) / 2
