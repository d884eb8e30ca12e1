"""What ties a network's decisions together. Here nothing does; `madqn.arms` has the others."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from madqn.core.experience import Transition
from madqn.core.trees import Node

Values = Callable[[Tensor, Tensor], Tensor]
"""From observations and their contexts, [seeds, batch], to Q [seeds, batch, actions]."""


@dataclass(frozen=True)
class Coupling(Node):
    """That of one MDP: a single context, no charges, and the best action is taken."""

    prices: Tensor
    """[seeds, contexts, types]"""

    def preferences(self, observation: Tensor, values: Values) -> Tensor:
        """[seeds, 1, choices]: what `allocate` goes by when it does not explore."""
        return values(observation, observation)

    def allocate(self, scores: Tensor, luck: Tensor) -> Tensor:
        """[seeds, arms]: the actions. `luck` [seeds, choices] breaks ties."""
        return luck[:, None].where(scores == scores.amax(-1, keepdim=True), -1).argmax(-1)

    def informative(self, transition: Transition) -> Transition:
        """The arms that are worth storing."""
        return transition

    def contexts(self, observation: Tensor, luck: Tensor) -> Tensor:
        """The context in which each replayed transition is learned from."""
        return torch.zeros_like(luck)

    def rows(self, state: Tensor, context: Tensor) -> Tensor:
        """The rows of the embedding that stand for states in contexts."""
        return state

    def combined(self, rows: Tensor) -> Tensor:
        """The first layer, from the values of those rows."""
        return rows

    def charges(
        self, observation: Tensor, action: Tensor, context: Tensor, target: Values
    ) -> Tensor | float:
        """What the TD target subtracts from the reward."""
        return 0.0

    def completed(self, q: Tensor, observation: Tensor, context: Tensor) -> Tensor:
        """`q` with the values that are known without learning."""
        return q

    def learned(self, mask: Tensor) -> Tensor:
        """The other pairs of `mask` [..., actions]."""
        return mask

    def move_prices(
        self, observation: Tensor, context: Tensor, values: Values, rate: Callable[[], Tensor]
    ) -> None:
        """The slow timescale. `rate` gives one for each seed."""
