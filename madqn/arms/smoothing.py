"""Sharing samples between nearby values of a continuous action."""

import numpy as np
import torch
from torch import Tensor

_WIDTH = 0.7
_RIDGE = 1e-3


def positions_of(levels: np.ndarray) -> np.ndarray:
    """[types, actions]: each level's place in its type's range, from 0 to 1."""
    low, span = levels.min(1, keepdims=True), np.ptp(levels, axis=1, keepdims=True)
    return (levels - low) / np.where(span > 0, span, 1)


def share_between_actions(means: Tensor, visits: Tensor, positions: Tensor) -> Tensor:
    """Local quadratic regression of `means` [seeds, types, states, actions, columns] on the action.

    `positions` [types, actions] run from 0 to 1. The window narrows with the samples of a state,
    not of an action, so the number of levels does not matter.
    """
    samples = visits.sum(-1)[..., None, None]
    distance = (positions[:, None, :] - positions[:, :, None])[:, None]
    scaled = distance / (_WIDTH * samples.clamp(min=1) ** (-1 / 7))
    # The floor keeps an action that is far from all samples tied to them.
    weights = (torch.exp(-scaled.square() / 2) + 1e-9) * visits[..., None, :]
    terms = [weights]
    for _ in range(4):
        terms.append(terms[-1] * scaled)
    sums = torch.stack([term.sum(-1) for term in terms], -1)
    normal = sums.unfold(-1, 3, 1).clone()
    # Damping the slope and the curvature makes a few samples give their plain mean.
    normal.diagonal(dim1=-2, dim2=-1)[..., 1:] += 1 + _RIDGE * sums[..., :1]
    moments = torch.stack([term @ means for term in terms[:3]], -2)
    fitted = torch.linalg.solve_ex(normal, moments)[0][..., 0, :]
    return fitted.where(samples > 0, means)
