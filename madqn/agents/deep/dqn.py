"""DQN's update: a batch from replay, its TD targets, and a step of Adam on the loss."""

import torch
from torch import Tensor

from madqn.agents import replay
from madqn.agents.deep.history import stored_history
from madqn.agents.deep.network import Weights
from madqn.agents.deep.optimiser import descend
from madqn.agents.deep.state import (
    Draws,
    NetworkState,
    Setup,
    online_outputs,
    online_weights,
    outputs,
    with_history,
)
from madqn.agents.deep.target import target_outputs
from madqn.agents.exploration import only_legal
from madqn.agents.replay import Batch
from madqn.core import streams
from madqn.core.formulas import bellman_target, price_rate
from madqn.models.model import Imagined
from madqn.nn.layers import gradient, huber, product


def dqn_loss(
    q: Tensor, action: Tensor, target: Tensor, weight: Tensor | float, threshold: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Each transition's share of the loss, and its TD error. `q` is [seeds, batch, actions]."""
    taken = action[..., None] == torch.arange(q.shape[2], device=q.device)
    error = q.where(taken, 0).sum(2) - target
    return weight * huber(error, threshold), error.detach()


def imagined_loss(q: Tensor, imagined: Imagined, threshold: Tensor | None) -> Tensor:
    """The shares of the loss of targets for all actions."""
    seeds, batch, actions = q.shape
    centring = torch.eye(actions, device=q.device) - 1 / actions
    error = q - imagined.target
    gaps = huber(product(error, centring.expand(seeds, -1, -1)), threshold)
    terms = huber(error, threshold) + imagined.gap_weight[..., None] * gaps
    return imagined.weight[..., None] * (1 / (batch * actions)) * terms


def td_target(
    state: NetworkState,
    setup: Setup,
    batch: Batch,
    context: Tensor,
    noise: Tensor,
    supported: Tensor | None,
) -> Tensor:
    """The reward, less any charges, plus the discounted value of the best next action."""
    coupling, there = state.coupling, batch.next_observation

    def target_q(observation: Tensor, context: Tensor) -> Tensor:
        return state.units.q(target_outputs(state, setup, observation, context, noise[:, 2:]))

    ranking = ahead = coupling.completed(target_q(there, context), there, context)
    if setup.double:
        online = state.units.q(online_outputs(state, setup, there, context, noise[:, 3:]))
        ranking = coupling.completed(online, there, context)
    if setup.masked:
        ranking = only_legal(ranking, there, state.experience)
    if supported is not None:
        ranking = ranking.where(supported[setup.seeds, batch.last_step], -torch.inf)
    best = ahead.gather(2, ranking.argmax(2, keepdim=True))[..., 0]
    charges = coupling.charges(batch.observation, batch.action, context, target_q)
    return bellman_target(batch.reward, charges, batch.discount, best).float()


def td_update(
    state: NetworkState,
    setup: Setup,
    draws: Draws,
    active: Tensor,
    stored: Tensor,
    supported: Tensor | None = None,
) -> None:
    """For the seeds whose turn it is, on their `stored` steps."""
    actor, td, coupling = state.experience.actor, setup.td, state.coupling
    due = active & (actor.step > td.learning_starts) & (actor.step % td.train_every == 0)
    if state.td_share is not None:
        due = due & (state.td_share > 0)
    batch = replay.sample(
        state.experience.replay,
        state.priorities,
        setup.seeds,
        stored,
        draws.replay,
        setup.discounts,
    )
    batch = _with_histories(state, setup, batch, stored)
    context = coupling.contexts(batch.observation, draws.context)
    target = td_target(state, setup, batch, context, draws.noise, supported)
    target = state.units.output(_anchored(state, setup, batch, context, target))

    def loss(
        weights: Weights, seen: Tensor, weight: Tensor | float, imagined: Imagined | None
    ) -> tuple[Tensor, Tensor]:
        q = outputs(state, setup.network, weights, seen, draws.noise[:, 1:])
        if imagined is None:
            return dqn_loss(q, batch.action, target, weight, td.huber)
        q, q_imagined = q.split([target.shape[1], imagined.weight.shape[1]], 1)
        terms, error = dqn_loss(q, batch.action, target, weight, td.huber)
        more = imagined_loss(q_imagined, imagined, td.huber)
        return torch.cat([terms, more.flatten(1)], 1), error

    seen, imagined = batch.observation, None
    if setup.imagines and state.imagined:
        at = setup.seeds, streams.below(draws.imagined, state.imagined.weight.shape[1])
        observation, targets, *weights = (column[at] for column in state.imagined)
        imagined = Imagined(observation, state.units.output(targets), *weights)
        seen = torch.cat([seen, observation[..., : seen.shape[2]]], 1)
    online = online_weights(state, setup, batch.observation, context)
    slopes, error = gradient(loss, online, seen, batch.weight, imagined)
    descend(state, setup, slopes, coupling.rows(batch.observation, context), due)

    actor.loss.add_((error * state.units.scale[:, None]).double().square().sum(1) * due)
    actor.updates.add_(due * error.shape[1])
    if state.priorities:
        state.priorities.update(
            setup.seeds, batch.step % state.experience.capacity, error, due[:, None]
        )
    coupling.move_prices(
        batch.observation,
        context,
        lambda *place: state.units.q(online_outputs(state, setup, *place)),
        lambda: _price_rate(actor.step, setup) * due,
    )


def _with_histories(state: NetworkState, setup: Setup, batch: Batch, stored: Tensor) -> Batch:
    if not setup.history:
        return batch
    later = stored_history(
        state.experience.replay, setup.seeds, batch.last_step, stored, setup.history, setup.actions
    )
    return batch._replace(
        observation=with_history(state, setup, batch.observation, batch.step, stored),
        next_observation=torch.cat([batch.next_observation, later], 2),
    )


def _anchored(
    state: NetworkState, setup: Setup, batch: Batch, context: Tensor, target: Tensor
) -> Tensor:
    """A transition that the last MBUpdate saw keeps that MBUpdate's target."""
    if state.fitted_q is None:
        return target
    fitted = state.fitted_q[setup.seeds, context, batch.observation, batch.action]
    return fitted.where((batch.step < state.fitted_at[:, None]) & ~fitted.isnan(), target)


def _price_rate(step: Tensor, setup: Setup) -> Tensor:
    turn, count = step % setup.rules.price_every < setup.td.train_every, step.clamp(min=1).double()
    return price_rate(count, count.log(), setup.rules.beta) * turn
