"""The Q that counts give to trails of observations, as it is at one moment."""

import torch
from torch import Tensor, nn

from madqn.models.repeats import fingerprints, multipliers


class Recalled(nn.Module):
    """Trails are [batch, 1 + memory] of fingerprints, padded with 0."""

    keys: Tensor
    q: Tensor

    def __init__(self, contexts: Tensor, q: Tensor, dtype: torch.dtype) -> None:
        """`q` has a row for each of the `contexts`. `dtype` is that of stored observations."""
        super().__init__()
        self.length, self.dtype = contexts.shape[1], dtype
        keys, order = self._keys(contexts)[:, -1].sort()
        self.register_buffer("keys", keys)
        self.register_buffer("q", q[order])

    def forward(self, trails: Tensor, otherwise: Tensor) -> Tensor:
        """[batch, actions]: that of each trail's longest known context, or `otherwise`."""
        keys = self._keys(trails)
        rows = torch.searchsorted(self.keys, keys).clamp(max=len(self.keys) - 1)
        known = self.keys[rows] == keys
        longest = (known * torch.arange(self.length, device=keys.device)).argmax(1, keepdim=True)
        return self.q[rows.gather(1, longest)[:, 0]].where(known[:, :1], otherwise)

    def advanced(self, trails: Tensor | None, observations: Tensor) -> Tensor:
        """As `memory.advanced`, for a batch of flat observations. With no trails, they start."""
        latest = fingerprints(observations.to(self.dtype))[:, None]
        if trails is None:
            return nn.functional.pad(latest, (0, self.length - 1))
        is_latest = (trails == latest).long()
        older = is_latest.cumsum(1) > is_latest
        return trails.where(older, torch.cat([latest, trails[:, :-1]], 1))

    def _keys(self, trails: Tensor) -> Tensor:
        """One for each start of each trail."""
        return (trails * multipliers(self.length).to(trails.device)).cumsum(1)
