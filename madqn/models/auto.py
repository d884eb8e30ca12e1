"""The model of parts for the seeds where it predicts best, and another model elsewhere."""

import numpy as np
import torch
from torch import Tensor

from madqn.models.model import Model
from madqn.models.parts.model import PartsModel


class WithParts:
    """Counts or dynamics, with the model of parts beside it."""

    def __init__(self, other: Model, parts: PartsModel) -> None:
        self.other, self.parts = other, parts
        self.followed_until = np.zeros(len(parts.believed), np.int64)
        """The step up to which each seed explores by the Q that the parts last gave it."""

    def observe(self) -> None:
        self.other.observe()

    def metrics(self) -> dict[str, Tensor]:
        gains = self.parts.verdicts[:, 0]
        own = {} if np.isnan(gains).all() else {"parts_gain": torch.from_numpy(gains)}
        return self.other.metrics() | own

    def saved(self) -> dict[str, Tensor]:
        return self.other.saved() | self._own()

    def restore(self, saved: dict[str, Tensor]) -> None:
        self.other.restore(saved)
        for name, tensor in self._own().items():
            tensor.copy_(saved[name])

    def _own(self) -> dict[str, Tensor]:
        own = self.parts.saved() | {"followed_until": torch.from_numpy(self.followed_until)}
        return {f"parts.{name}": tensor for name, tensor in own.items()}
