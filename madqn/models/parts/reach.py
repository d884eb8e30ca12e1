"""Listing the states that a structure leads to from those seen, with their transitions."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from madqn.core import streams
from madqn.core.jit import kernel, lean_kernel
from madqn.models.parts.forest import NOW, Forest, copy, listed, reward_of, sampled, stratify
from madqn.models.repeats import multipliers


class Reach(NamedTuple):
    states: np.ndarray
    """[states, parts]. Those with transitions come first, and the rest are the frontier."""
    transitions: sparse.csr_array
    """[pairs, states]. What is missing from a row is the chance of termination."""
    rewards: np.ndarray
    """[states with transitions, actions]"""


class _Index(NamedTuple):
    """Distinct states in the order found, and a hash table over them."""

    states: np.ndarray
    keys: np.ndarray
    slots: np.ndarray
    """0, or 1 more than a place in `states`."""
    multipliers: np.ndarray
    size: np.ndarray


def reach(
    forest: Forest,
    seen: np.ndarray,
    actions: np.ndarray,
    most_states: int,
    most_outcomes: int,
    moment: int,
) -> Reach:
    """Breadth first from the states `seen`, of which the distinct ones keep their order.

    A pair with over `most_outcomes` gets that many samples, drawn alike for all the actions of
    a state, so that their differences have little noise.
    """
    # Pages that are never touched cost nothing, so these have room for the worst case.
    parts, pairs = seen.shape[1], most_states * len(actions)
    nominal = np.prod(forest.highs[:-1] - forest.lows[:-1] + 1.0)
    room = int(min(len(seen) + pairs * most_outcomes, nominal))
    states, keys = np.empty((room, parts), np.int32), np.empty(room, np.int64)
    index = _Index(
        states, keys, np.zeros(2 * room, np.int32), multipliers(parts).numpy(), np.zeros(1, int)
    )
    successors, chances = np.empty(pairs * most_outcomes, np.int32), np.empty(pairs * most_outcomes)
    offsets, rewards = np.zeros(pairs + 1, np.int32), np.zeros((most_states, len(actions)))

    planned = _explore(forest, seen, actions, moment, index, successors, chances, offsets, rewards)
    offsets, count = offsets[: planned * len(actions) + 1], index.size[0]
    entries = chances[: offsets[-1]], successors[: offsets[-1]], offsets
    transitions = sparse.csr_array(entries, (len(offsets) - 1, count))
    transitions.sum_duplicates()
    return Reach(states[:count], transitions, rewards[:planned])


@kernel
def _explore(
    forest: Forest,
    seen: np.ndarray,
    actions: np.ndarray,
    moment: int,
    index: _Index,
    successors: np.ndarray,
    chances: np.ndarray,
    offsets: np.ndarray,
    rewards: np.ndarray,
) -> int:
    """Fills in the last five. Returns how many states have their transitions."""
    parts, most_outcomes = seen.shape[1], len(chances) // rewards.size
    first = parts + actions.shape[1] + 1
    row, luck = np.full(first + parts + 1, NOW), np.empty((most_outcomes, parts + 1))
    found, weights = np.empty((most_outcomes, len(row)), np.int64), np.empty(most_outcomes)
    for at in range(len(seen)):
        _place(seen[at], index)
    entries = 0
    for state in range(len(rewards)):
        if state == index.size[0]:
            return state
        copy(index.states[state], row, parts)
        stratified = False
        for action in range(len(actions)):
            copy(actions[action], row[parts:], actions.shape[1])
            outcomes = listed(forest, row, found, weights)
            if not (outcomes or stratified):
                stratify(luck, streams.moment(moment, index.keys[state] % streams.RANGE))
                stratified = True
            for at in range(outcomes or sampled(forest, row, found, weights, luck)):
                rewards[state, action] += weights[at] * reward_of(forest, found[at])
                if not found[at, -1]:
                    successors[entries] = _place(found[at, first:-1], index)
                    chances[entries] = weights[at]
                    entries += 1
            offsets[state * len(actions) + action + 1] = entries
    return len(rewards)


@lean_kernel
def _place(state: np.ndarray, index: _Index) -> int:
    """Where `state` is. A new one is put after the others."""
    states, keys, slots, factors, count = index
    key = 0
    for part in range(len(state)):
        key += factors[part] * state[part]
    slot = streams.below((key >> 32) & (streams.RANGE - 1), len(slots))
    while slots[slot] and keys[slots[slot] - 1] != key:
        slot = slot + 1 if slot + 1 < len(slots) else 0
    if not slots[slot]:
        copy(state, states[count[0]], len(state))
        keys[count[0]] = key
        slots[slot] = count[0] = count[0] + 1
    return slots[slot] - 1
