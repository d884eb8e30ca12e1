"""One step of every seed (MAQL Algorithm 3): act, observe, store, and learn from replay.

Shapes are fixed, changes are in place and nothing branches on data. So the same functions run
eagerly, compiled, and inside a CUDA graph.
"""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from madqn.agents import exploration, replay
from madqn.agents.deep.dqn import td_update
from madqn.agents.deep.state import Draws, NetworkState, Setup, online_outputs, seen_now
from madqn.agents.deep.target import soft_update
from madqn.agents.settings import LARGEST_BATCH
from madqn.core import streams
from madqn.core.experience import Actor, Timestep, Transition, running
from madqn.core.simulator import pick


class Burst(NamedTuple):
    """Where several updates follow one step."""

    stepped: Tensor
    """[seeds]: those that took it."""
    done: Tensor
    """How many of the updates are."""


def act(state: NetworkState, setup: Setup, draws: Draws) -> Tensor:
    experience = state.experience
    observation, situation = (
        experience.actor.observation,
        exploration.Situation(experience, setup.rules),
    )

    def by_network() -> Tensor:
        values = partial(online_outputs, state, setup, noise=draws.noise)
        q = state.coupling.preferences(seen_now(state, setup), values)[:, 0]
        return exploration.epsilon_greedy(q, situation, draws.explore)[:, None]

    if setup.guided:
        scores = exploration.posterior_sampling(experience.visitation, setup.seeds, observation)
        # A network that reads the parts of a state has an opinion where no plan reaches.
        if state.online.embedding is None:
            scores = scores.where(~scores.isnan().any(2, keepdim=True), by_network())
    else:
        scores = by_network()
    if setup.masked:
        scores = exploration.only_legal(scores, observation, experience)
    return state.coupling.allocate(scores, draws.tie)


def observe(
    state: NetworkState, setup: Setup, draws: Draws, action: Tensor, timestep: Timestep, learn: bool
) -> None:
    actor = state.experience.actor
    active = running(actor)
    _store(state, setup, action, timestep, active)
    _move_on(actor, timestep, active)
    if learn:
        td_update(state, setup, draws, active, actor.step)
    soft_update(state, setup, active)


def simulated_step(state: NetworkState, setup: Setup, learn: bool, chosen: bool) -> None:
    """With the actor's own actions if they are `chosen` already."""
    actor, setup = state.experience.actor, _with_fresh_seeds(setup)
    draws = draw(actor, setup)
    action = actor.action if chosen else act(state, setup, draws)
    observe(state, setup, draws, action, _simulate(actor, action, setup, draws), learn)


def observed_step(state: NetworkState, setup: Setup, learn: bool, then_act: bool) -> None:
    """An environment has been stepped in Python, and may await the next actions."""
    actor, setup = state.experience.actor, _with_fresh_seeds(setup)
    observe(state, setup, draw(actor, setup), actor.action, state.experience.timestep, learn)
    if then_act:
        actor.action.copy_(act(state, setup, draw(actor, setup)))


def burst_update(state: NetworkState, setup: Setup, burst: Burst) -> None:
    """One of the updates of a burst, on a batch of its own."""
    burst.done.add_(1)
    actor = state.experience.actor
    setup = _with_fresh_seeds(setup)._replace(lanes=setup.lanes + burst.done * LARGEST_BATCH)
    td_update(state, setup, draw(actor, setup), burst.stepped, actor.step)


def rehearsed_step(
    state: NetworkState, setup: Setup, stored: Tensor, supported: Tensor | None
) -> None:
    """The clock runs and the network learns, but nothing new is stored."""
    actor, setup = state.experience.actor, _with_fresh_seeds(setup)
    actor.step.add_(active := running(actor))
    td_update(state, setup, draw(actor, setup), active, stored, supported)
    soft_update(state, setup, active)


def draw(actor: Actor, setup: Setup) -> Draws:
    moment = streams.moment(actor.key, actor.step)
    return Draws(*streams.draw(moment[:, None], setup.lanes).split(setup.lane_counts, 1))


def _simulate(actor: Actor, action: Tensor, setup: Setup, draws: Draws) -> Timestep:
    simulator, pair = setup.simulator, actor.observation * setup.actions + action
    assert simulator is not None
    outcome = pick(simulator.pairs, pair, draws.outcome, draws.outcome_alias)
    terminated = simulator.terminated[outcome]
    return Timestep(
        simulator.next_state[outcome].long(),
        simulator.reward[outcome],
        terminated,
        terminated[:, 0] | (actor.episode_step + 1 == setup.rules.time_limit),
        pick(simulator.starts, 0, draws.start, draws.start_alias),
    )


def _store(
    state: NetworkState, setup: Setup, action: Tensor, timestep: Timestep, active: Tensor
) -> None:
    actor, ring, _, known = state.experience
    next_observation, reward, terminated, ended, _ = timestep
    truncated = ended[:, None] & ~terminated
    taken = Transition(actor.observation, action, reward, next_observation, terminated, truncated)
    taken = state.coupling.informative(taken)
    replay.add(ring, setup.seeds, actor.step, taken, active)
    if state.priorities:
        slot = actor.step[:, None] % state.experience.capacity
        state.priorities.assign(setup.seeds, slot, state.priorities.highest, active[:, None])
    if known:
        pair = (setup.seeds, taken.observation, taken.action)
        if setup.guided:
            discount = setup.rules.gamma * ~terminated
            worn = exploration.worn_q(known, setup.seeds, pair, reward, discount, next_observation)
            known.sampled_q[pair] = worn.where(active[:, None], known.sampled_q[pair])
        known.visits.index_put_(pair, active[:, None].long(), accumulate=True)
    if state.moments:
        # A fitted network that TD updates leave alone must keep its inputs too.
        share = (
            active
            if state.td_share is None
            else active * state.td_share.where(state.fitted_at > 0, 1)
        )
        state.moments.absorb(
            actor.observation, (share.double() / (actor.step + 1)).float().view(-1, 1, 1)
        )


def _move_on(actor: Actor, timestep: Timestep, active: Tensor) -> None:
    ended = timestep.ended & active
    episode_return = actor.episode_return + timestep.reward.sum(1) * active
    actor.earned.add_(episode_return * ended)
    actor.episode_return.copy_(episode_return.masked_fill(ended, 0))
    actor.episode_step.copy_((actor.episode_step + active).masked_fill(ended, 0))
    actor.episode.add_(ended)
    actor.step.add_(active)
    by_seed = (-1,) + (1,) * (actor.observation.dim() - 1)
    moved = timestep.next_observation.where(active.view(by_seed), actor.observation)
    actor.observation.copy_(timestep.restart.where(ended.view(by_seed), moved))


def _with_fresh_seeds(setup: Setup) -> Setup:
    """Made in the step, the compiler knows what they hold. As an input they trip Inductor."""
    return setup._replace(seeds=torch.arange(len(setup.seeds), device=setup.seeds.device)[:, None])
