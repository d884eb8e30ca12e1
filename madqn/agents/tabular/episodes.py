"""The table learner's inner loop on one MDP."""

import numpy as np

from madqn.agents.tabular.updates import Table, is_running, learn, move, store
from madqn.core import streams
from madqn.core.experience import Experience, Visitation
from madqn.core.formulas import bellman_target, explores, running_mean
from madqn.core.jit import lean_kernel
from madqn.core.simulator import Simulator, pick


@lean_kernel
def simulate(table: Table, experience: Experience, simulator: Simulator, chosen: bool) -> None:
    """Up to the stops or, with actions that are `chosen` already, for one step."""
    actor, timestep = experience.actor, experience.timestep
    for seed in range(len(actor.step)):
        while is_running(experience, seed):
            moment = streams.moment(actor.key[seed], actor.step[seed])
            if not chosen:
                _act(table, experience, seed, moment)
            move(table, experience, simulator, seed, np.int64(0), moment)
            out_of_time = actor.episode_step[seed] + 1 == table.rules.time_limit
            timestep.ended[seed] = timestep.terminated[seed, 0] or out_of_time
            if timestep.ended[seed]:
                item = streams.draw(moment, streams.START)
                alias = streams.draw(moment, streams.START_ALIAS)
                timestep.restart[seed, 0] = pick(simulator.starts, 0, item, alias)
            _observe(table, experience, seed, moment)
            if chosen:
                break


@lean_kernel
def observe_and_act(table: Table, experience: Experience, observe: bool, act: bool) -> None:
    actor = experience.actor
    for seed in range(len(actor.step)):
        if observe and is_running(experience, seed):
            _observe(table, experience, seed, streams.moment(actor.key[seed], actor.step[seed]))
        if act:
            _act(table, experience, seed, streams.moment(actor.key[seed], actor.step[seed]))


@lean_kernel
def _act(table: Table, experience: Experience, seed: int, moment: int) -> None:
    """The best legal action, with ties broken at random. Exploring makes all actions tie."""
    actor, _, _, visitation = experience
    state = actor.observation[seed, 0]
    exploring = explores(streams.draw(moment, streams.EXPLORE), actor.step[seed], table.rules)
    best, luckiest = -np.inf, -1
    for action in range(table.q.shape[3]):
        if not visitation.legal[seed, state, action]:
            continue
        if table.guided:
            value = _sampled_q(visitation, seed, state, action)
        else:
            value = 0.0 if exploring else table.q[seed, 0, state, action]
        if value >= best:
            luck = streams.draw(moment, streams.TIE + action)
            if value > best or luck > luckiest:
                best, luckiest, actor.action[seed, 0] = value, luck, action


@lean_kernel
def _observe(table: Table, experience: Experience, seed: int, moment: int) -> None:
    actor, replay, timestep, _ = experience
    capacity, only = replay.reward.shape[1] - 1, np.int64(0)
    slot = actor.step[seed] % capacity
    actor.step[seed] += 1
    if table.guided:
        _wear_sampled_q(table, experience, seed)
    store(experience, seed, only, slot, only)
    for update in range(1 + table.dyna_updates):
        if update:
            drawn = streams.draw(moment, streams.REPLAY + update)
            slot = streams.below(drawn, min(actor.step[seed], capacity))
        learn(table, experience, (seed, slot, only), only)

    actor.episode_step[seed] += 1
    actor.observation[seed, 0] = timestep.next_observation[seed, 0]
    if timestep.ended[seed]:
        actor.episode[seed] += 1
        actor.earned[seed] += actor.episode_return[seed]
        actor.episode_return[seed] = actor.episode_step[seed] = 0
        actor.observation[seed, 0] = timestep.restart[seed, 0]


@lean_kernel
def _wear_sampled_q(table: Table, experience: Experience, seed: int) -> None:
    """Before the visit is counted, since a pair that leads to its own state is not yet known."""
    actor, _, timestep, visitation = experience
    next_state, best = timestep.next_observation[seed, 0], -np.inf
    for next_action in range(table.q.shape[3]):
        if visitation.legal[seed, next_state, next_action]:
            best = max(best, _sampled_q(visitation, seed, next_state, next_action))
    discount = 0.0 if timestep.terminated[seed, 0] else table.rules.gamma
    target = bellman_target(timestep.reward[seed, 0], 0.0, discount, best)
    pair = (seed, actor.observation[seed, 0], actor.action[seed, 0])
    samples = visitation.visits[pair] * visitation.noisiness[seed, pair[2]]
    visitation.sampled_q[pair] = running_mean(visitation.sampled_q[pair], target, samples + 1)


@lean_kernel
def _sampled_q(known: Visitation, seed: int, state: int, action: int) -> float:
    if known.visits[seed, state, action] >= known.quota[seed]:
        return known.sampled_q[seed, state, action]
    return known.optimism[seed] - known.reluctance[seed, action]
