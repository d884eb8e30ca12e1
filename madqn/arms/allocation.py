"""Choosing all arms' actions by index or at random, inside kernels.

`moment` comes from `streams.moment`. Every draw is made in the lanes from `streams.TIE` on.
"""

from functools import partial

import numpy as np

from madqn.core import streams
from madqn.core.budget import add, allowance
from madqn.core.jit import kernel, lean_kernel


@lean_kernel
def top_arms(
    indices: np.ndarray, arm_states: np.ndarray, active: int, moment: int, out_actions: np.ndarray
) -> None:
    """Give action 1 to the `active` arms whose states have the highest `indices` [states].

    Every way to break a tie is equally likely. `out_actions` must be able to hold a state.
    """
    for arm in range(len(arm_states)):
        out_actions[arm] = arm_states[arm]
    threshold = _threshold(indices, out_actions, active) if active else np.inf
    tied = 0
    for state in arm_states:
        active -= indices[state] > threshold
        tied += indices[state] == threshold
    for arm in range(len(arm_states)):
        chosen = indices[arm_states[arm]] > threshold
        if indices[arm_states[arm]] == threshold:
            chosen = _takes(moment, arm, active, tied)
            active, tied = active - chosen, tied - 1
        out_actions[arm] = chosen


@lean_kernel
def random_arms(active: int, moment: int, out_actions: np.ndarray) -> None:
    """Give action 1 to `active` arms, every such set being equally likely."""
    for arm in range(len(out_actions)):
        out_actions[arm] = _takes(moment, arm, active, len(out_actions) - arm)
        active -= out_actions[arm]


@partial(kernel, _nrt=True)  # It allocates, even when a lean kernel calls it.
def random_actions(
    arm_states: np.ndarray,
    arm_types: np.ndarray,
    cost: np.ndarray,
    legal: np.ndarray,
    budget: float,
    moment: int,
    out_actions: np.ndarray,
) -> None:
    """In random order, each arm draws one of the legal actions that the budget still allows.

    The cheapest actions of the arms that come later are set aside first.
    """
    arms, actions = len(arm_states), cost.shape[1]
    order = np.empty(arms, np.int64)
    spent = lost = 0.0
    for arm in range(arms):
        place = streams.below(streams.draw(moment, streams.TIE + arm), arm + 1)
        order[arm] = order[place]
        order[place] = arm
        least = np.inf
        for action in range(actions):
            if legal[arm_states[arm], action] and cost[arm_types[arm], action] < least:
                out_actions[arm], least = action, cost[arm_types[arm], action]
        spent, lost = add(spent, lost, least)

    for turn in range(arms):
        arm = int(order[turn])
        state, kind = arm_states[arm], arm_types[arm]
        least = cost[kind, out_actions[arm]]
        ceiling = least + max(allowance(budget) - spent, 0.0)
        options = 0
        for action in range(actions):
            options += legal[state, action] & (cost[kind, action] <= ceiling)
        skipped = streams.below(streams.draw(moment, streams.TIE + arms + arm), options)
        action = -1
        while skipped >= 0:
            action += 1
            skipped -= legal[state, action] & (cost[kind, action] <= ceiling)
        out_actions[arm] = action
        spent, lost = add(spent, lost, cost[kind, action] - least)


@lean_kernel
def _takes(moment: int, arm: int, places: int, candidates: int) -> bool:
    """Knuth's selection sampling: whether the next of the candidates gets one of the places."""
    return streams.below(streams.draw(moment, streams.TIE + arm), candidates) < places


@lean_kernel
def _threshold(indices: np.ndarray, states: np.ndarray, active: int) -> float:
    """The index of the last arm to be chosen, by a quickselect that overwrites `states`."""
    count = len(states)
    while True:
        pivot = indices[states[count // 2]]
        above = tied = 0
        for at in range(count):
            above += indices[states[at]] > pivot
            tied += indices[states[at]] == pivot
        upwards = above >= active
        if not upwards:
            active -= above + tied
        kept = 0
        for at in range(count if active > 0 else 0):
            states[kept] = state = states[at]
            kept += indices[state] > pivot if upwards else indices[state] < pivot
        if not kept:
            return pivot
        count = kept
