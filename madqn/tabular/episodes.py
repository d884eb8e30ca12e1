"""The table learner's inner loop on one MDP."""

from typing import NamedTuple

import numpy as np

from madqn.core import streams
from madqn.core.experience import Experience
from madqn.core.formulas import bellman_target, explores, running_mean
from madqn.core.jit import lean_kernel
from madqn.core.simulator import Simulator, pick
from madqn.tabular.updates import Table, is_running, learn, move, store


class Habits(NamedTuple):
    guided: bool
    dyna_updates: int


@lean_kernel
def simulate(table: Table, habits: Habits, experience: Experience, simulator: Simulator) -> None:
    walk, arrival = experience.walk, experience.arrival
    for seed in range(len(walk.step)):
        while is_running(experience, seed):
            moment = streams.moment(walk.key[seed], walk.step[seed])
            _choose(table, habits, experience, seed, moment)
            move(table, experience, simulator, seed, np.int64(0), moment)
            out_of_time = walk.episode_step[seed] + 1 == table.rules.time_limit
            arrival.ended[seed] = arrival.terminated[seed, 0] or out_of_time
            if arrival.ended[seed]:
                item = streams.draw(moment, streams.START)
                alias = streams.draw(moment, streams.START_ALIAS)
                arrival.restart[seed, 0] = pick(simulator.starts, 0, item, alias)
            _absorb(table, habits, experience, seed, moment)


@lean_kernel
def absorb_and_choose(table: Table, habits: Habits, experience: Experience, absorb: bool) -> None:
    walk = experience.walk
    for seed in range(len(walk.step)):
        if absorb and is_running(experience, seed):
            _absorb(
                table, habits, experience, seed, streams.moment(walk.key[seed], walk.step[seed])
            )
        _choose(table, habits, experience, seed, streams.moment(walk.key[seed], walk.step[seed]))


@lean_kernel
def _choose(table: Table, habits: Habits, experience: Experience, seed: int, moment: int) -> None:
    """The best legal action, with ties broken at random. Exploring makes all actions tie."""
    walk, _, _, atlas = experience
    state = walk.observation[seed, 0]
    exploring = explores(streams.draw(moment, streams.EXPLORE), walk.step[seed], table.rules)
    best, luckiest = -np.inf, -1
    for action in range(table.q.shape[3]):
        if not atlas.legal[seed, state, action]:
            continue
        if habits.guided:
            known = atlas.visits[seed, state, action] >= atlas.quota[seed]
            value = atlas.outlook[seed, state, action] if known else np.inf
        else:
            value = 0.0 if exploring else table.q[seed, 0, state, action]
        if value >= best:
            luck = streams.draw(moment, streams.TIE + action)
            if value > best or luck > luckiest:
                best, luckiest, walk.action[seed, 0] = value, luck, action


@lean_kernel
def _absorb(table: Table, habits: Habits, experience: Experience, seed: int, moment: int) -> None:
    walk, replay, arrival, _ = experience
    capacity, only = replay.reward.shape[1] - 1, np.int64(0)
    slot = walk.step[seed] % capacity
    walk.step[seed] += 1
    if habits.guided:
        _wear_outlook(table, experience, seed)
    store(experience, seed, only, slot, only)
    for update in range(1 + habits.dyna_updates):
        if update:
            drawn = streams.draw(moment, streams.REPLAY + update)
            slot = streams.below(drawn, min(walk.step[seed], capacity))
        learn(table, experience, (seed, slot, only), only)

    walk.episode_step[seed] += 1
    walk.observation[seed, 0] = arrival.next_observation[seed, 0]
    if arrival.ended[seed]:
        walk.episode[seed] += 1
        walk.earned[seed] += walk.episode_return[seed]
        walk.episode_return[seed] = walk.episode_step[seed] = 0
        walk.observation[seed, 0] = arrival.restart[seed, 0]


@lean_kernel
def _wear_outlook(table: Table, experience: Experience, seed: int) -> None:
    """Before the visit is counted, since a pair that leads to its own state is not yet known."""
    walk, _, arrival, atlas = experience
    next_state, best = arrival.next_observation[seed, 0], -np.inf
    for next_action in range(table.q.shape[3]):
        pair = (seed, next_state, next_action)
        if atlas.legal[pair]:
            known = atlas.visits[pair] >= atlas.quota[seed]
            best = max(best, atlas.outlook[pair] if known else atlas.optimism[seed])
    discount = 0.0 if arrival.terminated[seed, 0] else table.rules.gamma
    target = bellman_target(arrival.reward[seed, 0], 0.0, discount, best)
    pair = (seed, walk.observation[seed, 0], walk.action[seed, 0])
    atlas.outlook[pair] = running_mean(atlas.outlook[pair], target, atlas.visits[pair] + 1)
