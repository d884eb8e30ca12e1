"""Simulating a policy over all arms, where the joint problem is too large to solve.

Every policy meets the same random numbers. In place of its reward, a step scores
`E[reward + gamma V(next)] - V(state)`, with V from the relaxation. That leaves the expected
value as it is, and takes out the luck: what remains is how far the policy falls below the bound.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from madqn.core import streams
from madqn.core.intervals import half_width
from madqn.core.jit import kernel, lean_kernel
from madqn.core.simulator import Simulator, pick
from madqn.planning import chains
from madqn.planning.behaviour import Behaviour, wrong_share
from madqn.planning.choices import random_actions, top_arms
from madqn.planning.dual import decide
from madqn.planning.relaxation import Relaxation

Effort = Literal["low", "high"]


class _Plan(NamedTuple):
    arm_steps: int
    fewest_episodes: int
    tail: float
    """The share of the discounted weight that lies beyond an episode."""
    longest: int


_PLANS = {"low": _Plan(200_000, 4, 1e-2, 600), "high": _Plan(40_000_000, 20, 1e-4, 10_000)}
_KNAPSACK_SLOWDOWN = 10
_STREAM = 9


class _Course(NamedTuple):
    """What the episodes of all policies have in common."""

    simulator: Simulator
    types: np.ndarray
    scores: np.ndarray
    """[states, actions]"""
    shares: np.ndarray
    """[steps]: the weight of each step; they sum to 1."""
    key: int


class Rollouts:
    def __init__(self, single: Relaxation, simulator: Simulator, discount: float) -> None:
        """V is that of the relaxation at `discount`, which must be below 1."""
        self.single, self.arms, self.simulator = single, single.arms, simulator
        values = single.q_values(np.array([single.bound.price]), discount)[0].max(1)
        ahead = (single.P @ values).reshape(single.legal.shape)
        self._scores = single.rewards + single.gamma * ahead - values[:, None]
        self._base = float(single.start @ values) if single.gamma < 1 else 0.0

    def follow_indices(self, indices: np.ndarray, ranks: np.ndarray, effort: Effort) -> Behaviour:
        course, totals, usage = self._prepare(effort, 1)
        wrong = _follow_indices(course, indices, ranks, int(self.arms.budget), totals, usage)
        return self._summary(totals, usage)._replace(wrong=wrong / len(totals))

    def follow_prices(
        self, q: np.ndarray, prices: np.ndarray, gamma: float, add_back: bool, effort: Effort
    ) -> Behaviour:
        """With no prices, the policy is the random one."""
        course, totals, usage = self._prepare(effort, _KNAPSACK_SLOWDOWN)
        rules = self.arms.cost, self.single.legal, float(self.arms.budget)
        paid = _follow_prices(course, q, prices, *rules, gamma, add_back, totals, usage)
        return self._summary(totals, usage)._replace(price=paid / len(totals))

    def _prepare(self, effort: Effort, slowdown: int) -> tuple[_Course, np.ndarray, np.ndarray]:
        plan, gamma = _PLANS[effort], self.single.gamma
        steps = math.log(plan.tail) / math.log(gamma) if 0 < gamma < 1 else gamma * plan.longest
        steps = min(max(math.ceil(steps), 1), plan.longest)
        # The second half of an episode stands in for all that comes after it.
        shares = (1 - gamma) * gamma ** np.arange(float(steps))
        shares[steps // 2 :] += gamma**steps / (steps - steps // 2)
        episodes = plan.arm_steps // (slowdown * steps * self.arms.count)
        key = int(streams.keys([0], _STREAM)[0])
        course = _Course(self.simulator, self.arms.types, self._scores, shares, key)
        return course, np.zeros(max(episodes, plan.fewest_episodes)), np.zeros_like(self._scores)

    def _summary(self, totals: np.ndarray, usage: np.ndarray) -> Behaviour:
        values, episodes = self._base + totals * chains.horizon(self.single.gamma), len(totals)
        return Behaviour(float(values.mean()), float(half_width(values)), usage / episodes)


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
            totals[episode] += _end_step(course, moment, share, states, actions, usage)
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
            totals[episode] += _end_step(course, moment, share, states, actions, usage)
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
    share: float,
    states: np.ndarray,
    actions: np.ndarray,
    usage: np.ndarray,
) -> float:
    score = 0.0
    for arm in range(len(states)):
        state, action = states[arm], actions[arm]
        score += course.scores[state, action]
        usage[state, action] += share
        item = streams.draw(moment, streams.OUTCOME + arm)
        alias = streams.draw(moment, streams.OUTCOME_ALIAS + arm)
        outcome = pick(course.simulator.pairs, state * usage.shape[1] + action, item, alias)
        states[arm] = course.simulator.next_state[outcome]
    return share * score
