"""The table learner's inner loops over many arms."""

import math

import numpy as np

from madqn.core import streams
from madqn.core.experience import Experience
from madqn.core.formulas import explores, price_rate
from madqn.core.jit import kernel, lean_kernel
from madqn.core.simulator import Simulator
from madqn.planning.choices import random_arms, top_arms
from madqn.planning.deciding import Budget, spend
from madqn.tabular.updates import Table, is_running, learn, move, store


@lean_kernel
def play_indices(
    table: Table,
    experience: Experience,
    simulator: Simulator,
    types: np.ndarray,
    active: int,
    rested: bool,
    indices: np.ndarray,
) -> None:
    """QGI and QWI. `indices` [states] is scratch space."""
    walk, rules = experience.walk, table.rules
    for seed in range(len(walk.step)):
        _move_prices(table, seed, 0.0, rested, indices)
        while is_running(experience, seed):
            moment = streams.moment(walk.key[seed], walk.step[seed])
            if explores(streams.draw(moment, streams.EXPLORE), walk.step[seed], rules):
                random_arms(active, moment, walk.action[seed])
            else:
                top_arms(indices, walk.observation[seed], active, moment, walk.action[seed])
            _step(table, experience, simulator, types, rested, seed, moment)
            if walk.step[seed] % rules.price_every == 0:
                rate = price_rate(walk.step[seed], math.log(walk.step[seed]), rules.beta)
                _move_prices(table, seed, rate, rested, indices)


@kernel
def play_budget(table: Table, experience: Experience, simulator: Simulator, budget: Budget) -> None:
    walk = experience.walk
    for seed in range(len(walk.step)):
        while is_running(experience, seed):
            spend(table.q, budget, table.rules, walk, seed)
            moment = streams.moment(walk.key[seed], walk.step[seed])
            _step(table, experience, simulator, budget.types, np.bool_(False), seed, moment)


@lean_kernel
def _step(
    table: Table,
    experience: Experience,
    simulator: Simulator,
    types: np.ndarray,
    rested: bool,
    seed: int,
    moment: int,
) -> None:
    walk, replay, arrival, _ = experience
    slot, column = walk.step[seed] % (replay.reward.shape[1] - 1), np.int64(0)
    walk.step[seed] += 1
    for arm in range(len(types)):
        if walk.action[seed, arm] or not rested:
            move(table, experience, simulator, seed, arm, moment)
            store(experience, seed, arm, slot, column)
            learn(table, experience, (seed, slot, column), types[arm])
            walk.observation[seed, arm] = arrival.next_observation[seed, arm]
            column += 1


@lean_kernel
def _move_prices(table: Table, seed: int, rate: float, rested: bool, indices: np.ndarray) -> None:
    """MAQL Eq. 5 and 8. Retiring is worth the price in every state."""
    q, prices = table.q, table.prices
    for kind, size in enumerate(table.contexts):
        first = table.references[0, kind]
        for context in range(size):
            gap = q[seed, context, first + context, 1] - q[seed, context, first + context, 0]
            prices[seed, context, kind] += rate * gap
            indices[first + context] = prices[seed, context, kind]
            for state in range(first, first + size * rested):
                q[seed, context, state, 0] = prices[seed, context, kind]
