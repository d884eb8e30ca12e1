"""Which actions stored data say enough about to be chosen."""

import torch
from torch import Tensor

from madqn.models.vectors.neighbours import nearest

_ENOUGH = 10
_LEAST_SHARE = 0.1
_NEIGHBOURS = 50
_MOST_AXES = 12


def is_supported(tries: Tensor) -> Tensor:
    """[..., actions]: those tried ten times, or a tenth as often as the most tried one."""
    return (tries >= _ENOUGH) | (tries >= _LEAST_SHARE * tries.amax(-1, keepdim=True))


def supported_near(states: Tensor, taken: Tensor, queries: Tensor, actions: int) -> Tensor:
    """[seeds, queries, actions], by what was `taken` in the nearest standardised `states`."""
    axes = torch.linalg.eigh((states.mT @ states).double())[1][..., -_MOST_AXES:].float()
    counts = taken.new_full((len(taken),), taken.shape[1])
    _, near = nearest(states @ axes, counts, queries @ axes, min(_NEIGHBOURS, taken.shape[1]))
    near = taken.gather(1, near.flatten(1)).view_as(near)
    return is_supported(
        near.new_zeros(*near.shape[:2], actions).scatter_add_(2, near, near * 0 + 1)
    )
