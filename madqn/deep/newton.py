"""Meeting targets exactly, by Gauss-Newton steps on each state's own row of the embedding.

Adam leaves an error of a few percent of the values' spread, which is often more than the gap
between two actions. A row has more weights than there are actions, and no other state uses it, so
a few small linear solves remove that error without disturbing anything else.
"""

import torch
from torch import Tensor

from madqn.deep.network import Network, forward

_CLOSE_ENOUGH = 3e-4
_DAMPING = 1e-4
_FEWEST_ACTIVE = 0.55


def polished(
    network: Network, rows: Tensor, goals: Tensor, mask: Tensor, steps: int
) -> tuple[Tensor, Tensor]:
    """Move `rows` [seeds, states, width] so that the outputs meet `goals` inside `mask`.

    Also returns each seed's remaining sum of squared errors.
    """
    # Each step switches a few of a row's units off, and none on. A row that runs low starts afresh.
    starved = (rows > 0).float().mean(2, keepdim=True) < _FEWEST_ACTIVE
    rows = rows.abs().where(starved & mask.any(2, keepdim=True) & (steps > 0), rows)
    sizes = ((forward(network, rows)[-1] - goals) * mask).square().sum(2)
    strides, seeds = torch.ones_like(sizes), torch.arange(len(rows), device=rows.device)[:, None]
    for _ in range(steps):
        wanted = sizes > _CLOSE_ENOUGH**2
        if not wanted.any():
            break
        some = (seeds, wanted.argsort(dim=1, descending=True)[:, : wanted.sum(1).max()])
        old, goal, fitted, stride = rows[some], goals[some], mask[some], strides[some]
        values = forward(network, old)
        jacobian = _jacobian(network, values).mul_(fitted[..., None])
        new = old - stride[..., None] * _least_change(jacobian, (values[-1] - goal) * fitted)
        size = ((forward(network, new)[-1] - goal) * fitted).square().sum(2)
        # A step that crosses ReLU kinks can make things worse. It is tried again, shorter.
        better = wanted[some] & (size < sizes[some])
        rows[some], sizes[some] = new.where(better[..., None], old), size.where(better, sizes[some])
        strides[some] = (stride * 2).clamp(max=1).where(better, stride * 0.3)
    return rows, sizes.sum(1)


def _jacobian(network: Network, values: list[Tensor]) -> Tensor:
    """[seeds, states, actions, width]: how each output moves with its row."""
    jacobian = network.layers[-1].weight[:, None] * values[-2].sign()[:, :, None]
    for layer, inputs in zip(network.layers[-2::-1], values[-3::-1], strict=False):
        jacobian = jacobian.flatten(1, 2).bmm(layer.weight).unflatten(1, jacobian.shape[1:3])
        jacobian *= inputs.sign()[:, :, None]
    return jacobian


def _least_change(jacobian: Tensor, error: Tensor) -> Tensor:
    gram = jacobian @ jacobian.mT
    diagonal = gram.diagonal(dim1=2, dim2=3)
    diagonal += _DAMPING * diagonal.mean(2, keepdim=True) + 1e-12
    return (torch.linalg.solve_ex(gram, error)[0][..., None, :] @ jacobian)[..., 0, :]
