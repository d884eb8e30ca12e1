"""All arms as one MDP, where that is small. Arms of a type are alike, so states are multisets."""

import itertools
import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from madqn.core.budget import allowance
from madqn.core.jit import kernel
from madqn.planning import chains
from madqn.planning.behaviour import Behaviour, wrong_share
from madqn.planning.dual import decide
from madqn.planning.relaxation import Relaxation

_MOST_STATES = 2_500
_MOST_PAIRS = 2_000_000
_MOST_WORK = 200_000_000
"""Joint outcomes times arms, for a model that is built once."""
_QUICK_WORK = 2_000_000
"""The same, for a model that is built or read for each policy."""


class _Model(NamedTuple):
    actions: np.ndarray
    """[joint actions, arms]: all that the budget allows."""
    P: sparse.csr_array
    rewards: np.ndarray
    """[joint states, joint actions], with -inf for illegal ones."""


class Joint:
    """Each method returns None where the problem is too large for it."""

    def __init__(self, single: Relaxation) -> None:
        self.single, self.arms = single, single.arms
        self.types = np.sort(self.arms.types)
        self.discount = chains.discount_for(single.gamma)
        self.horizon = chains.horizon(single.gamma)
        self._widths = np.diff(single.P.indptr).reshape(single.legal.shape).astype(float)

    @cached_property
    def is_small(self) -> bool:
        sizes, counts = self.arms.sizes, self.arms.counts
        size = np.log(special.comb(sizes + counts - 1, counts)).sum()
        return size <= math.log(_MOST_STATES) and math.exp(size) * self.arms.count <= _MOST_PAIRS

    @cached_property
    def states(self) -> np.ndarray:
        """[joint states, arms]: sorted rows, in the order of their numbers."""
        multisets = [
            itertools.combinations_with_replacement(range(first, first + size), count)
            for first, size, count in zip(
                self.arms.first_states, self.arms.sizes, self.arms.counts, strict=False
            )
        ]
        rows = np.array([sum(parts, ()) for parts in itertools.product(*multisets)])
        return rows[self._digits[np.arange(self.arms.count), rows].sum(1).argsort()]

    def optimal_value(self) -> float | None:
        if self._model is None:
            return None
        _, P, rewards = self._model
        policy = chains.best_q(P, rewards, self.discount).argmax(1)
        pairs = np.arange(len(policy)) * rewards.shape[1] + policy
        return float(self._visits(P[pairs]) @ rewards.flat[pairs]) * self.horizon

    def follow_indices(self, indices: np.ndarray, ranks: np.ndarray) -> Behaviour | None:
        """Of the policy that activates the highest `indices` and breaks ties at random."""
        if self._model is None or self._model.P.nnz > _QUICK_WORK:
            return None
        actions, P, _ = self._model
        # Whole-number standings make ties between sums exact.
        scores = np.unique(indices, return_inverse=True)[1][self.states] @ actions.T.astype(float)
        state, action = (scores == scores.max(1, keepdims=True)).nonzero()
        chance = 1 / np.bincount(state)[state]
        pairs = state * len(actions) + action
        mixture = sparse.csr_array((chance, (state, pairs)), P.shape[::-1])
        shares = self._visits(mixture @ P)[state] * chance
        arm_states, taken = self.states[state], actions[action]
        wrong = shares @ _wrong_shares(ranks, arm_states, taken)
        return self._behaviour(arm_states, taken, shares)._replace(wrong=float(wrong))

    def follow_prices(
        self, q: np.ndarray, prices: np.ndarray, gamma: float, add_back: bool
    ) -> Behaviour | None:
        """Of the policy that takes the price from the dual, and then solves the knapsack."""
        if not self.is_small or self._work(self._widths.max(1)[self.states]) > _QUICK_WORK:
            return None
        rules = self.arms.cost, self.single.legal, float(self.arms.budget)
        actions, paid = _decisions(q, prices, self.states, self.types, *rules, gamma, add_back)
        every = np.arange(len(actions))
        shares = self._visits(self._transitions(actions, every, every))
        return self._behaviour(self.states, actions, shares)._replace(price=float(shares @ paid))

    def _behaviour(self, states: np.ndarray, actions: np.ndarray, shares: np.ndarray) -> Behaviour:
        rewards = self.single.rewards
        pairs = (states * rewards.shape[1] + actions).ravel()
        usage = np.bincount(pairs, shares.repeat(self.arms.count), rewards.size)
        value = float(usage @ rewards.ravel()) * self.horizon
        return Behaviour(value, 0.0, usage.reshape(rewards.shape))

    def _visits(self, P: sparse.csr_array) -> np.ndarray:
        return chains.occupancy(P, self._start, self.discount)

    def _work(self, widths: np.ndarray) -> float:
        with np.errstate(over="ignore"):
            return widths.prod(-1).sum() * self.arms.count

    @cached_property
    def _start(self) -> np.ndarray:
        """The multinomial chance of each joint state, up to a constant factor."""
        repeats = np.ones(self.states.shape)
        for arm in range(1, self.arms.count):
            repeats[:, arm] += repeats[:, arm - 1] * (
                self.states[:, arm] == self.states[:, arm - 1]
            )
        logs = special.xlogy(1, self.single.start[self.states] / repeats).sum(1)
        return special.softmax(logs)

    @cached_property
    def _digits(self) -> np.ndarray:
        """[arms, states]: these sum to a sorted row's number (the combinatorial number system)."""
        digits = np.zeros((self.arms.count, len(self.single.start)), np.int64)
        arm, stride = 0, 1
        for first, size, count in zip(
            self.arms.first_states, self.arms.sizes, self.arms.counts, strict=False
        ):
            for place, state in itertools.product(range(count), range(size)):
                digits[arm + place, first + state] = stride * math.comb(state + place, place + 1)
            arm, stride = arm + count, stride * math.comb(size + count - 1, count)
        return digits

    @cached_property
    def _model(self) -> _Model | None:
        actions = self._allowed_actions() if self.is_small else None
        if actions is None or sum(self._work(self._widths[row, actions]) for row in self.states) > (
            _MOST_WORK
        ):
            return None
        rewards = np.where(self.single.legal, self.single.rewards, -np.inf)
        state, action = np.divmod(np.arange(len(self.states) * len(actions)), len(actions))
        totals = np.array([rewards[row, actions].sum(1) for row in self.states])
        return _Model(actions, self._transitions(actions, state, action), totals)

    def _allowed_actions(self) -> np.ndarray | None:
        count, most = self.arms.count, _MOST_PAIRS / len(self.states)
        most = min(most, _MOST_WORK / len(self.states) / count)
        actions, spent = np.zeros((1, 0), np.int64), np.zeros(1)
        for arm, kind in enumerate(self.types):
            totals = spent[:, None] + self.arms.cost[kind]
            allowed = totals <= allowance(self.arms.budget)
            if self.arms.is_bandit:
                allowed &= totals + (count - arm - 1) >= self.arms.budget
            if allowed.sum() > most:
                return None
            earlier, action = allowed.nonzero()
            actions, spent = np.column_stack([actions[earlier], action]), totals[allowed]
        return actions

    def _transitions(
        self, actions: np.ndarray, state: np.ndarray, action: np.ndarray
    ) -> sparse.csr_array:
        """One row for each pair of `self.states[state]` and `actions[action]`."""
        P = self.single.P
        rows = P.indptr.astype(np.int64), P.indices.astype(np.int64), P.data
        entries = _spread(self.states, actions, state, action, *rows, self._digits)
        return sparse.csr_array(entries, (len(state), len(self.states)))


@kernel
def _spread(
    states: np.ndarray,
    actions: np.ndarray,
    state: np.ndarray,
    action: np.ndarray,
    offsets: np.ndarray,
    successors: np.ndarray,
    chances: np.ndarray,
    digits: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Go through every combination of the arms' outcomes, and add up those that land alike."""
    arms, width = states.shape[1], (len(offsets) - 1) // digits.shape[1]
    first, lengths = np.empty(arms, np.int64), np.empty(arms, np.int64)
    landing, places = np.empty(arms, np.int64), np.full(len(states), -1)
    data, columns, ends = [0.0][:0], [0][:0], np.zeros(len(state) + 1, np.int64)
    for row in range(len(state)):
        combinations = 1
        for arm in range(arms):
            pair = states[state[row], arm] * width + actions[action[row], arm]
            first[arm], lengths[arm] = offsets[pair], offsets[pair + 1] - offsets[pair]
            combinations *= lengths[arm]
        for combination in range(combinations):
            chance, number, rest = 1.0, 0, combination
            for arm in range(arms):
                outcome, place = first[arm] + rest % lengths[arm], arm
                rest //= lengths[arm]
                chance *= chances[outcome]
                while place and landing[place - 1] > successors[outcome]:
                    landing[place] = landing[place - 1]
                    place -= 1
                landing[place] = successors[outcome]
            for arm in range(arms):
                number += digits[arm, landing[arm]]
            if places[number] < ends[row]:
                places[number] = len(data)
                data.append(0.0)
                columns.append(number)
            data[places[number]] += chance
        ends[row + 1] = len(data)
    return np.array(data), np.array(columns), ends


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
