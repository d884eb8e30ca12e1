"""The first half of a step: choose, move, remember."""

import torch
from torch import Tensor

from madqn.core.experience import Arrival, Atlas, Replay, Walk
from madqn.core.formulas import bellman_target, explores, running_mean
from madqn.core.pricing import own_prices
from madqn.core.simulator import Simulator, pick
from madqn.deep.queries import ask
from madqn.deep.state import Coupled, Draws, NetworkState, Setup


def only_legal(q: Tensor, observation: Tensor, state: NetworkState, setup: Setup) -> Tensor:
    """`q` [seeds, batch, actions] with -inf for the actions that `observation` forbids."""
    if not setup.masked:
        return q
    atlas = state.experience.atlas
    legal = atlas.legal[setup.seeds, observation] if atlas else observation[..., -q.shape[2] :] > 0
    return q.where(legal, -torch.inf)


def choose(state: NetworkState, setup: Setup, draws: Draws) -> Tensor:
    """The best legal action, with ties broken at random. Exploring makes all actions tie."""
    walk, atlas = state.experience.walk, state.experience.atlas
    here = (setup.seeds, walk.observation)
    if atlas and setup.guided:
        q = atlas.outlook[here].where(atlas.visits[here] >= atlas.quota.view(-1, 1, 1), torch.inf)
    else:
        q = ask(state, setup, walk.observation, draws.context)
        q = q.masked_fill(explores(draws.explore, walk.step[:, None], setup.rules)[..., None], 0)
    q = only_legal(q, walk.observation, state, setup)
    return draws.tie[:, None].where(q == q.amax(-1, keepdim=True), -1).argmax(-1)


def top_arms(state: NetworkState, setup: Setup, coupled: Coupled, draws: Draws) -> Tensor:
    """Activate the arms with the highest indices. A shuffle before the sort breaks ties."""
    walk, shuffle = state.experience.walk, draws.tie.argsort(dim=1, stable=True)
    indices = own_prices(state.prices, coupled.references, coupled.state_types)
    indices = indices.masked_fill(explores(draws.explore, walk.step[:, None], setup.rules), 0)
    order = indices.gather(1, walk.observation.gather(1, shuffle)).argsort(
        dim=1, descending=True, stable=True
    )
    return torch.zeros_like(shuffle).scatter(1, shuffle.gather(1, order[:, : coupled.active]), 1)


def move(walk: Walk, action: Tensor, simulator: Simulator, setup: Setup, draws: Draws) -> Arrival:
    pair = walk.observation * setup.actions + action
    outcome = pick(simulator.pairs, pair, draws.outcome, draws.outcome_alias)
    terminated = simulator.terminated[outcome]
    return Arrival(
        simulator.next_state[outcome].long(),
        simulator.reward[outcome],
        terminated,
        terminated[:, 0] | (walk.episode_step + 1 == setup.rules.time_limit),
        pick(simulator.starts, 0, draws.start, draws.start_alias),
    )


def remember(
    state: NetworkState, setup: Setup, action: Tensor, arrival: Arrival, active: Tensor
) -> None:
    """Store the transitions of the `active` seeds, and move them on."""
    walk, replay, _, atlas = state.experience
    capacity = replay.reward.shape[1] - 1
    slot = (walk.step % capacity).where(active, capacity)
    transition = Replay(
        walk.observation,
        action,
        arrival.reward,
        arrival.next_observation,
        arrival.terminated,
    )
    if setup.coupled and setup.coupled.rule == "gittins":
        played = action.argsort(dim=1, descending=True, stable=True)[:, : setup.coupled.active]
        transition = Replay(*(values.gather(1, played) for values in transition))
    for column, values in zip(replay, transition, strict=True):
        column[setup.seeds[:, 0], slot] = values
    if atlas:
        pair = (setup.seeds, transition.observation, transition.action)
        if setup.guided:
            worn = _worn_outlook(state, setup, atlas, pair, arrival)
            atlas.outlook[pair] = worn.where(active[:, None], atlas.outlook[pair])
        atlas.visits.index_put_(pair, active[:, None].long(), accumulate=True)

    if state.moments:
        share = active if state.td_share is None else active * state.td_share
        rate = (share.double() / (walk.step + 1)).float()
        state.moments.absorb(walk.observation, rate.view(-1, 1, 1))

    ended = arrival.ended & active
    episode_return = walk.episode_return + arrival.reward.sum(1) * active
    walk.earned.add_(episode_return * ended)
    walk.episode_return.copy_(episode_return.masked_fill(ended, 0))
    walk.episode_step.copy_((walk.episode_step + active).masked_fill(ended, 0))
    walk.episode.add_(ended)
    walk.step.add_(active)
    by_seed = (-1,) + (1,) * (walk.observation.dim() - 1)
    moved = arrival.next_observation.where(active.view(by_seed), walk.observation)
    walk.observation.copy_(arrival.restart.where(ended.view(by_seed), moved))


def _worn_outlook(
    state: NetworkState, setup: Setup, atlas: Atlas, pair: tuple[Tensor, ...], arrival: Arrival
) -> Tensor:
    there = (setup.seeds, arrival.next_observation)
    known = atlas.visits[there] >= atlas.quota.view(-1, 1, 1)
    ahead = atlas.outlook[there].where(known, atlas.optimism[:, None, None])
    best = only_legal(ahead, arrival.next_observation, state, setup).amax(-1)
    target = bellman_target(arrival.reward, 0.0, setup.rules.gamma * ~arrival.terminated, best)
    return running_mean(atlas.outlook[pair], target, atlas.visits[pair] + 1)
