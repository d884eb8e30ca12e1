"""Supervised learning for the networks of all seeds at once."""

from collections.abc import Callable

import torch
from torch import Tensor

from madqn.core.trees import Tree, leaves, map_leaves
from madqn.nn.adam import adam_step
from madqn.nn.layers import gradient

_WARM_UP = 10
_RIDGE = 0.1


def ridge(
    inputs: Tensor, goals: Tensor, counted: Tensor, leave_one_out: bool = False
) -> tuple[Tensor, Tensor]:
    """Linear weights [seeds, inputs + 1, outputs], with the bias last, from the items that are
    `counted`; and what they leave of all `goals`, if asked as though each had not been counted."""
    inputs = torch.nn.functional.pad(inputs.double(), (0, 1), value=1)
    used = inputs * counted[..., None]
    inverse = (used.mT @ used + _RIDGE * torch.eye(used.shape[2]).to(used)).inverse()
    weights = inverse @ (used.mT @ goals.double())
    left = goals - inputs @ weights
    if leave_one_out:
        left /= 1 - (used @ inverse * used).sum(2, keepdim=True)
    return weights.float(), left.float()


def regressed(
    weights: Tree,
    loss: Callable[..., Tensor],
    items: tuple[Tensor, ...],
    batches: Tensor,
    updates: Tensor,
    lr: float,
    weight_decay: Tensor | None = None,
) -> Tree:
    """A copy of `weights` after each seed's own number of `updates` by Adam.

    `batches` [seeds, updates, batch] picks from `items` [seeds, items, width], and `loss` takes
    the weights and such a batch of each. The rate warms up, and over the last half decays to 0.
    """
    result = map_leaves(torch.clone, weights)
    if (busy := updates > 0).any():
        own = map_leaves(
            lambda tensor: tensor[busy], (result, items, batches, updates, weight_decay)
        )
        trained = _descended(*own, loss, lr)
        for old, new in zip(leaves(result), leaves(trained), strict=True):
            old[busy] = new
    return result


def _descended(
    weights: Tree,
    items: tuple[Tensor, ...],
    batches: Tensor,
    updates: Tensor,
    weight_decay: Tensor | None,
    loss: Callable[..., Tensor],
    lr: float,
) -> Tree:
    # The weights are views of one tensor, so that a few operations update them all.
    flat = _joined(weights)
    parts = iter(flat.split([tensor[0].numel() for tensor in leaves(weights)], 2))
    weights = map_leaves(lambda old: next(parts).view_as(old), weights)
    mean, square, powers = (
        torch.zeros_like(flat),
        torch.zeros_like(flat),
        flat.new_ones(len(flat), 2),
    )
    numbers = torch.arange(batches.shape[1], device=updates.device)[:, None]
    rates = lr * ((numbers + 1) / _WARM_UP).minimum(2 * (1 - numbers / updates)).clamp(0, 1)
    tables = [part.flatten(0, 1) for part in items]
    rows = batches + items[0].shape[1] * torch.arange(len(batches)).to(batches).view(-1, 1, 1)

    def batch_loss(tracked: Tree, own: Tensor) -> tuple[Tensor, None]:
        return loss(tracked, *(torch.nn.functional.embedding(own, table) for table in tables)), None

    with torch.inference_mode():
        for own, rate in zip(rows.unbind(1), rates, strict=True):
            slopes, _ = gradient(batch_loss, weights, own)
            adam_step(powers, rate, rate > 0)(flat, mean, square, _joined(slopes))
            if weight_decay is not None:
                flat *= 1 - (weight_decay * rate).view(-1, 1, 1)
    return weights


def _joined(tree: object) -> Tensor:
    return torch.cat([tensor.flatten(1) for tensor in leaves(tree)], 1)[:, None]
