"""What turns one Q table into many: a price on the cost of actions, in each context."""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from madqn.core.arms import Arms

Rule = Literal["none", "gittins", "whittle", "lagrange"]

RULES: dict[str, Rule] = {
    "none": "none",
    "rested": "gittins",
    "restless": "whittle",
    "budget": "lagrange",
}
"""The rule that each kind of coupling calls for."""


@dataclass(frozen=True, eq=False)
class Pricing:
    rule: Rule
    """`none` has one context and no costs. Under `gittins` and `whittle`, context `x` of a type
    has that type's state `x` as its reference. Under `lagrange` the prices are a fixed grid.
    """
    arms: Arms
    prices: Tensor
    """[seeds, contexts, types]"""
    cost: Tensor
    """[types, actions]. Signed: the index rules subsidise rest, with (-1, 0)."""
    state_types: Tensor
    """[states]"""
    references: Tensor
    """[contexts, types]: the reference state, under the index rules."""
    counts: Tensor
    """[types]: how many of the contexts each type uses."""

    @property
    def indexed(self) -> bool:
        return self.rule in ("gittins", "whittle")

    def is_relative(self, gamma: float) -> bool:
        """Whether the update takes its average-reward form."""
        return gamma == 1 and self.indexed

    def at(self, states: Tensor) -> "Pricing":
        """A copy for a model over just these states."""
        return replace(self, prices=self.prices.clone(), state_types=self.state_types[states])

    def charges(self) -> Tensor:
        """[seeds, contexts, states, actions]: price * cost."""
        return (self.prices[..., None] * self.cost)[:, :, self.state_types]

    def baseline(self, q: Tensor) -> Tensor:
        """[seeds, contexts, states, 1]: what the relative form of the update subtracts."""
        contexts = torch.arange(q.shape[1], device=q.device)[:, None]
        return q[:, contexts, self.references].mean(-1)[:, :, self.state_types, None]

    def indices(self, gamma: float) -> Tensor:
        """[seeds, states]. A Gittins index is on the scale of one step's reward."""
        own = own_prices(self.prices, self.references, self.state_types)
        return own * (1 - gamma) if self.rule == "gittins" else own


def own_prices(prices: Tensor, references: Tensor, state_types: Tensor) -> Tensor:
    """[seeds, states]: the price in the context that has each state as its reference."""
    states = torch.arange(len(state_types), device=prices.device)
    return prices[:, states - references[0, state_types], state_types]
