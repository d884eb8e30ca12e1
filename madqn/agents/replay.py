"""The replay buffer: a ring a seed, drawn from evenly or by priority, with n-step returns."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from madqn.core import streams
from madqn.core.experience import Transition

_UNIT = 2**12
"""Priorities are whole numbers, so that their sums are exact in any order."""
_LEAST_ERROR, _MOST_ERROR = 1e-3, 1e6


class Batch(NamedTuple):
    """[seeds, batch]"""

    observation: Tensor
    action: Tensor
    reward: Tensor
    """The discounted sum, up to `next_observation`."""
    discount: Tensor
    """Of the value there; 0 after termination."""
    next_observation: Tensor
    weight: Tensor | float
    """In the loss."""
    step: Tensor
    """At which it was taken."""
    last_step: Tensor
    """The one that led to `next_observation`."""


class Priorities(NamedTuple):
    """Proportional priorities (Schaul et al., 2016), with both of their exponents at 1/2."""

    blocks: Tensor
    """[seeds, blocks, slots]. A draw picks a block and then a slot, in the root of the time."""
    totals: Tensor
    highest: Tensor
    """[seeds, 1]: what a new transition gets."""

    @classmethod
    def blank(cls, seeds: int, capacity: int) -> "Priorities":
        side = math.isqrt(capacity - 1) + 1
        blocks = torch.zeros(seeds, side, side, dtype=torch.int64)
        return cls(blocks, blocks.sum(2), blocks.new_full((seeds, 1), _UNIT))

    def assign(self, seeds: Tensor, slot: Tensor, priority: Tensor, active: Tensor) -> None:
        block, place = slot // self.blocks.shape[2], slot % self.blocks.shape[2]
        self.blocks[seeds, block, place] = priority.where(active, self.blocks[seeds, block, place])
        self.totals[seeds, block] = self.blocks[seeds, block].sum(2)

    def update(self, seeds: Tensor, slot: Tensor, error: Tensor, active: Tensor) -> None:
        size = error.abs().nan_to_num().clamp(_LEAST_ERROR, _MOST_ERROR)
        priority = (size * size.rsqrt() * _UNIT).long()  # sqrt rounds otherwise when compiled.
        self.assign(seeds, slot, priority, active)
        self.highest.copy_(self.highest.maximum(priority.amax(1, keepdim=True) * active))

    def draw(self, seeds: Tensor, luck: Tensor) -> tuple[Tensor, Tensor]:
        """Slots, and the weights that offset how likely they were."""
        ends = self.totals.cumsum(1)[:, None]
        point = (luck.double() * (1 / streams.RANGE) * ends[..., -1]).long()[..., None]
        block = (ends[..., :-1] <= point).sum(2)
        inside = self.blocks[seeds, block].cumsum(2)
        start = ends[seeds, 0, block] - self.totals[seeds, block]
        place = (inside[..., :-1] <= point - start[..., None]).sum(2)
        priority = self.blocks[seeds, block, place].clamp(min=1).float()
        return block * self.blocks.shape[2] + place, (priority / priority.amin(1, True)).rsqrt()


def add(
    replay: Transition, seeds: Tensor, step: Tensor, transition: Transition, active: Tensor
) -> None:
    capacity = replay.reward.shape[1] - 1
    slot = (step % capacity).where(active, capacity)
    for column, values in zip(replay, transition, strict=True):
        column[seeds[:, 0], slot] = values


def sample(
    replay: Transition,
    priorities: Priorities | None,
    seeds: Tensor,
    stored: Tensor,
    luck: Tensor,
    discounts: Tensor,
) -> Batch:
    """From the last of each seed's `stored` steps. `discounts` is gamma to the powers 0 to n."""
    capacity, arms = replay.reward.shape[1] - 1, replay.reward.shape[2]
    newest = stored[:, None] - 1
    weight: Tensor | float = 1 / luck.shape[1]
    if priorities is None:
        drawn = streams.below(luck, stored[:, None].clamp(max=capacity) * arms)
        age, arm = drawn // arms, drawn % arms
    else:
        slot, importance = priorities.draw(seeds, luck)
        age, arm, weight = (newest - slot) % capacity, 0 * slot, importance * weight
    step = (newest - age).clamp(min=0)
    first = last = (seeds, step % capacity, arm)
    reward, last_step, discount = replay.reward[first], step, discounts[1]
    if len(discounts) > 2:
        reward, length = _n_step_return(replay, seeds, step, newest, discounts[:-1])
        last_step, discount = step + length - 1, discounts[length]
        last = (seeds, last_step % capacity, arm)
    return Batch(
        replay.observation[first],
        replay.action[first],
        reward,
        discount * ~replay.terminated[last],
        replay.next_observation[last],
        weight,
        step,
        last_step,
    )


def _n_step_return(
    replay: Transition, seeds: Tensor, step: Tensor, newest: Tensor, discounts: Tensor
) -> tuple[Tensor, Tensor]:
    """And its length, which is shorter where the episode or the record ends."""
    steps = step[..., None] + torch.arange(len(discounts), device=step.device)
    place = (seeds[..., None], steps % (replay.reward.shape[1] - 1), 0)
    ends = (
        replay.terminated[place] | replay.truncated[place] | (steps >= newest[..., None])
    ).long()
    counted = ends.cumsum(2) == ends
    first, *later = (replay.reward[place] * discounts * counted).unbind(2)
    return sum(later, first), counted.sum(2)  # In order, which a compiler then keeps.
