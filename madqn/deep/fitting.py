"""MAQL Algorithm 2: fitting the network to an MBUpdate's targets."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from madqn.core import streams
from madqn.core.config import Config
from madqn.deep import queries
from madqn.deep.adam import adam, descend
from madqn.deep.network import Network, backward, forward
from madqn.deep.newton import polished
from madqn.deep.state import NetworkState, Setup
from madqn.deep.target import copy_online

_BATCH = 1_024
"""Items in a minibatch, each with all of its actions."""
_FULL_BATCHES = 4
"""More batches than this get fewer passes, for the same work, but always one."""
_JACOBIAN_ENTRIES = 2**20
_GOOD_FIT = 0.03


class _Items(NamedTuple):
    """[seeds, items] and [seeds, items, actions]: states in contexts, and their outputs to be."""

    state: Tensor
    context: Tensor
    goals: Tensor
    mask: Tensor


def fit(
    state: NetworkState,
    setup: Setup,
    config: Config,
    states: Tensor,
    q: Tensor,
    targets: Tensor,
    mask: Tensor,
) -> None:
    """Fit the online network, whose values at `states` are `q`, and copy it to the target."""
    walk, fitted = state.experience.walk, mask.flatten(1).any(1)
    if config.rescale:
        _rescale(state, q, targets, mask, fitted)
    goals, mask = (
        state.units.output(targets).where(mask, 0).float().flatten(1, 2),
        mask.flatten(1, 2),
    )

    # Each seed's own items come first, shuffled by its own stream.
    contexts = torch.arange(q.shape[1], device=states.device)
    lanes = (states * len(contexts) + contexts[:, None]).flatten()
    luck = streams.draw(streams.moment(walk.key, -walk.step)[:, None], lanes)
    wanted = mask.any(2)
    order = luck.where(wanted, streams.RANGE).argsort(dim=1, stable=True)[:, : wanted.sum(1).max()]
    mine = (setup.seeds, order)
    items = _Items(states[order % len(states)], order // len(states), goals[mine], mask[mine])

    # Rows that contexts share cannot be solved for one at a time.
    steps = 0 if setup.coupled else config.fit_newton
    short = _polish(state.online, setup, items, steps) if steps else fitted
    # Where those steps suffice, Adam only does harm: it kills hidden units.
    if config.fit_epochs and short.any():
        items = items._replace(mask=items.mask & short.view(-1, 1, 1))
        _descend(state.online, setup, items, config)
        if steps:
            _polish(state.online, setup, items, steps)
    copy_online(state, fitted)


def _polish(online: Network, setup: Setup, items: _Items, steps: int) -> Tensor:
    """Returns which seeds are still far from their goals."""
    assert online.embedding is not None
    seeds, _, actions = items.goals.shape
    length = max(_JACOBIAN_ENTRIES // (seeds * actions * online.embedding.shape[2]), 1)
    left = items.goals.new_zeros(seeds)
    for state, _, goals, mask in zip(*(part.split(length, 1) for part in items), strict=True):
        rows = (setup.seeds, state)
        online.embedding[rows], squares = polished(
            online, online.embedding[rows], goals, mask, steps
        )
        left += squares
    return left > _GOOD_FIT**2 * items.mask.sum((1, 2))


def _descend(online: Network, setup: Setup, items: _Items, config: Config) -> None:
    """Adam over minibatches, at a rate that warms up and then decays to 0."""
    assert online.embedding is not None
    coupled, counts = setup.coupled, items.mask.any(2).sum(1)
    batches = ((counts + _BATCH - 1) // _BATCH).clamp(min=1)
    passes = (_FULL_BATCHES * config.fit_epochs // batches).clamp(1, config.fit_epochs)
    updates = batches * passes * (counts > 0)
    places = torch.arange(min(_BATCH, int(counts.max())), device=counts.device)
    optimiser, spare = adam(online), online.embedding.shape[1] - 1
    for update in range(int(updates.max())):
        if update == 0 or batches.max() > 1:
            place = places * batches[:, None] + (update % batches)[:, None]
            real = (place < counts[:, None])[..., None]
            batch = _Items(*(part[setup.seeds, place * real[..., 0]] for part in items))
            numbers = queries.row_numbers(coupled, batch.state, batch.context)
            numbers = numbers.where(queries.unsummed(coupled, real)[..., 0], spare)
            index = numbers[..., None].expand(-1, -1, online.embedding.shape[2])
        values = forward(online, queries.summed(coupled, online.embedding.gather(1, index)))
        error = (queries.by_action(coupled, values[-1]) - batch.goals) * (batch.mask & real)
        layers, slopes = backward(online, values, queries.by_output(coupled, error))
        rows: Any = (setup.seeds, numbers)
        if coupled and slopes is not None:  # Few rows, each used many times: update them all.
            uses = queries.unsummed(coupled, slopes)
            rows, slopes = ..., torch.zeros_like(online.embedding).scatter_add_(1, index, uses)
        decay = (1 + torch.cos(math.pi * update / updates.clamp(min=1))) / 2
        rate = config.fit_lr * min(1, (update + 1) / 5) * decay
        descend(online, optimiser, Network(layers, slopes), rows, rate, update < updates)


def _rescale(state: NetworkState, q: Tensor, targets: Tensor, mask: Tensor, fitted: Tensor) -> None:
    """Choose units in which the targets lie within 1 of 0, and bring the outputs near them."""
    count = mask.sum((1, 2, 3)).clamp(min=1)

    def moments(values: Tensor) -> tuple[Tensor, Tensor]:
        mean = values.where(mask, 0).sum((1, 2, 3)) / count
        deviations = (values - mean.view(-1, 1, 1, 1)).where(mask, 0)
        return mean.float(), deviations.abs().amax((1, 2, 3)).float()

    units, head = state.units, state.online.layers[-1]
    offset, width = moments(units.output(q))
    head.bias.sub_(offset.view(-1, 1, 1))
    for part in head:
        part /= (width / 8).clamp(min=1).view(-1, 1, 1)
    centre, spread = moments(targets)
    spread = spread.maximum(1e-4 * centre.abs())
    units.scale.copy_(spread.where(spread > 0, units.scale))
    units.shift.copy_(centre.where(fitted, units.shift))
