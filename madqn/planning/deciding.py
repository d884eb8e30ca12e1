"""A Lagrangian learner's epsilon-greedy decision, for tables and networks alike."""

from typing import NamedTuple

import numpy as np

from madqn.core import streams
from madqn.core.config import Config
from madqn.core.experience import Rules, Walk
from madqn.core.formulas import explores
from madqn.core.jit import kernel
from madqn.core.pricing import Pricing
from madqn.core.problem import Problem
from madqn.planning.choices import random_actions
from madqn.planning.dual import decide


class Budget(NamedTuple):
    prices: np.ndarray
    """[seeds, contexts]"""
    types: np.ndarray
    cost: np.ndarray
    legal: np.ndarray
    amount: float
    add_back: bool


def budget_of(problem: Problem, config: Config, pricing: Pricing) -> Budget:
    assert problem.outcomes is not None
    arms, prices = problem.arms, pricing.prices[..., 0].contiguous().numpy(force=True)
    legal = problem.outcomes.legal
    return Budget(prices, arms.types, arms.cost, legal, float(arms.budget), config.add_back)


@kernel
def spend(q: np.ndarray, budget: Budget, rules: Rules, walk: Walk, seed: int) -> None:
    """Write one seed's actions. They are within the budget whether it explores or not."""
    moment = streams.moment(walk.key[seed], walk.step[seed])
    states, actions = walk.observation[seed], walk.action[seed]
    types, cost, legal, amount = budget.types, budget.cost, budget.legal, budget.amount
    if explores(streams.draw(moment, streams.EXPLORE), walk.step[seed], rules):
        random_actions(states, types, cost, legal, amount, moment, actions)
    else:
        prices, gamma = budget.prices[seed], rules.gamma
        decide(q[seed], prices, states, types, cost, legal, amount, gamma, budget.add_back, actions)


@kernel
def spend_all(q: np.ndarray, budget: Budget, rules: Rules, walk: Walk) -> None:
    for seed in range(len(walk.step)):
        spend(q, budget, rules, walk, seed)
