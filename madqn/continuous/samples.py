"""The stored transitions, as the model of vectors reads them."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from madqn.core import streams

MOTION, ENDS, OTHERS, PROBES, RACE, WALK, LENGTH, TRIALS, STARTS = range(9)
"""What a draw is for."""

_TESTED_EVERY = 8


@dataclass(frozen=True, eq=False)
class Samples:
    """[seeds, slots] and [seeds, slots, width]. Each seed fills its first `counts` slots."""

    state: Tensor
    action: Tensor
    reward: Tensor
    next_state: Tensor
    terminated: Tensor
    legal: Tensor
    counts: Tensor
    moment: Tensor
    """[seeds]: what this round's random draws start from."""

    @cached_property
    def seeds(self) -> Tensor:
        """[seeds, 1], to index with."""
        return torch.arange(len(self.counts), device=self.counts.device)[:, None]

    @cached_property
    def stored(self) -> Tensor:
        return self._slots < self.counts[:, None]

    @cached_property
    def tested(self) -> Tensor:
        """What the dynamics are judged on."""
        return self.stored & (self._slots % _TESTED_EVERY == 1)

    @cached_property
    def held_out(self) -> Tensor:
        """Ends of episodes are too few to spare."""
        return self.tested & ~self.terminated

    @cached_property
    def taught(self) -> Tensor:
        return self.stored & ~self.held_out

    def draws(self, purpose: int, count: int) -> Tensor:
        """[seeds, count]"""
        lanes = torch.arange(count, device=self.counts.device)
        return streams.draw(streams.moment(self.moment, purpose)[:, None], lanes)

    def pick(self, purpose: int, count: int, among: Tensor) -> tuple[Tensor, Tensor]:
        """An index of `count` random slots a seed, from those in `among` if there are any."""
        first = among.argsort(dim=1, descending=True, stable=True)
        places = streams.below(self.draws(purpose, count), among.sum(1, True))
        return self.seeds, first.gather(1, places)

    @cached_property
    def _slots(self) -> Tensor:
        return torch.arange(self.action.shape[1], device=self.counts.device)
