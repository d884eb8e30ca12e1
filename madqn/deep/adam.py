"""Adam with a clock for each seed, which touches only the embedding rows that a batch used."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from madqn.core.trees import leaves, map_leaves
from madqn.deep.network import Network

Rows = tuple[Tensor, Tensor]
"""An index into an embedding: seeds and row numbers."""

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8


class Adam(NamedTuple):
    mean: Network
    square: Network
    powers: Tensor
    """[seeds, 2]: beta1 and beta2 to the power of the number of updates."""


def adam(network: Network) -> Adam:
    mean, square = (map_leaves(torch.zeros_like, network) for _ in range(2))
    bias = network.layers[0].bias
    return Adam(mean, square, bias.new_ones(len(bias), 2))


def descend(
    network: Network, optimiser: Adam, gradient: Network, rows: Rows, lr: Tensor, moving: Tensor
) -> None:
    """One update in place. Seeds that are not `moving` keep their weights, moments and clock.

    The gradient's embedding has only `rows`. A row that repeats has its whole gradient each time.
    """
    update, kept = (
        updater(optimiser.powers, lr, moving),
        (network, optimiser.mean, optimiser.square),
    )
    for tensors in zip(*(leaves(part.dense) for part in (*kept, gradient)), strict=True):
        update(*tensors)
    if gradient.embedding is not None:
        tables = [part.embedding for part in kept if part.embedding is not None]
        weights, mean, square = used = [table[rows] for table in tables]
        update(weights, mean, square, gradient.embedding)
        for table, values in zip(tables, used, strict=True):
            table[rows] = values


def updater(powers: Tensor, lr: Tensor | float, moving: Tensor) -> Callable[..., None]:
    """Move the clock on, and return this update as a function of each tensor of weights."""
    moving = moving.to(torch.float32)
    pull1, pull2 = (moving * (1 - beta) for beta in (_BETA1, _BETA2))
    powers.mul_(1 - torch.stack([pull1, pull2], 1))
    left1, left2 = (1 - powers).clamp(min=1e-6).unbind(1)
    size = moving * lr / (left1 * left2.rsqrt())
    pull1, pull2, size = (per_seed.view(-1, 1, 1) for per_seed in (pull1, pull2, size))

    def update(weights: Tensor, mean: Tensor, square: Tensor, slope: Tensor) -> None:
        mean += (slope - mean).mul_(pull1)
        square += (slope * slope).sub_(square).mul_(pull2)
        weights -= (square + _EPSILON**2).rsqrt_().mul_(mean).mul_(size)

    return update
