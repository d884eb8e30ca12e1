"""The stored transitions, as the model of vectors reads them."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from madqn.core import streams
from madqn.core.experience import Experience
from madqn.core.problem import Problem
from madqn.models.model import Reader
from madqn.nn.moments import Moments

MOTION, ENDS, OTHERS, PROBES, RACE, WALK, LENGTH, TRIALS, STARTS, RIVALS, LUCK = range(11)
"""What a draw is for."""

_TESTED_EVERY = 8


@dataclass(frozen=True, eq=False)
class Samples:
    """[seeds, slots] and [seeds, slots, width]. Each seed fills its first `counts` slots."""

    state: Tensor
    history: Tensor
    """As the network reads it: zeros where it is not in use."""
    action: Tensor
    reward: Tensor
    next_state: Tensor
    terminated: Tensor
    truncated: Tensor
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
    def with_history(self) -> Tensor:
        return torch.cat([self.state, self.history], 2)

    @property
    def actions(self) -> int:
        return self.legal.shape[2]

    @cached_property
    def held_out(self) -> Tensor:
        """What the dynamics are judged on. Ends of episodes are too few to spare."""
        return self.stored & (self._slots % _TESTED_EVERY == 1) & ~self.terminated

    @cached_property
    def blank(self) -> Tensor:
        """[seeds]: where nothing tells states apart yet, as no episode has terminated and each
        action has always paid the same."""
        rewards = self.reward.new_zeros(len(self.counts), self.actions + 1)
        action = self.action.where(self.stored, self.actions)
        rewards.scatter_reduce_(1, action, self.reward, "amax", include_self=False)
        news = self.terminated | (self.reward != rewards.gather(1, action))
        return ~(news & self.stored).any(1)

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

    def latest(self, most: int, among: Tensor) -> tuple[tuple[Tensor, Tensor], Tensor]:
        """An index of the last slots in `among`, and which of its entries are not padding."""
        slots = self._slots.where(among, -1).topk(min(most, among.shape[1])).values
        return (self.seeds, slots.clamp(min=0)), slots >= 0

    @cached_property
    def _slots(self) -> Tensor:
        return torch.arange(self.action.shape[1], device=self.counts.device)


def stored_samples(
    problem: Problem, experience: Experience, reader: Reader, keys: Tensor
) -> tuple[Samples, Moments]:
    """Also the moments of the features, by which the samples' states are standardised."""
    counts, actions = experience.actor.step.clamp(max=experience.capacity), problem.action_count
    observation, action, reward, next_observation, *ends = (
        column[:, : counts.max(), 0] for column in experience.replay
    )
    legal = ends[0].new_ones(*action.shape, actions)
    if problem.masked:
        legal = observation[..., -actions:] > 0
    here, there = reader.features(observation), reader.features(next_observation)
    moments = Moments.of(here, torch.arange(action.shape[1]).to(counts) < counts[:, None])
    here, there = moments.standardised(here), moments.standardised(there)
    moment = streams.moment(keys, experience.actor.step)
    slots = torch.arange(action.shape[1]).to(counts).expand_as(action)
    history = reader.history(reader.stored(slots))
    samples = Samples(here, history, action, reward, there, ends[0], ends[1], legal, counts, moment)
    return samples, moments
