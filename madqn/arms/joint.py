"""All arms as one MDP, where that is small. Arms of a type are alike, so states are multisets."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from madqn.arms import multisets
from madqn.arms.behaviour import Behaviour, wrong_share
from madqn.arms.dual import decide
from madqn.arms.relaxation import Relaxation
from madqn.core.budget import allowance
from madqn.core.jit import kernel
from madqn.planning import chains

_MOST_STATES = 2_500
_MOST_PAIRS = 2_000_000
_MOST_CHOICES = 20_000_000
"""Joint pairs times arms."""
_MOST_ENTRIES = 50_000_000
_MOST_WORK = 1_000_000_000
"""Multiplications, for a model that is built once."""
_QUICK_WORK = 2_000_000
"""The same, for a model that is built or read for each policy."""


class _Model(NamedTuple):
    state: np.ndarray
    """[joint pairs], in rising order: all that the budget allows."""
    actions: np.ndarray
    """[joint pairs, arms]"""
    P: sparse.csr_array
    rewards: np.ndarray
    """[joint pairs]"""


class Joint:
    """Each method returns None where the problem is too large for it."""

    def __init__(self, single: Relaxation) -> None:
        self.single, self.arms = single, single.arms
        self.types = np.sort(self.arms.types)
        self.discount = chains.discount_for(single.gamma)
        self.horizon = chains.horizon(single.gamma)
        self._widths = np.diff(single.P.indptr)

    @cached_property
    def is_small(self) -> bool:
        sizes, counts = self.arms.sizes, self.arms.counts
        size = np.log(special.comb(sizes + counts - 1, counts)).sum()
        return size <= math.log(_MOST_STATES) and math.exp(size) * self.arms.count <= _MOST_PAIRS

    @cached_property
    def states(self) -> np.ndarray:
        """[joint states, arms]: sorted rows, in the order of their numbers."""
        return multisets.joint_states(self.arms)

    def optimal_value(self) -> float | None:
        if self._model is None:
            return None
        state, _, P, rewards = self._model
        # Policy iteration wants as many actions in each state, so illegal ones fill up.
        first = np.searchsorted(state, np.arange(len(self.states)))
        action = np.arange(len(state)) - first[state]
        table = np.full((len(first), action.max() + 1), -np.inf)
        lengths = np.zeros(table.shape, P.indptr.dtype)
        table[state, action], lengths[state, action] = rewards, np.diff(P.indptr)
        offsets = np.append(0, lengths.cumsum()).astype(lengths.dtype)
        filled = sparse.csr_array((P.data, P.indices, offsets), (table.size, len(first)))
        pairs = first + chains.best_q(filled, table, self.discount).argmax(1)
        return float(self._visits(P[pairs]) @ rewards[pairs]) * self.horizon

    def follow_indices(self, indices: np.ndarray, ranks: np.ndarray) -> Behaviour | None:
        """Of the policy that activates the highest `indices` and breaks ties at random."""
        if self._model is None:
            return None
        state, actions, P, _ = self._model
        # Whole-number standings make ties between sums exact.
        standings = np.unique(indices, return_inverse=True)[1][self.states]
        scores = (standings[state] * actions).sum(1)
        first = np.searchsorted(state, np.arange(len(self.states)))
        (pairs,) = (scores == np.maximum.reduceat(scores, first)[state]).nonzero()
        state, taken = state[pairs], actions[pairs]
        # A pair stands for as many choices of arms as it has orders.
        orders = -np.log(multisets.repeats(self._pairs(state, taken))).sum(1)
        first = np.searchsorted(state, np.arange(len(self.states)))
        chance = np.exp(orders - np.logaddexp.reduceat(orders, first)[state])
        mixture = sparse.csr_array((chance, (state, pairs)), P.shape[::-1])
        shares = self._visits(mixture @ P)[state] * chance
        arm_states = self.states[state]
        wrong = shares @ _wrong_shares(ranks, arm_states, taken)
        return self._behaviour(arm_states, taken, shares)._replace(wrong=float(wrong))

    def follow_prices(
        self, q: np.ndarray, prices: np.ndarray, gamma: float, add_back: bool
    ) -> Behaviour | None:
        """Of the policy that takes the price from the dual, and then solves the knapsack."""
        if not self.is_small:
            return None
        widest = self._widths.reshape(self.single.legal.shape).argmax(1)
        every = np.arange(len(self.states))
        if self._size(self._pairs(every, widest[self.states]))[0] > _QUICK_WORK:
            return None
        rules = self.arms.cost, self.single.legal, float(self.arms.budget)
        actions, paid = _decisions(q, prices, self.states, self.types, *rules, gamma, add_back)
        pairs = self._pairs(every, actions)
        shares = self._visits(self._transitions(pairs, self._size(pairs)[1]))
        return self._behaviour(self.states, actions, shares)._replace(price=float(shares @ paid))

    def _behaviour(self, states: np.ndarray, actions: np.ndarray, shares: np.ndarray) -> Behaviour:
        rewards = self.single.rewards
        pairs = (states * rewards.shape[1] + actions).ravel()
        usage = np.bincount(pairs, shares.repeat(self.arms.count), rewards.size)
        value = float(usage @ rewards.ravel()) * self.horizon
        return Behaviour(value, 0.0, usage.reshape(rewards.shape))

    def _visits(self, P: sparse.csr_array) -> np.ndarray:
        return chains.occupancy(P, self._start, self.single.gamma)

    def _pairs(self, state: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """[rows, arms]: each arm's own `state * actions + action`."""
        return self.states[state] * self.single.legal.shape[1] + actions

    def _size(self, pairs: np.ndarray) -> tuple[int, int]:
        """At most how many multiplications `_transitions` takes, and how many entries it gives."""
        within = np.arange(self.arms.count) - np.searchsorted(self.types, self.types) + 1
        growth = (self.arms.sizes[self.types] + within - 1) / within
        work, reached = 0, np.ones(len(pairs), np.int64)
        for own, possible in zip(pairs.T, growth.cumprod().round().astype(int), strict=True):
            reached *= self._widths[own]
            work, reached = work + int(reached.sum()), reached.clip(max=possible)
        return work, int(reached.sum())

    @cached_property
    def _start(self) -> np.ndarray:
        """The multinomial chance of each joint state, up to a constant factor."""
        shares = self.single.start[self.states] / multisets.repeats(self.states)
        return special.softmax(special.xlogy(1, shares).sum(1))

    @cached_property
    def _placements(self) -> np.ndarray:
        return multisets.placements(self.arms)

    @cached_property
    def _model(self) -> _Model | None:
        if not self.is_small:
            return None
        cost = np.where(self.single.legal, self.single.cost, np.inf)
        most = min(_MOST_PAIRS, _MOST_CHOICES // self.arms.count)
        rule = allowance(float(self.arms.budget)), self.arms.is_bandit
        state, actions = multisets.joint_actions(self.states, cost, *rule, most)
        pairs = self._pairs(state, actions)
        work, entries = self._size(pairs)
        if not len(state) or work > _MOST_WORK or entries > _MOST_ENTRIES:
            return None
        rewards = self.single.rewards.ravel()[pairs].sum(1)
        return _Model(state, actions, self._transitions(pairs, entries), rewards)

    def _transitions(self, pairs: np.ndarray, entries: int) -> sparse.csr_array:
        P = self.single.P
        rows = P.indptr.astype(np.int64), P.indices.astype(np.int64), P.data
        parts = multisets.spread(pairs, *rows, self._placements, entries)
        return sparse.csr_array(parts, (len(pairs), len(self.states)))


@kernel
def _decisions(
    q: np.ndarray,
    prices: np.ndarray,
    states: np.ndarray,
    types: np.ndarray,
    cost: np.ndarray,
    legal: np.ndarray,
    budget: float,
    gamma: float,
    add_back: bool,
) -> tuple[np.ndarray, np.ndarray]:
    actions, paid = np.empty_like(states), np.empty(len(states))
    for row in range(len(states)):
        paid[row] = decide(
            q, prices, states[row], types, cost, legal, budget, gamma, add_back, actions[row]
        )
    return actions, paid


@kernel
def _wrong_shares(ranks: np.ndarray, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    shares, tally = np.empty(len(states)), np.empty((2, len(ranks)), np.int64)
    for row in range(len(states)):
        shares[row] = wrong_share(ranks, states[row], actions[row], tally)
    return shares
