"""The end of MAQL Algorithm 2: fitting the network to an MBUpdate's targets."""

from typing import NamedTuple

import torch
from torch import Tensor

from madqn.agents.deep.network import Weights
from madqn.agents.deep.newton import polished
from madqn.agents.deep.state import NetworkState, Setup, standardised
from madqn.agents.settings import FitSettings
from madqn.core import streams
from madqn.core.trees import replace_seeds
from madqn.nn.layers import huber
from madqn.nn.regression import regressed

_BATCH = 1_024
"""Items in a minibatch, each with all of its actions."""
_FULL_BATCHES = 4
"""More batches than this get fewer passes, for the same work, but always one."""
_JACOBIAN_ENTRIES = 2**20
_GOOD_FIT = 0.03


class _Items(NamedTuple):
    """[seeds, items, width]: states in contexts, and their outputs to be."""

    inputs: Tensor
    """Their rows of the embedding or, with none, what the network takes."""
    goals: Tensor
    mask: Tensor


def fit_states(
    state: NetworkState,
    setup: Setup,
    settings: FitSettings,
    states: Tensor,
    q: Tensor,
    targets: Tensor,
    mask: Tensor,
) -> None:
    """Fit the online network, whose values at `states` are `q`."""
    if settings.rescale:
        _rescale(state, q, targets, mask)
    items = _items(state, setup, states, state.units.output(targets).where(mask, 0).float(), mask)
    # Rows that contexts share cannot be solved for one at a time.
    own_rows = state.online.embedding is not None and items.inputs.shape[2] == 1
    steps = settings.fit_newton * own_rows
    short = _polish(state.online, setup, items, steps) if steps else mask.flatten(1).any(1)
    # Where those steps suffice, Adam only does harm: it kills hidden units.
    if settings.fit_epochs and short.any():
        items = items._replace(mask=items.mask & short.view(-1, 1, 1))
        _descend(state, setup, items, settings)
        if steps:
            _polish(state.online, setup, items, steps)


def _items(
    state: NetworkState, setup: Setup, states: Tensor, goals: Tensor, mask: Tensor
) -> _Items:
    """Each seed's own come first, shuffled by its own stream."""
    actor, (seeds, contexts, count, _) = state.experience.actor, goals.shape
    numbers = states if states.dim() == 1 else torch.arange(count, device=states.device)
    lanes = (numbers * contexts + torch.arange(contexts, device=states.device)[:, None]).flatten()
    luck = streams.draw(streams.moment(actor.key, -actor.step)[:, None], lanes)
    wanted = mask.flatten(1, 2).any(2)
    order = luck.where(wanted, streams.RANGE).argsort(dim=1, stable=True)[:, : wanted.sum(1).max()]
    if states.dim() == 1:
        rows = state.coupling.rows(states[order % count], order // count)
        inputs = rows.view(seeds, -1, order.shape[1]).mT
    else:
        inputs = standardised(state, states)[setup.seeds, order]
    return _Items(inputs, *(part.flatten(1, 2)[setup.seeds, order] for part in (goals, mask)))


def _polish(online: Weights, setup: Setup, items: _Items, steps: int) -> Tensor:
    """Returns which seeds are still far from their goals."""
    assert online.embedding is not None
    seeds, _, actions = items.goals.shape
    length = max(_JACOBIAN_ENTRIES // (seeds * actions * online.embedding.shape[2]), 1)
    left = items.goals.new_zeros(seeds)
    for inputs, goals, mask in zip(*(part.split(length, 1) for part in items), strict=True):
        rows = (setup.seeds, inputs[..., 0])
        online.embedding[rows], squares = polished(
            lambda rows: setup.network(online, rows), online.embedding[rows], goals, mask, steps
        )
        left += squares
    return left > _GOOD_FIT**2 * items.mask.sum((1, 2))


def _descend(state: NetworkState, setup: Setup, items: _Items, settings: FitSettings) -> None:
    """Adam, in passes over minibatches."""
    online, counts = state.online, items.mask.any(2).sum(1)
    batches = ((counts + _BATCH - 1) // _BATCH).clamp(min=1).view(-1, 1, 1)
    passes = (_FULL_BATCHES * settings.fit_epochs // batches).clamp(1, settings.fit_epochs)
    updates = (batches * passes).flatten() * (counts > 0)
    numbers = torch.arange(int(updates.max()), device=counts.device)[:, None]
    places = (
        torch.arange(min(_BATCH, int(counts.max())), device=counts.device) * batches
        + numbers % batches
    )
    # A place beyond a seed's own items gets one more item, which is masked.
    places = places.where(places < counts.view(-1, 1, 1), items.mask.shape[1])
    inputs, goals, mask = (torch.cat([part, torch.zeros_like(part[:, :1])], 1) for part in items)
    start, used = online, None
    if online.embedding is not None:  # Only the rows in use take part.
        used, inputs = inputs.unique(return_inverse=True)
        start = online._replace(embedding=online.embedding[:, used])

    def loss(weights: Weights, inputs: Tensor, goals: Tensor, mask: Tensor) -> Tensor:
        if weights.embedding is not None:
            index = inputs.mT.flatten(1)[..., None].expand(-1, -1, weights.embedding.shape[2])
            inputs = state.coupling.combined(weights.embedding.gather(1, index))
        return huber(setup.network(weights, inputs) - goals, None) * mask

    fitted = regressed(start, loss, (inputs, goals, mask), places, updates, settings.fit_lr)
    replace_seeds(online.dense, fitted.dense, counts > 0)
    if online.embedding is not None and fitted.embedding is not None:
        online.embedding[:, used] = fitted.embedding


def _rescale(state: NetworkState, q: Tensor, targets: Tensor, mask: Tensor) -> None:
    """Choose units in which the targets lie within 1 of 0, and bring the outputs near them."""
    count = mask.sum((1, 2, 3))

    def moments(values: Tensor) -> tuple[Tensor, Tensor]:
        mean = values.where(mask, 0).sum((1, 2, 3)) / count.clamp(min=1)
        deviations = (values - mean.view(-1, 1, 1, 1)).where(mask, 0)
        return mean.float(), deviations.abs().amax((1, 2, 3)).float()

    units = state.units
    offset, width = moments(units.output(q))
    for last in state.online.layers[-1:]:
        last.bias.sub_(offset.view(-1, 1, 1))
        for part in last:
            part /= (width / 8).clamp(min=1).view(-1, 1, 1)
    centre, spread = moments(targets)
    spread = spread.maximum(1e-4 * centre.abs())
    units.scale.copy_(spread.where(spread > 0, units.scale))
    units.shift.copy_(centre.where(count > 0, units.shift))
