"""The test of a plan on prototypes: what a network fitted to it earns on the dynamics."""

from functools import cached_property

import torch
from torch import Tensor

from madqn.core import streams
from madqn.models.vectors.prototypes import Prototypes, QAt
from madqn.models.vectors.samples import LUCK, STARTS, TRIALS

_TRIALS = 1_024
_EPISODES = 128
_LONGEST_EPISODE = 500
_NEGLIGIBLE = 0.01
_BROKEN = 0.3
"""The shortfall, in spreads of the values, from which a plan has not come true."""
_EARNED, _KNOWN = 0.02, 0.1


class Validation:
    """Of an MBUpdate's `q` [seeds, prototypes, actions], for the `seeds` that are set."""

    def __init__(self, prototypes: Prototypes, q: Tensor, gamma: float, seeds: Tensor) -> None:
        self.prototypes, self.samples, self.gamma = prototypes, prototypes.samples, gamma
        self.values = q.where(prototypes.legal, -torch.inf).amax(2, keepdim=True)
        self._seeds = seeds

    def imagined_returns(self, q_at: QAt) -> Tensor:
        """[seeds, episodes]: what a greedy policy earns, discounted, with the same luck each time.

        The plan knew only mean next states. These are drawn, with all the noise and doubt.
        """
        state, luck = self._starts, self.samples.draws(LUCK, _EPISODES)
        total = torch.zeros_like(luck, dtype=torch.float64)
        weight = total + self._seeds[:, None]
        for step in range(_LONGEST_EPISODE):
            going = weight > _NEGLIGIBLE
            if not going.any():
                break
            moved, reward, survival = self.prototypes.dynamics.sampled(
                state, q_at(state).argmax(2), streams.draw(luck, step)
            )
            total += weight * reward * going
            weight = weight.where(~going, weight * self.gamma * survival)
            state = moved.where(going[..., None], state)
        return total + weight * self._value(state)

    def comes_true(self, returns: Tensor, earlier: Tensor) -> Tensor:
        """[seeds]: whether `imagined_returns` fall little short of the plan's values on average,
        or have come at least half of the way to them from the `earlier` ones."""
        now, before = (self._shortfalls(own).mean(1) for own in (returns, earlier))
        return now < (before / 2).clamp(min=_BROKEN)

    def is_fulfilled(self, returns: Tensor, q_at: QAt) -> Tensor:
        """[seeds]: where a network earns them from every start, and knows it."""
        earned, known = (
            self._shortfalls(values).abs().amax(1)
            for values in (returns, q_at(self._starts).amax(2))
        )
        return (earned < _EARNED) & (known < _KNOWN)

    def _shortfalls(self, returns: Tensor) -> Tensor:
        promised, spread = self._promise
        return (promised - returns) / spread

    @cached_property
    def _promise(self) -> tuple[Tensor, Tensor]:
        """The values of the starts, and the spread of those of all visited states."""
        visited = self.samples.state[self.samples.pick(TRIALS, _TRIALS, self.samples.stored)]
        return self._value(self._starts), self._value(visited).std(1, keepdim=True)

    def _value(self, states: Tensor) -> Tensor:
        return self.prototypes.mixture(states).of(self.values)[..., 0]

    @cached_property
    def _starts(self) -> Tensor:
        samples = self.samples
        first = (samples.state != samples.next_state.roll(1, 1)).any(2)
        first[:, 0] = True
        return samples.state[samples.pick(STARTS, _EPISODES, first & samples.stored)]
