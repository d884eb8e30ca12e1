"""The reward as a spline, plus a tree for what that leaves."""

import math
from typing import NamedTuple

import numpy as np

from madqn.models.parts.splines import EXACT, Spline, values_of
from madqn.models.parts.trees import Feature, Tree, grow


class RewardLaw(NamedTuple):
    spline: Spline
    tree: Tree
    rest: np.ndarray
    """[samples]: the rewards less the spline. A leaf adds the mean of its own."""


def fit_rewards(
    rows: np.ndarray,
    rewards: np.ndarray,
    spline: Spline,
    cost: float,
    features: list[Feature],
    certain: bool,
) -> tuple[float, RewardLaw]:
    """With the spline, whose terms each `cost` so much, or without, whichever is the shorter to
    tell; and that length in nats."""
    floor, laws = EXACT * rewards.var() + 1e-300, []
    for own in [spline, {}] if spline else [{}]:
        rest = rewards - values_of(own, rows)
        exact = rest.var() <= floor
        grown = grow([] if exact else features, rest, certain)
        squares = sum(rest[leaf.samples].var() * len(leaf.samples) for leaf in grown.tree.leaves)
        noise = squares / len(rows) + floor
        # A number takes the longer to tell, the further it lies above the noise.
        leaf, term = (math.log((part.var() + floor) / noise) / 2 for part in (rest, rewards))
        length = len(rows) / 2 * math.log(noise) + grown.cost + len(own) * (cost + term)
        length += len(grown.tree.leaves) * (math.log(len(rows)) / 2 + leaf)
        laws.append((length, RewardLaw(own, grown.tree, rest)))
        if exact:
            break
    return min(laws, key=lambda law: law[0])
