"""Simulating a policy over all arms, where the joint problem is too large to solve.

Every policy meets the same random numbers. A policy's value is the relaxation's bound, less the
expected sum of its losses: at each step V(state) - Q(state, action) of the relaxation, and the
price of the budget left unspent. Simulating only those takes out the luck, and none is negative.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from madqn.arms.allocation import random_actions, top_arms
from madqn.arms.behaviour import Behaviour, wrong_share
from madqn.arms.dual import decide
from madqn.arms.relaxation import Relaxation
from madqn.core import streams
from madqn.core.intervals import half_width
from madqn.core.jit import kernel, lean_kernel
from madqn.core.simulator import Simulator, pick
from madqn.planning import chains

Effort = Literal["low", "high"]


class _Effort(NamedTuple):
    arm_steps: int
    fewest_episodes: int
    tail: float
    """The share of the discounted weight that lies beyond an episode."""
    length: int
    """Of an episode with a longer future than that, unless the arms take longer to settle."""


_EFFORTS = {"low": _Effort(200_000, 4, 1e-2, 600), "high": _Effort(40_000_000, 20, 1e-4, 10_000)}
_KNAPSACK_SLOWDOWN = 10
_STREAM = 9
_SETTLING_TIMES = 20
"""In an episode whose second half stands in for the rest of time. Half of that may do."""
_OVERTIME, _FEWEST_LONG_EPISODES, _MOST_STEPS = 10, 4, 2_000_000
"""Slow arms get this many times the usual work, in no fewer episodes, of no more steps."""


class _Course(NamedTuple):
    """What the episodes of all policies have in common."""

    simulator: Simulator
    types: np.ndarray
    losses: np.ndarray
    """[states, actions]"""
    lasting_losses: np.ndarray
    """Only those that can go on after the episode."""
    weights: np.ndarray
    """[steps]: each step's own share of the discounted future."""
    shares: np.ndarray
    """[steps]: with its share of what follows the episode; they sum to 1."""
    key: int


class Rollouts:
    def __init__(self, single: Relaxation, simulator: Simulator) -> None:
        self.single, self.arms, self.simulator = single, single.arms, simulator
        self._discount = chains.discount_for(single.gamma)
        q = single.q_at_bound
        self._regrets = np.where(single.legal, q.max(1, keepdims=True) - q, 0)

    def follow_indices(self, indices: np.ndarray, ranks: np.ndarray, effort: Effort) -> Behaviour:
        course, totals, usage = self._prepare(effort, 1)
        wrong = _follow_indices(course, indices, ranks, int(self.arms.budget), totals, usage)
        return self._summary(course, totals, usage)._replace(wrong=wrong / len(totals))

    def follow_prices(
        self, q: np.ndarray, prices: np.ndarray, gamma: float, add_back: bool, effort: Effort
    ) -> Behaviour:
        """With no prices, the policy is the random one."""
        course, totals, usage = self._prepare(effort, _KNAPSACK_SLOWDOWN)
        rules = self.arms.cost, self.single.legal, float(self.arms.budget)
        paid = _follow_prices(course, q, prices, *rules, gamma, add_back, totals, usage)
        return self._summary(course, totals, usage)._replace(price=paid / len(totals))

    def _prepare(self, effort: Effort, slowdown: int) -> tuple[_Course, np.ndarray, np.ndarray]:
        plan, discount = _EFFORTS[effort], self._discount
        work = plan.arm_steps // (slowdown * self.arms.count)
        needed = max(math.ceil(math.log(plan.tail) / math.log(discount)), 1) if discount else 1
        steps, lasting = needed, self._regrets
        if needed > plan.length:
            most = min(_OVERTIME * work // _FEWEST_LONG_EPISODES, _MOST_STEPS, needed)
            wanted = math.ceil(_SETTLING_TIMES * self.single.settling_time)
            steps = max(min(wanted, most), plan.length)
            # A step with no way back, such as an arm's death, must not be counted again.
            lasting = lasting * chains.recurrent_pairs(self.single.P, self.single.legal)
        fewest = plan.fewest_episodes
        if steps > plan.length:
            fewest = min(fewest, _OVERTIME * work // steps)
        # The second half of an episode stands in for all that comes after it.
        weights = (1 - discount) * discount ** np.arange(float(steps))
        shares = weights.copy()
        shares[steps // 2 :] += discount**steps / (steps - steps // 2)
        paid = self.single.bound.price * self.single.cost
        losses, key = (self._regrets - paid, lasting - paid), int(streams.keys([0], _STREAM)[0])
        course = _Course(self.simulator, self.arms.types, *losses, weights, shares, key)
        return course, np.zeros(max(work // steps, fewest)), np.zeros_like(paid)

    def _summary(self, course: _Course, totals: np.ndarray, usage: np.ndarray) -> Behaviour:
        (bound, price), horizon = self.single.bound, chains.horizon(self.single.gamma)
        values = bound - (totals + price * self.arms.budget) * horizon
        doubt = self._unseen(course) * self.single.span * self.arms.count * horizon
        return Behaviour(
            float(values.mean()), float(half_width(values)) + doubt, usage / len(totals)
        )

    def _unseen(self, course: _Course) -> float:
        """The share of the future for which the episodes cannot speak."""
        beyond = 1 - course.weights.sum()
        if beyond <= 1.001 * max(plan.tail for plan in _EFFORTS.values()):
            return 0.0
        if len(course.weights) < _SETTLING_TIMES / 2 * self.single.settling_time:
            return float(beyond)
        return self.single.settling_time * (self.single.gamma - self._discount)


@kernel
def _follow_indices(
    course: _Course,
    indices: np.ndarray,
    ranks: np.ndarray,
    active: int,
    totals: np.ndarray,
    usage: np.ndarray,
) -> float:
    states, actions = np.empty_like(course.types), np.empty_like(course.types)
    tally, wrong = np.empty((2, ranks.max() + 1), np.int64), 0.0
    for episode in range(len(totals)):
        for step, share in enumerate(course.shares):
            moment = _begin_step(course, episode, step, states)
            top_arms(indices, states, active, moment, actions)
            wrong += share * wrong_share(ranks, states, actions, tally)
            totals[episode] += _end_step(course, moment, step, states, actions, usage)
    return wrong


@kernel
def _follow_prices(
    course: _Course,
    q: np.ndarray,
    prices: np.ndarray,
    cost: np.ndarray,
    legal: np.ndarray,
    budget: float,
    gamma: float,
    add_back: bool,
    totals: np.ndarray,
    usage: np.ndarray,
) -> float:
    types, paid = course.types, 0.0
    states, actions = np.empty_like(types), np.empty_like(types)
    for episode in range(len(totals)):
        for step, share in enumerate(course.shares):
            moment = _begin_step(course, episode, step, states)
            if len(prices):
                paid += share * decide(
                    q, prices, states, types, cost, legal, budget, gamma, add_back, actions
                )
            else:
                random_actions(states, types, cost, legal, budget, moment, actions)
            totals[episode] += _end_step(course, moment, step, states, actions, usage)
    return paid


@lean_kernel
def _begin_step(course: _Course, episode: int, step: int, states: np.ndarray) -> int:
    moment = streams.moment(course.key, episode * len(course.shares) + step)
    for arm in range(0 if step else len(states)):
        item = streams.draw(moment, streams.START + arm)
        alias = streams.draw(moment, streams.START_ALIAS + arm)
        states[arm] = pick(course.simulator.starts, course.types[arm], item, alias)
    return moment


@lean_kernel
def _end_step(
    course: _Course,
    moment: int,
    step: int,
    states: np.ndarray,
    actions: np.ndarray,
    usage: np.ndarray,
) -> float:
    loss, lasting = 0.0, 0.0
    weight, share = course.weights[step], course.shares[step]
    for arm in range(len(states)):
        state, action = states[arm], actions[arm]
        loss += course.losses[state, action]
        lasting += course.lasting_losses[state, action]
        usage[state, action] += share
        item = streams.draw(moment, streams.OUTCOME + arm)
        alias = streams.draw(moment, streams.OUTCOME_ALIAS + arm)
        outcome = pick(course.simulator.pairs, state * usage.shape[1] + action, item, alias)
        states[arm] = course.simulator.next_state[outcome]
    return weight * loss + (share - weight) * lasting
