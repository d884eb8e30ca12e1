"""A ReLU network for every seed, as batched matrices.

Nothing here depends on the order of a 32-bit sum that a compiler may rearrange, so on the CPU the
step gives the same bits compiled as it does eagerly.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

_ITEMS_AT_ONCE = 1_024


class Layer(NamedTuple):
    weight: Tensor
    """[seeds, outputs, inputs]"""
    bias: Tensor
    """[seeds, 1, outputs]"""


class Network(NamedTuple):
    layers: tuple[Layer, ...]
    embedding: Tensor | None
    """[seeds, rows, width]: the first layer where observations are finite. A row for each state,
    then one for each context, then one that takes the writes of padding."""
    encoder: Tensor | None = None
    """[seeds, 1, weights]: those that are trained of the user's encoder."""

    @property
    def dense(self) -> tuple[object, ...]:
        """The weights that every update touches."""
        return self.layers, self.encoder


class Units(NamedTuple):
    """Q is `shift + scale * output`, so the weights need not know how large rewards are."""

    scale: Tensor
    shift: Tensor

    def q(self, output: Tensor) -> Tensor:
        by_seed = (-1,) + (1,) * (output.dim() - 1)
        return self.shift.view(by_seed) + self.scale.view(by_seed) * output

    def output(self, q: Tensor) -> Tensor:
        by_seed = (-1,) + (1,) * (q.dim() - 1)
        return (q - self.shift.view(by_seed)) / self.scale.view(by_seed)


def initial(keys: Sequence[int], inputs: int, embed: bool, sizes: Sequence[int]) -> Network:
    """`sizes` are those of the hidden layers and of the output."""
    generators = [torch.Generator().manual_seed(key) for key in keys]

    def uniform(rows: int, columns: int, bound: float) -> Tensor:
        values = torch.empty(len(keys), rows, columns, dtype=torch.float32)
        for own, generator in zip(values, generators, strict=True):
            own.uniform_(-bound, bound, generator=generator)
        return values

    layers = [
        Layer(uniform(outputs, width, width**-0.5), uniform(1, outputs, width**-0.5))
        for width, outputs in pairwise(sizes if embed else [inputs, *sizes])
    ]
    return Network(tuple(layers), uniform(inputs + 1, sizes[0], 0.5) if embed else None)


def forward(network: Network, inputs: Tensor) -> list[Tensor]:
    """What goes into each layer, and last the output: [seeds, batch, width] each.

    `inputs` are features of the observations or, where the network has an embedding, rows of it.
    """
    values = [inputs if network.embedding is None else inputs.relu()]
    for layer in network.layers:
        output = layer.bias.baddbmm(values[-1], layer.weight.mT)
        values.append(output if layer is network.layers[-1] else output.relu())
    return values


def outputs(network: Network, inputs: Tensor) -> Tensor:
    """For any number of inputs, a few at a time so that the hidden layers stay in the cache."""
    return torch.cat([forward(network, some)[-1] for some in inputs.split(_ITEMS_AT_ONCE, 1)], 1)


def backward(
    network: Network, values: list[Tensor], slope: Tensor
) -> tuple[tuple[Layer, ...], Tensor | None]:
    """From a loss's gradient at the output to that of each layer, and of the inputs if they
    come from an embedding or an encoder.

    Written out, because autograd transposes the weights' gradients, which halves the speed.
    """
    gradients: list[Layer] = []
    for depth, layer in reversed(list(enumerate(network.layers))):
        bias = slope.sum(1, keepdim=True, dtype=torch.float64).float()
        gradients.insert(0, Layer(product(slope.mT, values[depth]), bias))
        if depth == 0 and network.embedding is None:
            into = None if network.encoder is None else product(slope, layer.weight)
            return tuple(gradients), into
        slope = torch.ops.aten.threshold_backward(product(slope, layer.weight), values[depth], 0)
    return tuple(gradients), slope


def product(left: Tensor, right: Tensor) -> Tensor:
    if left.shape[1] == 1 or right.shape[2] == 1:  # The compiler would turn bmm into a sum.
        return left.new_zeros(1).baddbmm(left, right)
    return left.bmm(right)
