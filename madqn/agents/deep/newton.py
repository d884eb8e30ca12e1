"""Meeting targets exactly, by Gauss-Newton steps on each state's own row of the embedding.

Adam leaves an error of a few percent of the values' spread, which is often more than the gap
between two actions. A row has more weights than there are actions, and no other state uses it, so
a few small linear solves remove that error without disturbing anything else.
"""

from collections.abc import Callable

import torch
from torch import Tensor

_CLOSE_ENOUGH = 3e-4
_DAMPING = 1e-4
_FEWEST_ACTIVE = 0.55


def polished(
    network: Callable[[Tensor], Tensor], rows: Tensor, goals: Tensor, mask: Tensor, steps: int
) -> tuple[Tensor, Tensor]:
    """Move `rows` [seeds, states, width] so that the outputs meet `goals` inside `mask`.

    Also returns each seed's remaining sum of squared errors.
    """
    # Each step switches a few of a row's units off, and none on. A row that runs low starts afresh.
    starved = (rows > 0).float().mean(2, keepdim=True) < _FEWEST_ACTIVE
    rows = rows.abs().where(starved & mask.any(2, keepdim=True) & (steps > 0), rows)
    sizes = ((network(rows) - goals) * mask).square().sum(2)
    strides, seeds = torch.ones_like(sizes), torch.arange(len(rows), device=rows.device)[:, None]
    for _ in range(steps):
        wanted = sizes > _CLOSE_ENOUGH**2
        if not wanted.any():
            break
        some = (seeds, wanted.argsort(dim=1, descending=True)[:, : wanted.sum(1).max()])
        old, goal, fitted, stride = rows[some], goals[some], mask[some], strides[some]
        outputs, jacobian = _linearised(network, old)
        jacobian *= fitted[..., None]
        new = old - stride[..., None] * _least_change(jacobian, (outputs - goal) * fitted)
        size = ((network(new) - goal) * fitted).square().sum(2)
        # A step that crosses ReLU kinks can make things worse. It is tried again, shorter.
        better = wanted[some] & (size < sizes[some])
        rows[some], sizes[some] = new.where(better[..., None], old), size.where(better, sizes[some])
        strides[some] = (stride * 2).clamp(max=1).where(better, stride * 0.3)
    return rows, sizes.sum(1)


def _linearised(network: Callable[[Tensor], Tensor], rows: Tensor) -> tuple[Tensor, Tensor]:
    """The outputs, and [seeds, states, actions, width]: how each moves with its row."""
    rows = rows.detach().requires_grad_()
    with torch.enable_grad():
        outputs = network(rows)
    slopes = [
        torch.autograd.grad(outputs, rows, action.expand_as(outputs), retain_graph=True)[0]
        for action in torch.eye(outputs.shape[2], device=rows.device)
    ]
    return outputs.detach(), torch.stack(slopes, 2)


def _least_change(jacobian: Tensor, error: Tensor) -> Tensor:
    gram = jacobian @ jacobian.mT
    diagonal = gram.diagonal(dim1=2, dim2=3)
    diagonal += _DAMPING * diagonal.mean(2, keepdim=True) + 1e-12
    return (torch.linalg.solve_ex(gram, error)[0][..., None, :] @ jacobian)[..., 0, :]
