"""MAQL Algorithm 2: fitting the network to an MBUpdate's targets."""

import math

import torch
from torch import Tensor

from madqn.core import streams
from madqn.core.config import Config
from madqn.core.trees import leaves
from madqn.deep.adam import adam, descend
from madqn.deep.network import Network, backward, forward
from madqn.deep.newton import polished
from madqn.deep.state import NetworkState

_BATCH = 1_024
"""States in a minibatch, each with all of its actions."""
_MOST_UPDATES = 2_000
"""Many targets get fewer passes, but always one."""
_JACOBIAN_ENTRIES = 2**20
_GOOD_FIT = 0.03


def fit(
    state: NetworkState, config: Config, states: Tensor, q: Tensor, targets: Tensor, mask: Tensor
) -> None:
    """Fit the online network, whose values at `states` are `q`, and copy it to the target."""
    online, walk, fitted = state.online, state.experience.walk, mask.flatten(1).any(1)
    assert online.embedding is not None and state.stamps is not None
    _rescale(state, q, targets, mask, fitted)
    goals = state.units.output(targets).where(mask, 0).float()

    # Each seed's own states come first, shuffled by its own stream.
    wanted = mask.any(3).any(1)
    luck = streams.draw(streams.moment(walk.key, -walk.step)[:, None], states)
    order = luck.where(wanted, streams.RANGE).argsort(dim=1, stable=True)[:, : wanted.sum(1).max()]
    seeds = torch.arange(len(fitted), device=states.device)[:, None]
    goals, mask = (part.transpose(1, 2)[seeds, order, 0] for part in (goals, mask))
    rows = online.embedding[seeds, states[order]]

    rows, left = _polished(online, rows, goals, mask, config.fit_newton)
    # Adam is for networks too narrow for that. Elsewhere it does harm, by killing hidden units.
    short = (left > _GOOD_FIT**2 * mask.sum((1, 2))) | (config.fit_newton == 0)
    if config.fit_epochs and short.any():
        mask = mask & short.view(-1, 1, 1)
        rows = _descended(online, rows, goals, mask, config)
        rows, _ = _polished(online, rows, goals, mask, config.fit_newton)
    online.embedding[seeds, states[order]] = rows

    for behind, ahead in zip(leaves(state.target.layers), leaves(online.layers), strict=True):
        behind[fitted] = ahead[fitted]
    state.stamps[fitted] = -(2**60)  # After so many soft updates, only the online rows are left.


def _polished(
    online: Network, rows: Tensor, goals: Tensor, mask: Tensor, steps: int
) -> tuple[Tensor, Tensor]:
    length = max(_JACOBIAN_ENTRIES // (len(rows) * rows.shape[2] * goals.shape[2]), 1)
    batches = zip(*(part.split(length, 1) for part in (rows, goals, mask)), strict=True)
    moved, left = zip(*(polished(online, *batch, steps) for batch in batches), strict=True)
    return torch.cat(moved, 1), torch.stack(left).sum(0)


def _descended(
    online: Network, rows: Tensor, goals: Tensor, mask: Tensor, config: Config
) -> Tensor:
    """Adam on the layers, in place, and on `rows`, with a rate that warms up and decays to 0."""
    counts, spare = mask.any(2).sum(1), rows.shape[1]
    batches = ((counts + _BATCH - 1) // _BATCH).clamp(min=1)
    updates = batches * (_MOST_UPDATES // batches).clamp(1, config.fit_epochs) * (counts > 0)
    rows, goals, mask = (
        torch.nn.functional.pad(part, (0, 0, 0, 1)) for part in (rows, goals, mask)
    )
    seeds = torch.arange(len(rows), device=rows.device)[:, None]
    places = torch.arange(min(_BATCH, spare), device=rows.device)
    network = Network(online.layers, rows)
    optimiser = adam(network)
    for update in range(int(updates.max())):
        place = places * batches[:, None] + (update % batches)[:, None]
        batch = (seeds, place.where(place < counts[:, None], spare))
        values = forward(network, rows[batch])
        gradient = Network(*backward(network, values, (values[-1] - goals[batch]) * mask[batch]))
        decay = (1 + torch.cos(math.pi * update / updates.clamp(min=1))) / 2
        rate = config.fit_lr * min(1, (update + 1) / 5) * decay
        descend(network, optimiser, gradient, batch, rate, update < updates)
    return rows[:, :-1]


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
