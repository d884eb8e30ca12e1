"""Supervised learning for the networks of all seeds at once."""

from collections.abc import Callable

import torch
from torch import Tensor

from madqn.core.trees import leaves, map_leaves
from madqn.deep.adam import updater
from madqn.deep.network import Network, backward, forward

_WARM_UP = 10


def regressed(
    network: Network,
    items: tuple[Tensor, ...],
    batches: Tensor,
    slope: Callable[..., Tensor],
    updates: Tensor,
    lr: float,
) -> Network:
    """A copy of the layers after each seed's own number of `updates` by Adam.

    `items` [seeds, items, width] are the inputs and then whatever `slope`, the gradient of the
    loss, takes after the outputs. `batches` [seeds, updates, batch] picks from them. The rate
    warms up, and over the last half decays to 0.
    """
    result = map_leaves(torch.clone, Network(network.layers, None))
    if (busy := updates > 0).any():
        own = map_leaves(lambda tensor: tensor[busy], (result, items, batches, updates))
        for old, new in zip(leaves(result), leaves(_descended(*own, slope, lr)), strict=True):
            old[busy] = new
    return result


def _descended(
    network: Network,
    items: tuple[Tensor, ...],
    batches: Tensor,
    updates: Tensor,
    slope: Callable[..., Tensor],
    lr: float,
) -> Network:
    fitted, weights = _in_one_tensor(network)
    mean, square = torch.zeros_like(weights), torch.zeros_like(weights)
    powers = weights.new_ones(len(weights), 2)
    numbers = torch.arange(batches.shape[1], device=updates.device)[:, None]
    warmth, left = (numbers + 1) / _WARM_UP, 2 * (1 - numbers / updates)
    rates = lr * warmth.minimum(left).clamp(0, 1)
    table, widths = torch.cat(items, 2).float().flatten(0, 1), [part.shape[2] for part in items]
    rows = batches + items[0].shape[1] * torch.arange(len(batches)).to(batches).view(-1, 1, 1)
    with torch.inference_mode():
        for batch, rate in zip(rows.unbind(1), rates, strict=True):
            inputs, *rest = torch.nn.functional.embedding(batch, table).split(widths, 2)
            values = forward(fitted, inputs)
            gradient, _ = backward(fitted, values, slope(values[-1], *rest))
            updater(powers, rate, rate > 0)(weights, mean, square, _joined(gradient))
    return fitted


def _in_one_tensor(network: Network) -> tuple[Network, Tensor]:
    """A copy whose layers are views of one tensor, so that a few operations update them all."""
    weights = _joined(network.layers)
    parts = iter(weights.split([tensor[0].numel() for tensor in leaves(network.layers)], 2))
    return Network(map_leaves(lambda old: next(parts).view_as(old), network.layers), None), weights


def _joined(layers: object) -> Tensor:
    return torch.cat([tensor.flatten(1) for tensor in leaves(layers)], 1)[:, None]
