"""How far to believe a plan that was made on a model of vectors."""

from functools import cached_property

import torch
from torch import Tensor

from madqn.models.vectors.prototypes import Prototypes, QAt
from madqn.models.vectors.samples import STARTS, TRIALS

_TRIALS = 1_024
_EPISODES = 256
_LONGEST_EPISODE = 500
_NEGLIGIBLE = 0.01
_PREDICTION_ERRORS = (0.5, 0.8)
_BROKEN_PROMISES = (0.6, 1.2)
"""Errors up to the first are forgiven, and from the second on nothing is believed."""
_STRICTER = 2.5
"""Errors count so much more where rewards vary, since a planner seeks out those in rewards."""
_EARNED, _KNOWN = 0.02, 0.1


class Validation:
    """An MBUpdate's `q` [seeds, prototypes, actions], and the tests that it is put to."""

    def __init__(self, prototypes: Prototypes, q: Tensor, gamma: float) -> None:
        self.prototypes, self.samples, self.gamma = prototypes, prototypes.samples, gamma
        self.values = q.where(prototypes.legal, -torch.inf).amax(2, keepdim=True)
        self.gaps = self.values - q.where(prototypes.legal, torch.inf).amin(2, keepdim=True)

    def trust(self) -> Tensor:
        """[seeds], from how far the dynamics miss the Bellman targets of held-out transitions.

        The yardstick is the gap between actions, since a larger error could swap them.
        """
        samples = self.samples
        at = samples.pick(TRIALS, _TRIALS, samples.tested)
        next_state, reward, survival = self.prototypes.dynamics(
            samples.state[at], samples.action[at]
        )
        predicted = reward + self.gamma * survival * self._value(next_state)
        ahead = self._value(samples.next_state[at]) * ~samples.terminated[at]
        actual = samples.reward[at] + self.gamma * ahead
        gap = self.prototypes.mixture(samples.state[at]).of(self.gaps).mean((1, 2))
        error = (predicted - actual).abs().mean(1) / gap
        believed = self._belief(error, *_PREDICTION_ERRORS) * samples.held_out.any(1)
        return believed.where(~self.prototypes.blank, 1)  # TD updates would learn nothing either.

    def imagined_returns(self, q_at: QAt) -> Tensor:
        """[seeds, episodes]: what a greedy policy earns on the dynamics, discounted."""
        state = self._starts
        total = torch.zeros_like(state[..., 0], dtype=torch.float64)
        weight = total + 1
        for _ in range(_LONGEST_EPISODE):
            going = weight > _NEGLIGIBLE
            if not going.any():
                break
            moved, reward, survival = self.prototypes.dynamics(state, q_at(state).argmax(2))
            total += weight * reward * going
            weight = weight.where(~going, weight * self.gamma * survival)
            state = moved.where(going[..., None], state)
        return total + weight * self._value(state)

    def kept_promise(self, returns: Tensor) -> Tensor:
        """[seeds], from how far `imagined_returns` are from the plan's values on average."""
        error = self._shortfalls(returns).mean(1).abs()
        return self._belief(error, *_BROKEN_PROMISES).where(~self.prototypes.blank, 1)

    def is_fulfilled(self, returns: Tensor, q_at: QAt) -> Tensor:
        """[seeds]: where a network earns them from every start, and knows it."""
        earned, known = (
            self._shortfalls(values).abs().amax(1)
            for values in (returns, q_at(self._starts).amax(2))
        )
        return (earned < _EARNED) & (known < _KNOWN)

    def is_harmful(self, returns: Tensor, earlier: Tensor) -> Tensor:
        """[seeds]: whether the fit that earns `returns` must be undone.

        Where rewards vary, a false plan's values can be far beyond any that are possible, and TD
        updates would take long to forget them.
        """
        worse = (returns - earlier).mean(1) < -1e-4 * earlier.abs().mean(1)
        return worse | (self._rewards_vary & (self.kept_promise(returns) < 1))

    def _belief(self, error: Tensor, forgiven: float, fatal: float) -> Tensor:
        error = error.where(~self._rewards_vary, error * _STRICTER)
        return ((fatal - error) / (fatal - forgiven)).nan_to_num(0).clamp(0, 1)

    @cached_property
    def _rewards_vary(self) -> Tensor:
        """[seeds], leaving aside the rewards that end episodes."""
        reward, counted = self.samples.reward, self.samples.stored & ~self.samples.terminated
        return reward.where(counted, -torch.inf).amax(1) > reward.where(counted, torch.inf).amin(1)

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
