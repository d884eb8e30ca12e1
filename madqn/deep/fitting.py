"""MAQL Algorithm 2: fitting the network to an MBUpdate's targets."""

import math

import torch
from torch import Tensor

from madqn.core import streams
from madqn.core.trees import leaves
from madqn.deep.adam import adam, descend
from madqn.deep.network import Network, Units, backward, forward
from madqn.deep.state import NetworkState

_BATCH = 1_024
"""States in a minibatch, each with all of its actions."""
_MOST_UPDATES = 2_000
"""Many targets get fewer passes, but always one."""


def fit(
    state: NetworkState,
    states: Tensor,
    q: Tensor,
    targets: Tensor,
    mask: Tensor,
    epochs: int,
    lr: float,
) -> None:
    """Fit the online network, whose values at `states` are `q`, and copy it to the target."""
    fitted = mask.flatten(1).any(1)
    _rescale(state, q, targets, mask, fitted)
    goals = state.units.output(targets).where(mask, 0).float()
    assert state.online.embedding is not None and state.stamps is not None
    seeds = torch.arange(len(fitted), device=states.device)[:, None]

    # Each seed's own states come first, shuffled by its own stream.
    wanted, walk = mask.any(3).any(1), state.experience.walk
    luck = streams.draw(streams.moment(walk.key, -walk.step)[:, None], states)
    order = luck.where(wanted, streams.RANGE).argsort(dim=1, stable=True)
    counts = wanted.sum(1)
    batches = ((counts + _BATCH - 1) // _BATCH).clamp(min=1)
    updates = batches * (_MOST_UPDATES // batches).clamp(1, epochs) * fitted
    places = torch.arange(min(_BATCH, int(counts.max())), device=states.device)

    # A copy of just these rows, so that Adam's moments take memory only for them.
    network = Network(state.online.layers, state.online.embedding[seeds, states[order]])
    goals, mask = (part.transpose(1, 2)[seeds, order] for part in (goals, mask))
    network = network._replace(embedding=torch.nn.functional.pad(network.embedding, (0, 0, 0, 1)))
    optimiser = adam(network)
    for update in range(int(updates.max())):
        place = places * batches[:, None] + (update % batches)[:, None]
        real = place < counts[:, None]
        rows = (seeds, place.where(real, len(states)))
        place = place.clamp(max=len(states) - 1)
        weight = mask[seeds, place, 0] * real[..., None]
        values = forward(network, network.embedding[rows])
        gradient = Network(*backward(network, values, (values[-1] - goals[seeds, place, 0]) * weight))
        progress = update / updates.clamp(min=1)
        rate = lr * (1 + torch.cos(math.pi * progress)) / 2 * min(1, (update + 1) / 5)
        descend(network, optimiser, gradient, rows, rate, update < updates)
    state.online.embedding[seeds, states[order]] = network.embedding[:, :-1]

    for target, online in zip(leaves(state.target.layers), leaves(state.online.layers), strict=True):
        target[fitted] = online[fitted]
    state.stamps[fitted] = -(2**60)  # So many soft updates leave the online rows.


def _rescale(state: NetworkState, q: Tensor, targets: Tensor, mask: Tensor, fitted: Tensor) -> None:
    """Make the targets standard in the network's units, and give its values their mean."""
    count = mask.sum((1, 2, 3)).clamp(min=1)

    def mean(values: Tensor) -> Tensor:
        return values.double().where(mask, 0).sum((1, 2, 3)) / count

    centre = mean(targets)
    spread = mean((targets - centre.view(-1, 1, 1, 1)) ** 2).sqrt()
    spread = spread.maximum(1e-4 * centre.abs()).float()
    old = state.units
    new = Units(spread.where(fitted & (spread > 0), old.scale), centre.float().where(fitted, old.shift))
    head = state.online.layers[-1]
    head.bias.sub_((mean(old.output(q)) * fitted).view(-1, 1, 1))
    for part in head:
        part *= (old.scale / new.scale).clamp(max=1).view(-1, 1, 1)
    for kept, value in zip(old, new, strict=True):
        kept.copy_(value)
