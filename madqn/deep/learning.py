"""The second half of a step: a TD update from replay, and the soft update of the target."""

import torch
from torch import Tensor

from madqn.core import streams
from madqn.core.experience import Replay
from madqn.core.formulas import bellman_target
from madqn.core.trees import leaves, map_leaves
from madqn.deep.acting import only_legal
from madqn.deep.adam import Rows, descend
from madqn.deep.network import Network, backward, forward, product
from madqn.deep.state import Draws, NetworkState, Setup


def td_update(state: NetworkState, setup: Setup, draws: Draws, active: Tensor) -> None:
    """MAQL Algorithm 3's gradient step, for the seeds whose turn it is."""
    walk, replay, tuning = state.experience.walk, state.experience.replay, setup.tuning
    due = active & (walk.step > tuning.learning_starts) & (walk.step % tuning.train_every == 0)
    capacity = replay.reward.shape[1] - 1
    steps = walk.step[:, None]
    age = streams.below(draws.replay, steps.clamp(max=capacity))
    taken_at = (steps - 1 - age).clamp(min=0)
    batch = Replay(*(column[setup.seeds, taken_at % capacity, 0] for column in replay))

    target = _td_target(state, setup, batch)
    if state.anchors is not None:
        anchor = state.anchors[setup.seeds, 0, batch.observation, batch.action]
        planned = (taken_at < state.anchored_steps[:, None]) & ~anchor.isnan()
        target = anchor.where(planned, target)

    online, rows = state.online, (setup.seeds, batch.observation)
    values = forward(
        online, batch.observation if online.embedding is None else online.embedding[rows]
    )
    chosen = batch.action[..., None]
    error = values[-1].gather(2, chosen)[..., 0] - state.units.output(target)
    pull = error if tuning.huber is None else error.clamp(-tuning.huber, tuning.huber)
    is_chosen = chosen == torch.arange(values[-1].shape[2], device=chosen.device)
    layers, by_use = backward(online, values, (pull * (1 / pull.shape[1]))[..., None] * is_chosen)

    gradient = Network(layers, None)
    if by_use is not None:
        same = rows[1][:, :, None] == rows[1][:, None]
        gradient = Network(layers, product(same.float(), by_use))
        _catch_up(state, setup, rows, due)
    if tuning.max_grad_norm is not None:
        gradient = _clipped(gradient, Network(layers, by_use), tuning.max_grad_norm)
    descend(online, state.adam, gradient, rows, tuning.lr, due)

    walk.loss.add_((error * state.units.scale[:, None]).double().square().sum(1) * due)
    walk.updates.add_(due * error.shape[1])


def soft_update(state: NetworkState, setup: Setup, active: Tensor) -> None:
    due = active & (state.experience.walk.step % setup.tuning.target_every == 0)
    share = (setup.tuning.tau * due)[:, None, None]
    for target, online in zip(
        leaves(state.target.layers), leaves(state.online.layers), strict=True
    ):
        target += share * (online - target)


def _td_target(state: NetworkState, setup: Setup, batch: Replay) -> Tensor:
    observation, embedding = batch.next_observation, state.online.embedding
    rows, embedded = (setup.seeds, observation), embedding is not None
    inputs = _target_rows(state, setup, rows) if embedded else observation
    ahead = forward(state.target, inputs)[-1]
    if setup.double:
        inputs = observation if embedding is None else embedding[rows]
        ranking = only_legal(forward(state.online, inputs)[-1], observation, state, setup)
        best = ahead.gather(2, ranking.argmax(2, keepdim=True))[..., 0]
    else:
        best = only_legal(ahead, observation, state, setup).amax(2)
    discount = setup.rules.gamma * ~batch.terminated
    return bellman_target(batch.reward, 0.0, discount, state.units.q(best)).to(torch.float32)


def _soft_updates(state: NetworkState, setup: Setup) -> Tensor:
    """[seeds, 1]: how many came before this step's."""
    return (state.experience.walk.step[:, None] - 1).clamp(min=0) // setup.tuning.target_every


def _target_rows(state: NetworkState, setup: Setup, rows: Rows) -> Tensor:
    """Rows of the target's embedding, brought up to date.

    An online row is constant between the batches that use it, so the soft updates that its target
    row missed have a closed form. That keeps the cost of a step free of the number of states.
    """
    online, target = state.online.embedding, state.target.embedding
    assert online is not None and target is not None and state.stamps is not None
    missed = (_soft_updates(state, setup) - state.stamps[rows]).clamp(min=0)
    left = (1 - setup.tuning.tau.double()).pow(missed).to(torch.float32)
    return online[rows] + left[..., None] * (target[rows] - online[rows])


def _catch_up(state: NetworkState, setup: Setup, rows: Rows, due: Tensor) -> None:
    """Store the target's rows before their online rows change."""
    assert state.target.embedding is not None and state.stamps is not None
    current = _target_rows(state, setup, rows)
    written = (setup.seeds, rows[1].where(due[:, None], state.stamps.shape[1] - 1))
    state.target.embedding[written] = current.masked_fill(~due[:, None, None], 0)
    state.stamps[written] = _soft_updates(state, setup) * due[:, None]


def _clipped(gradient: Network, by_use: Network, limit: Tensor) -> Network:
    """Multiplying by `by_use`, where repeats are not yet summed, counts each embedding row once."""
    pairs = zip(leaves(gradient), leaves(by_use), strict=True)
    square = torch.stack([(a * b).sum((1, 2), dtype=torch.float64) for a, b in pairs]).sum(0)
    factor = (limit * square.float().clamp(min=1e-30).rsqrt()).clamp(max=1).view(-1, 1, 1)
    return map_leaves(factor.mul, gradient)
