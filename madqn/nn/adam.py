"""Adam with a clock for each seed."""

from collections.abc import Callable

import torch
from torch import Tensor

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8


def adam_step(powers: Tensor, lr: Tensor | float, moving: Tensor) -> Callable[..., None]:
    """Move the clock on, and return this update as a function of each tensor of weights.

    `powers` [seeds, 2] holds beta1 and beta2 to the power of the number of updates. Seeds that are
    not `moving` keep their weights, moments and clock.
    """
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
