"""Taking a transition and learning from it, whatever chose the action."""

import math
from typing import NamedTuple

import numpy as np

from madqn.core import streams
from madqn.core.experience import Experience, Rules
from madqn.core.formulas import bellman_target
from madqn.core.jit import lean_kernel
from madqn.core.simulator import Simulator, pick


class Rate(NamedTuple):
    """alpha * ((horizon + 1) / (horizon + ceil(n / stair))) ** power"""

    alpha: float
    horizon: int
    stair: int
    power: float
    local_clock: bool


class Table(NamedTuple):
    q: np.ndarray
    """[seeds, contexts, states, actions]"""
    prices: np.ndarray
    cost: np.ndarray
    references: np.ndarray
    contexts: np.ndarray
    """[types]: how many of the contexts each type uses."""
    relative: bool
    rate: Rate
    rules: Rules


@lean_kernel
def is_running(experience: Experience, seed: int) -> bool:
    walk = experience.walk
    return walk.step[seed] < walk.until_step[seed] and walk.episode[seed] < walk.until_episode[seed]


@lean_kernel
def move(
    table: Table, experience: Experience, simulator: Simulator, seed: int, arm: int, moment: int
) -> None:
    walk, arrival = experience.walk, experience.arrival
    pair = walk.observation[seed, arm] * table.q.shape[3] + walk.action[seed, arm]
    item = streams.draw(moment, streams.OUTCOME + arm)
    outcome = pick(simulator.pairs, pair, item, streams.draw(moment, streams.OUTCOME_ALIAS + arm))
    arrival.next_observation[seed, arm] = simulator.next_state[outcome]
    arrival.reward[seed, arm] = simulator.reward[outcome]
    arrival.terminated[seed, arm] = simulator.terminated[outcome]


@lean_kernel
def store(experience: Experience, seed: int, arm: int, slot: int, column: int) -> None:
    walk, replay, arrival, atlas = experience
    state, action, place = walk.observation[seed, arm], walk.action[seed, arm], (seed, slot, column)
    replay.observation[place], replay.action[place] = state, action
    replay.reward[place] = arrival.reward[seed, arm]
    replay.next_observation[place] = arrival.next_observation[seed, arm]
    replay.terminated[place] = arrival.terminated[seed, arm]
    atlas.visits[seed, state, action] += 1
    walk.episode_return[seed] += arrival.reward[seed, arm]


@lean_kernel
def learn(table: Table, experience: Experience, place: tuple[int, int, int], kind: int) -> None:
    """MAQL Eq. 1, 4 and 7 on the stored transition at `place`, in every context of its type."""
    walk, replay, _, atlas = experience
    seed, state, action = place[0], replay.observation[place], replay.action[place]
    next_state, q = replay.next_observation[place], table.q
    discount = 0.0 if replay.terminated[place] else table.rules.gamma
    clock = atlas.visits[seed, state, action] if table.rate.local_clock else walk.step[seed]
    rate = _learning_rate(table.rate, clock)
    for context in range(table.contexts[kind]):
        best = -np.inf
        for next_action in range(q.shape[3]):
            if atlas.legal[seed, next_state, next_action]:
                best = max(best, q[seed, context, next_state, next_action])
        charge = table.prices[seed, context, kind] * table.cost[kind, action]
        target = bellman_target(replay.reward[place], charge, discount, best)
        if table.relative:
            reference = table.references[context, kind]
            target -= (q[seed, context, reference, 0] + q[seed, context, reference, 1]) / 2
        error = target - q[seed, context, state, action]
        q[seed, context, state, action] += rate * error
        walk.loss[seed] += error * error
    walk.updates[seed] += table.contexts[kind]


@lean_kernel
def _learning_rate(rate: Rate, clock: int) -> float:
    if rate.stair > 1:
        clock = math.ceil(clock / rate.stair)
    decay = (rate.horizon + 1) / (rate.horizon + clock)
    return rate.alpha * (decay if rate.power == 1 else decay**rate.power if rate.power else 1.0)
