"""A Lagrangian learner's epsilon-greedy decision, for tables and networks alike."""

from typing import NamedTuple

import numpy as np

from madqn.arms.allocation import random_actions
from madqn.arms.dual import decide
from madqn.core import streams
from madqn.core.experience import Actor, Rules
from madqn.core.formulas import explores
from madqn.core.jit import kernel
from madqn.core.pricing import Pricing
from madqn.core.problem import Problem


class Budget(NamedTuple):
    prices: np.ndarray
    """[seeds, contexts]"""
    types: np.ndarray
    cost: np.ndarray
    legal: np.ndarray
    amount: float
    add_back: bool


def budget_of(problem: Problem, pricing: Pricing, add_back: bool) -> Budget:
    arms, prices = problem.arms, pricing.prices[..., 0].contiguous().numpy(force=True)
    return Budget(prices, arms.types, arms.cost, problem.legal, float(arms.budget), add_back)


@kernel
def spend(q: np.ndarray, budget: Budget, rules: Rules, actor: Actor, seed: int) -> None:
    """Write one seed's actions. They are within the budget whether it explores or not."""
    moment = streams.moment(actor.key[seed], actor.step[seed])
    states, actions = actor.observation[seed], actor.action[seed]
    types, cost, legal, amount = budget.types, budget.cost, budget.legal, budget.amount
    if explores(streams.draw(moment, streams.EXPLORE), actor.step[seed], rules):
        random_actions(states, types, cost, legal, amount, moment, actions)
    else:
        prices, gamma = budget.prices[seed], rules.gamma
        decide(q[seed], prices, states, types, cost, legal, amount, gamma, budget.add_back, actions)


@kernel
def spend_all(q: np.ndarray, budget: Budget, rules: Rules, actor: Actor) -> None:
    for seed in range(len(actor.step)):
        spend(q, budget, rules, actor, seed)
