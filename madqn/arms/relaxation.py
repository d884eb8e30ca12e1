"""The Lagrangian relaxation: a price on costs, in place of the budget, sets the arms apart."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from madqn.core.arms import Arms
from madqn.core.outcomes import Outcomes
from madqn.planning import chains

_ROUNDS = 200
_ROUNDING = 1e-12


class Bound(NamedTuple):
    value: float
    price: float


class _Line(NamedTuple):
    """A policy's worth at a price is `reward + price * unspent`, a step and over all arms."""

    reward: float
    unspent: float


class Relaxation:
    def __init__(self, outcomes: Outcomes, arms: Arms, gamma: float) -> None:
        self.arms, self.gamma = arms, gamma
        self.P = sparse.csr_array(
            (outcomes.probability, outcomes.next_state, outcomes.offsets),
            (outcomes.legal.size, outcomes.states),
            copy=True,
        )
        """[states * actions, states]"""
        self.P.sum_duplicates()
        self.rewards = outcomes.by_pair(outcomes.probability * outcomes.reward)
        self.legal, self._live = outcomes.legal, outcomes.live
        self.cost = arms.cost[arms.state_types]
        """[states, actions]"""
        self.start = outcomes.start * arms.counts[arms.state_types]
        """[states]: the expected number of arms that start in each."""
        self.span = float(np.ptp(self.rewards[self.legal]))

    def q_values(self, prices: np.ndarray, discount: float) -> np.ndarray:
        """Q* [prices, states, actions] of talk Eq. 11, with -inf for illegal actions."""
        q, policy = np.empty((len(prices), *self.legal.shape)), None
        for at, price in enumerate(prices):
            q[at] = self._best_q(self.rewards - price * self.cost, discount, policy)
            policy = q[at].argmax(1)
        return q

    @cached_property
    def bound(self) -> Bound:
        """The minimum of the dual, which is convex and piecewise linear, by cutting planes.

        A bandit must spend all of its budget, so its price may be negative.
        """
        rich = self._line(self.cost if self.arms.is_bandit else self.rewards)
        cheap = self._line(-self.cost)
        worth, price = rich.reward, 0.0
        if self.arms.is_bandit or rich.unspent < 0:
            noise = _ROUNDING * self.arms.count * abs(self.rewards).max()
            for _ in range(_ROUNDS):
                if not cheap.unspent > rich.unspent:
                    break
                price = (rich.reward - cheap.reward) / (cheap.unspent - rich.unspent)
                line = self._line(self.rewards - price * self.cost)
                worth = line.reward + price * line.unspent
                if worth <= noise + max(end.reward + price * end.unspent for end in (rich, cheap)):
                    break
                rich, cheap = (line, cheap) if line.unspent < 0 else (rich, line)
        return Bound(worth * chains.horizon(self.gamma), price)

    @cached_property
    def settling_time(self) -> float:
        """In steps, of the slowest arm: if it spends least, most, or as the relaxation has it.

        A rested arm is slower by the share of steps in which it is not played.
        """
        discount = chains.discount_for(self.gamma)
        first = np.arange(len(self.legal)) * self.legal.shape[1]
        cheap, rich, best = (
            self.P[first + np.where(self.legal, scores, -np.inf).argmax(1)]
            for scores in (-self.cost, self.cost, self.q_at_bound)
        )
        steps = max(chains.settling_time(P, self._live, discount) for P in (cheap, rich, best))
        return steps * (self.arms.count / self.arms.budget if self.arms.coupling == "rested" else 1)

    @cached_property
    def q_at_bound(self) -> np.ndarray:
        return self.q_values(np.array([self.bound.price]), chains.discount_for(self.gamma))[0]

    def value_of_chance(self, chance: float) -> float:
        """The value if each arm takes action 1 with this chance, and otherwise action 0."""
        P = (1 - chance) * self.P[0::2] + chance * self.P[1::2]
        visits = self._visits(P)
        return float(visits @ self.rewards @ [1 - chance, chance]) * chains.horizon(self.gamma)

    def _best_q(
        self, rewards: np.ndarray, discount: float, policy: np.ndarray | None = None
    ) -> np.ndarray:
        return chains.best_q(self.P, np.where(self.legal, rewards, -np.inf), discount, policy)

    def _visits(self, P: sparse.csr_array) -> np.ndarray:
        """[states]: the mean number of arms in each. Rounding must not add arms to a type."""
        visits = chains.occupancy(P, self.start, self.gamma)
        types = self.arms.state_types
        return visits * (self.arms.counts / np.bincount(types, visits))[types]

    def _line(self, rewards: np.ndarray) -> _Line:
        """Of the policy that earns the most of these `rewards`."""
        policy = self._best_q(rewards, chains.discount_for(self.gamma)).argmax(1)
        pairs = np.arange(len(policy)) * rewards.shape[1] + policy
        visits = self._visits(self.P[pairs])
        unspent = self.arms.budget - float(visits @ self.cost.flat[pairs])
        if abs(unspent) < _ROUNDING * self.arms.budget:
            unspent = 0.0
        return _Line(float(visits @ self.rewards.flat[pairs]), unspent)
