"""Sampling from a true model in constant time, by the alias method."""

from typing import NamedTuple

import numpy as np

from madqn.core import streams
from madqn.core.jit import Numbers, kernel, shared
from madqn.core.outcomes import Outcomes


class Urns(NamedTuple):
    """Many distributions: urn `i` holds the items `first[i]` to `first[i + 1]`."""

    first: Numbers
    threshold: Numbers
    jump: Numbers
    """A draw at or above an item's threshold gives the item this far away instead."""


class Simulator(NamedTuple):
    pairs: Urns
    """One urn of outcomes for each state and action."""
    next_state: Numbers
    reward: Numbers
    terminated: Numbers
    starts: Urns
    """One urn of states for each type of arm."""


def simulator(outcomes: Outcomes, first_states: np.ndarray) -> Simulator:
    return Simulator(
        _urns(outcomes.offsets, outcomes.probability),
        outcomes.next_state,
        outcomes.reward,
        outcomes.terminated,
        _urns(first_states, outcomes.start),
    )


@shared
def pick(urns: Urns, urn: Numbers, item_draw: Numbers, alias_draw: Numbers) -> Numbers:
    first = urns.first[urn]
    item = first + streams.below(item_draw, urns.first[urn + 1] - first)
    return item + urns.jump[item] * (alias_draw >= urns.threshold[item])


def _urns(first: np.ndarray, weights: np.ndarray) -> Urns:
    return Urns(first, *_alias_tables(first, weights, int(np.diff(first).max())))


@kernel
def _alias_tables(
    first: np.ndarray, weights: np.ndarray, longest: int
) -> tuple[np.ndarray, np.ndarray]:
    """Vose's method: each item under its fair share is topped up from one that is over."""
    threshold = np.empty(len(weights), np.int64)
    jump = np.zeros(len(weights), np.int32)
    share = np.empty(longest)
    under, over = np.empty(longest, np.int64), np.empty(longest, np.int64)
    for urn in range(len(first) - 1):
        base, size = first[urn], first[urn + 1] - first[urn]
        total, unders, overs = 0.0, 0, 0
        for item in range(size):
            total += weights[base + item]
        for item in range(size):
            threshold[base + item] = streams.RANGE
            share[item] = weights[base + item] * size / total
            if share[item] < 1:
                under[unders] = item
                unders += 1
            else:
                over[overs] = item
                overs += 1
        while unders and overs:
            short, donor = under[unders - 1], over[overs - 1]
            threshold[base + short] = int(share[short] * streams.RANGE)
            jump[base + short] = donor - short
            share[donor] -= 1 - share[short]
            if share[donor] < 1:
                under[unders - 1] = donor
                overs -= 1
            else:
                unders -= 1
    return threshold, jump
