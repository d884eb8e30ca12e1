"""Layers with a leading axis of seeds, and their gradients by autograd.

A compiler may reorder a 32-bit sum, but not a matrix product. So every sum here is a product, and
on the CPU a step gives the same bits compiled as it does eagerly.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from madqn.core.trees import Tree, leaves, map_leaves, with_leaves

_ITEMS_AT_ONCE = 1_024
_NORM_EPSILON = 1e-5


class Layer(NamedTuple):
    weight: Tensor
    """[seeds, outputs, inputs]"""
    bias: Tensor
    """[seeds, 1, outputs]"""


Layers = tuple[Layer, ...]


def uniform(generators: Sequence[torch.Generator], rows: int, columns: int, bound: float) -> Tensor:
    values = torch.empty(len(generators), rows, columns, dtype=torch.float32)
    for own, generator in zip(values, generators, strict=True):
        own.uniform_(-bound, bound, generator=generator)
    return values


def initial_layers(generators: Sequence[torch.Generator], sizes: Sequence[int]) -> Layers:
    """`sizes` are those of the input, the hidden layers and the output."""
    return tuple(
        Layer(*(uniform(generators, *shape, width**-0.5) for shape in ((size, width), (1, size))))
        for width, size in pairwise(sizes)
    )


def mlp(
    layers: Layers,
    values: Tensor,
    layer_norm: bool = False,
    activation: Callable[[Tensor], Tensor] = torch.relu,
) -> Tensor:
    """From [seeds, batch, inputs] to [seeds, batch, outputs]."""
    for layer in layers[:-1]:
        values = activated(dense(layer, values), layer_norm, activation)
    return dense(layers[-1], values)


def activated(
    values: Tensor, layer_norm: bool, activation: Callable[[Tensor], Tensor] = torch.relu
) -> Tensor:
    if layer_norm:
        values = _LayerNorm.apply(values) if values.requires_grad else _normalised(values)[0]
    return activation(values)


def dense(layer: Layer, values: Tensor) -> Tensor:
    if values.requires_grad or layer.weight.requires_grad:
        return _Dense.apply(values, *layer)
    return layer.bias.baddbmm(values, layer.weight.mT)


def in_pieces(function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """For any number of inputs, a few at a time so that the hidden layers stay in the cache."""
    return torch.cat([function(some) for some in inputs.split(_ITEMS_AT_ONCE, 1)], 1)


def huber(error: Tensor, threshold: Any) -> Tensor:
    """Half the squared error, which grows only linearly beyond any `threshold`."""
    inside = error.detach() if threshold is None else error.detach().clamp(-threshold, threshold)
    return inside * (error - 0.5 * inside)  # Its gradient is `inside`, at the cost of one product.


def gradient(
    loss: Callable[..., tuple[Tensor, Any]], weights: Tree, *inputs: Any
) -> tuple[Tree, Any]:
    """Of the sum of the first result of `loss(weights, *inputs)`; and its second result.

    It may be called in inference mode, which makes everything around it faster.
    """
    with torch.inference_mode(False), torch.enable_grad():
        tracked = map_leaves(lambda tensor: _ordinary(tensor).detach().requires_grad_(), weights)
        terms, extra = loss(tracked, *map_leaves(_ordinary, inputs))
        slopes = torch.autograd.grad(
            terms, leaves(tracked), torch.ones_like(terms), materialize_grads=True
        )
    return with_leaves(weights, slopes), extra


def _ordinary(tensor: Tensor) -> Tensor:
    return tensor.clone() if tensor.is_inference() else tensor


def product(left: Tensor, right: Tensor) -> Tensor:
    if left.shape[1] == 1 or right.shape[2] == 1:  # The compiler would turn bmm into a sum.
        return left.new_zeros(1).baddbmm(left, right)
    return left.bmm(right)


class _Dense(torch.autograd.Function):
    """torch's own transposes the gradient of the weights, which halves the speed of Adam."""

    @staticmethod
    def forward(context: Any, values: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(values, weight)
        return bias.baddbmm(values, weight.mT)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        (values, weight), wanted = context.saved_tensors, context.needs_input_grad
        return (
            product(slope, weight) if wanted[0] else None,
            product(slope.mT, values) if wanted[1] else None,
            product(slope.new_ones(len(slope), 1, slope.shape[1]), slope) if wanted[2] else None,
        )


class _LayerNorm(torch.autograd.Function):
    """With no gain or bias of its own, since a dense layer follows."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        normal, scale, shares = _normalised(values)
        context.save_for_backward(normal, scale, shares)
        return normal

    @staticmethod
    def backward(context: Any, slope: Tensor) -> Tensor:
        normal, scale, shares = context.saved_tensors
        return (slope - product(slope, shares) - normal * product(slope * normal, shares)) * scale


def _normalised(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    shares = values.new_full((len(values), values.shape[2], 1), 1 / values.shape[2])
    centred = values - product(values, shares)
    scale = (product(centred * centred, shares) + _NORM_EPSILON).rsqrt()
    return centred * scale, scale, shares
