"""The inner loop of the table learner: act, step, learn."""

import math
from typing import NamedTuple

import numpy as np

from madqn.core import streams
from madqn.core.experience import Experience, Rules
from madqn.core.formulas import bellman_target, explores, running_mean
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
    rate: Rate
    rules: Rules
    guided: bool
    dyna_updates: int


@lean_kernel
def simulate(table: Table, experience: Experience, simulator: Simulator) -> None:
    walk, arrival = experience.walk, experience.arrival
    actions = table.q.shape[3]
    for seed in range(len(walk.step)):
        while _running(experience, seed):
            moment = streams.moment(walk.key[seed], walk.step[seed])
            _choose(table, experience, seed, moment)
            pair = walk.observation[seed, 0] * actions + walk.action[seed, 0]
            draws = (
                streams.draw(moment, streams.OUTCOME),
                streams.draw(moment, streams.OUTCOME_ALIAS),
            )
            outcome = pick(simulator.pairs, pair, *draws)
            arrival.next_observation[seed, 0] = simulator.next_state[outcome]
            arrival.reward[seed, 0] = simulator.reward[outcome]
            arrival.terminated[seed, 0] = terminated = simulator.terminated[outcome]
            arrival.ended[seed] = (
                terminated or walk.episode_step[seed] + 1 == table.rules.time_limit
            )
            if arrival.ended[seed]:
                draws = (
                    streams.draw(moment, streams.START),
                    streams.draw(moment, streams.START_ALIAS),
                )
                arrival.restart[seed, 0] = pick(simulator.starts, 0, *draws)
            _absorb(table, experience, seed, moment)


@lean_kernel
def absorb_and_choose(table: Table, experience: Experience, absorb: bool) -> None:
    walk = experience.walk
    for seed in range(len(walk.step)):
        if absorb and _running(experience, seed):
            _absorb(table, experience, seed, streams.moment(walk.key[seed], walk.step[seed]))
        _choose(table, experience, seed, streams.moment(walk.key[seed], walk.step[seed]))


@lean_kernel
def _running(experience: Experience, seed: int) -> bool:
    walk = experience.walk
    return walk.step[seed] < walk.until_step[seed] and walk.episode[seed] < walk.until_episode[seed]


@lean_kernel
def _choose(table: Table, experience: Experience, seed: int, moment: int) -> None:
    """The best legal action, with ties broken at random. Exploring makes all actions tie."""
    walk, atlas = experience.walk, experience.atlas
    state = walk.observation[seed, 0]
    exploring = explores(streams.draw(moment, streams.EXPLORE), walk.step[seed], table.rules)
    best, luckiest = -np.inf, -1
    for action in range(table.q.shape[3]):
        if not atlas.legal[seed, state, action]:
            continue
        if table.guided:
            tried = atlas.visits[seed, state, action]
            value = atlas.outlook[seed, state, action] if tried else np.inf
        else:
            value = 0.0 if exploring else table.q[seed, 0, state, action]
        if value >= best:
            luck = streams.draw(moment, streams.TIE + action)
            if value > best or luck > luckiest:
                best, luckiest, walk.action[seed, 0] = value, luck, action


@lean_kernel
def _absorb(table: Table, experience: Experience, seed: int, moment: int) -> None:
    walk, replay, arrival, atlas = experience
    capacity = replay.reward.shape[1] - 1
    slot = walk.step[seed] % capacity
    walk.step[seed] += 1
    state, action = walk.observation[seed, 0], walk.action[seed, 0]
    replay.observation[seed, slot, 0], replay.action[seed, slot, 0] = state, action
    replay.reward[seed, slot, 0] = arrival.reward[seed, 0]
    replay.next_observation[seed, slot, 0] = arrival.next_observation[seed, 0]
    replay.terminated[seed, slot, 0] = arrival.terminated[seed, 0]
    atlas.visits[seed, state, action] += 1
    _learn(table, experience, seed, slot)
    if table.guided:
        _wear_outlook(table, experience, seed)
    for update in range(table.dyna_updates):
        drawn = streams.draw(moment, streams.REPLAY + update)
        _learn(table, experience, seed, streams.below(drawn, min(walk.step[seed], capacity)))

    walk.episode_return[seed] += arrival.reward[seed, 0]
    walk.episode_step[seed] += 1
    walk.observation[seed, 0] = arrival.next_observation[seed, 0]
    if arrival.ended[seed]:
        walk.episode[seed] += 1
        walk.earned[seed] += walk.episode_return[seed]
        walk.episode_return[seed] = walk.episode_step[seed] = 0
        walk.observation[seed, 0] = arrival.restart[seed, 0]


@lean_kernel
def _learn(table: Table, experience: Experience, seed: int, slot: int) -> None:
    """MAQL Eq. 1 on one stored transition."""
    walk, replay, _, atlas = experience
    state, action = replay.observation[seed, slot, 0], replay.action[seed, slot, 0]
    next_state = replay.next_observation[seed, slot, 0]
    discount = 0.0 if replay.terminated[seed, slot, 0] else table.rules.gamma
    clock = atlas.visits[seed, state, action] if table.rate.local_clock else walk.step[seed]
    best = -np.inf
    for next_action in range(table.q.shape[3]):
        if atlas.legal[seed, next_state, next_action]:
            best = max(best, table.q[seed, 0, next_state, next_action])
    target = bellman_target(replay.reward[seed, slot, 0], 0.0, discount, best)
    error = target - table.q[seed, 0, state, action]
    table.q[seed, 0, state, action] += _learning_rate(table.rate, clock) * error
    walk.loss[seed] += error * error
    walk.updates[seed] += 1


@lean_kernel
def _wear_outlook(table: Table, experience: Experience, seed: int) -> None:
    walk, _, arrival, atlas = experience
    state, action = walk.observation[seed, 0], walk.action[seed, 0]
    next_state, best = arrival.next_observation[seed, 0], -np.inf
    for next_action in range(table.q.shape[3]):
        pair = (seed, next_state, next_action)
        if atlas.legal[pair]:
            best = max(best, atlas.outlook[pair] if atlas.visits[pair] else atlas.optimism[seed])
    discount = 0.0 if arrival.terminated[seed, 0] else table.rules.gamma
    target = bellman_target(arrival.reward[seed, 0], 0.0, discount, best)
    pair = (seed, state, action)
    atlas.outlook[pair] = running_mean(atlas.outlook[pair], target, atlas.visits[pair])


@lean_kernel
def _learning_rate(rate: Rate, clock: int) -> float:
    if rate.stair > 1:
        clock = math.ceil(clock / rate.stair)
    decay = (rate.horizon + 1) / (rate.horizon + clock)
    return rate.alpha * (decay if rate.power == 1 else decay**rate.power if rate.power else 1.0)
