"""Means and variances, for bringing vectors to a common scale."""

from typing import NamedTuple, Self

from torch import Tensor

FARTHEST = 10.0
"""Standard deviations. A coordinate that has hardly varied must not swamp the rest."""


class Moments(NamedTuple):
    """[seeds, 1, width]"""

    mean: Tensor
    variance: Tensor

    @classmethod
    def of(cls, values: Tensor, counted: Tensor) -> Self:
        """Of `values` [seeds, items, width] where `counted` [seeds, items] is set."""
        mean = masked_mean(values, counted)
        return cls(mean, masked_mean((values - mean).square(), counted))

    def standardised(self, values: Tensor) -> Tensor:
        scaled = (values - self.mean).float() * (self.variance.float() + 1e-30).rsqrt()
        return scaled.clamp(-FARTHEST, FARTHEST)

    def restored(self, standardised: Tensor) -> Tensor:
        return self.mean + standardised * self.variance.sqrt()

    def absorb(self, values: Tensor, rate: Tensor) -> None:
        """Welford's update, in place. At the rate 1/n these stay the moments of n values."""
        gap = values - self.mean
        self.mean.add_(rate * gap)
        self.variance.add_(rate * ((1 - rate) * gap * gap - self.variance))


def masked_mean(values: Tensor, counted: Tensor) -> Tensor:
    """[seeds, 1, width]. The sum has 64 bits, so that the mean of equal values is that value."""
    total = values.where(counted[..., None], 0).double().sum(1, keepdim=True)
    return (total / counted.sum(1).clamp(min=1).view(-1, 1, 1)).to(values.dtype)
