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
    guided: bool
    dyna_updates: int


@lean_kernel
def is_running(experience: Experience, seed: int) -> bool:
    actor = experience.actor
    return (
        actor.step[seed] < actor.until_step[seed]
        and actor.episode[seed] < actor.until_episode[seed]
    )


@lean_kernel
def move(
    table: Table, experience: Experience, simulator: Simulator, seed: int, arm: int, moment: int
) -> None:
    actor, timestep = experience.actor, experience.timestep
    pair = actor.observation[seed, arm] * table.q.shape[3] + actor.action[seed, arm]
    item = streams.draw(moment, streams.OUTCOME + arm)
    outcome = pick(simulator.pairs, pair, item, streams.draw(moment, streams.OUTCOME_ALIAS + arm))
    timestep.next_observation[seed, arm] = simulator.next_state[outcome]
    timestep.reward[seed, arm] = simulator.reward[outcome]
    timestep.terminated[seed, arm] = simulator.terminated[outcome]


@lean_kernel
def store(experience: Experience, seed: int, arm: int, slot: int, column: int) -> None:
    actor, replay, timestep, visitation = experience
    state, action, place = (
        actor.observation[seed, arm],
        actor.action[seed, arm],
        (seed, slot, column),
    )
    replay.observation[place], replay.action[place] = state, action
    replay.reward[place] = timestep.reward[seed, arm]
    replay.next_observation[place] = timestep.next_observation[seed, arm]
    replay.terminated[place] = timestep.terminated[seed, arm]
    replay.truncated[place] = timestep.ended[seed] and not timestep.terminated[seed, arm]
    visitation.visits[seed, state, action] += 1
    actor.episode_return[seed] += timestep.reward[seed, arm]


@lean_kernel
def learn(table: Table, experience: Experience, place: tuple[int, int, int], kind: int) -> None:
    """MAQL Eq. 1, 4 and 7 on the stored transition at `place`, in every context of its type."""
    actor, replay, _, visitation = experience
    seed, state, action = place[0], replay.observation[place], replay.action[place]
    next_state, q = replay.next_observation[place], table.q
    discount = 0.0 if replay.terminated[place] else table.rules.gamma
    clock = visitation.visits[seed, state, action] if table.rate.local_clock else actor.step[seed]
    rate = _learning_rate(table.rate, clock)
    for context in range(table.contexts[kind]):
        best = -np.inf
        for next_action in range(q.shape[3]):
            if visitation.legal[seed, next_state, next_action]:
                best = max(best, q[seed, context, next_state, next_action])
        charge = table.prices[seed, context, kind] * table.cost[kind, action]
        target = bellman_target(replay.reward[place], charge, discount, best)
        if table.relative:
            reference = table.references[context, kind]
            target -= (q[seed, context, reference, 0] + q[seed, context, reference, 1]) / 2
        error = target - q[seed, context, state, action]
        q[seed, context, state, action] += rate * error
        actor.loss[seed] += error * error
    actor.updates[seed] += table.contexts[kind]


@lean_kernel
def _learning_rate(rate: Rate, clock: int) -> float:
    if rate.stair > 1:
        clock = math.ceil(clock / rate.stair)
    decay = (rate.horizon + 1) / (rate.horizon + clock)
    return rate.alpha * (decay if rate.power == 1 else decay**rate.power if rate.power else 1.0)
