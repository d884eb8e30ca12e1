"""The table learner's inner loops over many arms."""

import math
from typing import NamedTuple

import numpy as np

from madqn.agents.tabular.updates import Table, is_running, learn, move, store
from madqn.arms.allocation import random_arms, top_arms
from madqn.arms.spending import Budget, spend
from madqn.core import streams
from madqn.core.experience import Experience
from madqn.core.formulas import explores, price_rate
from madqn.core.jit import kernel, lean_kernel
from madqn.core.simulator import Simulator


class Bandit(NamedTuple):
    types: np.ndarray
    active: int
    """0 under a budget, where there are no indices."""
    rested: bool
    indices: np.ndarray
    """[states]: scratch space for those of one seed."""


@lean_kernel
def simulate_indices(
    table: Table, bandit: Bandit, experience: Experience, simulator: Simulator
) -> None:
    """QGI and QWI."""
    for seed in range(len(experience.actor.step)):
        move_prices(table, bandit, seed, 0)
        while is_running(experience, seed):
            _activate(table, bandit, experience, seed)
            _simulate(table, bandit, experience, simulator, seed)


@kernel
def simulate_budget(
    table: Table, bandit: Bandit, experience: Experience, simulator: Simulator, budget: Budget
) -> None:
    for seed in range(len(experience.actor.step)):
        while is_running(experience, seed):
            spend(table.q, budget, table.rules, experience.actor, seed)
            _simulate(table, bandit, experience, simulator, seed)


@lean_kernel
def activate(table: Table, bandit: Bandit, experience: Experience) -> None:
    for seed in range(len(experience.actor.step)):
        move_prices(table, bandit, seed, 0)
        _activate(table, bandit, experience, seed)


@lean_kernel
def observe(table: Table, bandit: Bandit, experience: Experience) -> None:
    for seed in range(len(experience.actor.step)):
        move_prices(table, bandit, seed, 0)
        if is_running(experience, seed):
            _observe(table, bandit, experience, seed)


@lean_kernel
def move_prices(table: Table, bandit: Bandit, seed: int, step: int) -> None:
    """MAQL Eq. 5 and 8, at the steps that call for it. Step 0 moves nothing, but still fills in
    the indices, and that retiring is worth the price in every state."""
    if not bandit.active or step % table.rules.price_every:
        return
    q, prices = table.q, table.prices
    rate = price_rate(step, math.log(step), table.rules.beta) if step else 0.0
    for kind, size in enumerate(table.contexts):
        first = table.references[0, kind]
        for context in range(size):
            gap = q[seed, context, first + context, 1] - q[seed, context, first + context, 0]
            prices[seed, context, kind] += rate * gap
            bandit.indices[first + context] = prices[seed, context, kind]
            for state in range(first, first + size * bandit.rested):
                q[seed, context, state, 0] = prices[seed, context, kind]


@lean_kernel
def _activate(table: Table, bandit: Bandit, experience: Experience, seed: int) -> None:
    actor = experience.actor
    moment = streams.moment(actor.key[seed], actor.step[seed])
    if explores(streams.draw(moment, streams.EXPLORE), actor.step[seed], table.rules):
        random_arms(bandit.active, moment, actor.action[seed])
    else:
        top_arms(bandit.indices, actor.observation[seed], bandit.active, moment, actor.action[seed])


@lean_kernel
def _simulate(
    table: Table, bandit: Bandit, experience: Experience, simulator: Simulator, seed: int
) -> None:
    actor = experience.actor
    moment = streams.moment(actor.key[seed], actor.step[seed])
    for arm in range(len(bandit.types)):
        if actor.action[seed, arm] or not bandit.rested:
            move(table, experience, simulator, seed, arm, moment)
    _observe(table, bandit, experience, seed)


@lean_kernel
def _observe(table: Table, bandit: Bandit, experience: Experience, seed: int) -> None:
    actor, replay, timestep, _ = experience
    slot, column = actor.step[seed] % (replay.reward.shape[1] - 1), np.int64(0)
    actor.step[seed] += 1
    for arm in range(len(bandit.types)):
        if actor.action[seed, arm] or not bandit.rested:
            store(experience, seed, arm, slot, column)
            learn(table, experience, (seed, slot, column), bandit.types[arm])
            actor.observation[seed, arm] = timestep.next_observation[seed, arm]
            column += 1
    move_prices(table, bandit, seed, actor.step[seed])
