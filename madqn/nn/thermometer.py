"""What a network reads of a numbered state that has parts."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

_MOST_LEVELS = 32


class Thermometer(NamedTuple):
    """[features] each. A part gives its value, and whether that is above each of some levels.

    Unlike one-hot features, near values then look alike; and any two can still be told apart.
    """

    stride: Tensor
    size: Tensor
    level: Tensor
    slope: Tensor

    @classmethod
    def of(cls, sizes: Sequence[int]) -> Self:
        rows = []
        for place, size in enumerate(sizes):
            stride, gap = math.prod(sizes[place + 1 :]), math.ceil(size / _MOST_LEVELS)
            rows += [(stride, size, level, 1 / gap) for level in range(0, size - 1, gap)]
            rows += [(stride, size, 0, 1 / (size - 1))] if size > 2 else []
        return cls(*map(torch.tensor, zip(*rows, strict=True)))

    def features(self, states: Tensor) -> Tensor:
        """[..., features], each from -1 to 1."""
        above = states[..., None] // self.stride % self.size - self.level
        return (2 * above * self.slope).clamp(0, 2) - 1
