"""How likely an action is to do, in some state, what the structure does not expect."""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from madqn.models.parts.columns import numbered
from madqn.models.parts.data import Data
from madqn.models.parts.validation import Verdict

_MOST_SUBSETS = 32
_WIDEST = 3
_LEAST_DOUBT = 0.01
_LEAST_IDLENESS = 0.004
_TRIES_A_NAT, _FEWEST_TRIES = 4, 0.01
"""About how many show an exception, against the noise."""
_RARER = 0.3
"""How much less likely an exception is for each further part that it depends on."""


def novelty(data: Data, states: np.ndarray, verdict: Verdict) -> np.ndarray:
    """[states, actions]: the chance that one more try shows an exception to the structure.

    An exception applies where a few parts have certain values, so any try with those values may
    show it: at once where all is certain, and in time where there is noise. As far as the verdict
    has doubt, each pair is an exception of its own.
    """
    parts, needed = data.columns.parts, max(_TRIES_A_NAT * verdict.noise, _FEWEST_TRIES)

    def unshown(subset: list[int]) -> np.ndarray:
        count = needed + tries(data, states, subset)
        return needed / (count * (count + 1))

    chance = np.zeros(())
    for width in range(min(_WIDEST, parts) + 1):
        subsets = list(_subsets(parts, width))
        chance = chance + (1 - _RARER) * _RARER**width * sum(map(unshown, subsets)) / len(subsets)
    own = (verdict.doubt**2 + _LEAST_DOUBT**2) * unshown(list(range(parts)))
    return (chance * _idleness(data) + own).clip(max=1)


def _idleness(data: Data) -> np.ndarray:
    """[actions]. One that has seldom changed anything must be there for some exception."""
    idle, count = (data.states == data.next_states).all(1) & ~data.ended, len(data.columns.actions)
    share = (np.bincount(data.actions, idle, count) + 1) / (
        np.bincount(data.actions, None, count) + 1
    )
    return np.maximum(share**2, _LEAST_IDLENESS)


def tries(data: Data, states: np.ndarray, parts: list[int]) -> np.ndarray:
    """[states, actions]: how often each was taken where these parts had the same values."""
    groups, actions = (
        numbered(np.vstack([data.states, states])[:, parts]),
        len(data.columns.actions),
    )
    taken = groups[: len(data.actions)] * actions + data.actions
    counts = np.bincount(taken, minlength=(groups.max() + 1) * actions)
    return counts.reshape(-1, actions)[groups[len(data.actions) :]]


def _subsets(parts: int, width: int) -> Iterator[list[int]]:
    if math.comb(parts, width) <= max(_MOST_SUBSETS, parts):
        return map(list, combinations(range(parts), width))
    order = np.random.default_rng(0).permuted(np.tile(np.arange(parts), (_MOST_SUBSETS, 1)), axis=1)
    return iter(order[:, :width].tolist())
