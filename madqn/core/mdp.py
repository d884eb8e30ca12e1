"""The one sparse type for true and estimated models."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from madqn.core.arrays import outcomes_from_arrays
from madqn.core.expectation import Expectation, expectation, sweeper
from madqn.core.outcomes import Outcomes


@dataclass(frozen=True, eq=False)
class MDP:
    """A batch of MDPs: one for a true model, one a seed for an estimate.

    Row `(member * states + state) * actions + action` has the entries `offsets[row]` to
    `offsets[row + 1]`. Probability that is missing from a row is the chance of termination.
    """

    rewards: Tensor
    """[batch, states, actions]: the expected reward."""
    legal: Tensor
    """[batch, states, actions]: which actions may be taken."""
    offsets: Tensor
    successors: Tensor
    probabilities: Tensor
    visits: Tensor
    """[batch, states, actions]: the samples behind each row; infinite in a true model."""
    outcomes: Outcomes | None = None
    """What a true model was made from, for simulating it."""

    @classmethod
    def from_arrays(
        cls, P: Any, R: ArrayLike, start: ArrayLike | None = None, terminal: ArrayLike | None = None
    ) -> Self:
        """P is dense [S, A, S] or SciPy sparse [S * A, S], and R is [S, A] or [S, A, S].

        `start` holds the chance of starting in each state (default: state 0). `terminal` marks
        the states that end an episode when entered; their rows of P and R are ignored.
        """
        return cls.from_outcomes(outcomes_from_arrays(P, R, start, terminal))

    @classmethod
    def from_outcomes(cls, outcomes: Outcomes) -> Self:
        rewards = torch.from_numpy(outcomes.by_pair(outcomes.probability * outcomes.reward))[None]
        return cls(
            rewards=rewards,
            legal=torch.from_numpy(outcomes.legal)[None],
            offsets=torch.from_numpy(outcomes.offsets),
            successors=torch.from_numpy(outcomes.next_state),
            probabilities=torch.from_numpy(np.where(outcomes.terminated, 0, outcomes.probability)),
            visits=torch.tensor(torch.inf, dtype=torch.float64).expand_as(rewards),
            outcomes=outcomes,
        )

    @property
    def batch(self) -> int:
        return self.rewards.shape[0]

    @property
    def states(self) -> int:
        return self.rewards.shape[1]

    @property
    def actions(self) -> int:
        return self.rewards.shape[2]

    @property
    def visited(self) -> Tensor:
        return self.visits > 0

    def expect(self, values: Tensor) -> Tensor:
        """[batch, contexts, states, actions]: the expected next of [batch, contexts, states]."""
        return self._expectation(values)

    def sweep(self, values: Tensor, rewards: Tensor, gamma: Tensor | float) -> Tensor:
        """The values after one Bellman sweep. `rewards` is shaped as Q, with -inf where illegal."""
        return sweeper(self.successors)(self._expectation, values, rewards, gamma)

    def best(self, q: Tensor) -> Tensor:
        """The best legal value: [batch, contexts, states, actions] to [batch, contexts, states]."""
        return q.where(self.legal[:, None], -torch.inf).amax(-1)

    @cached_property
    def survival(self) -> Tensor:
        """[batch, states, actions]: the chance that the episode goes on."""
        return self.expect(self.rewards.new_ones(self.batch, 1, self.states))[:, 0]

    def to(self, device: torch.device | str) -> Self:
        names = ("rewards", "legal", "offsets", "successors", "probabilities", "visits")
        return replace(self, **{name: getattr(self, name).to(device) for name in names})

    @cached_property
    def _expectation(self) -> Expectation:
        return expectation(self.rewards.shape, self.offsets, self.successors, self.probabilities)
