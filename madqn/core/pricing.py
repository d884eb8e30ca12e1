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
    prices: Tensor
    """[seeds, contexts, types]"""
    cost: Tensor
    """[types, actions]. Signed: the index rules subsidise rest, with (-1, 0)."""
    state_types: Tensor
    """[states]"""
    references: Tensor
    """[contexts, types]: the reference state, under the index rules."""
    arms: Arms

    @property
    def indexed(self) -> bool:
        return self.rule in ("gittins", "whittle")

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

    def own_prices(self) -> Tensor:
        """[seeds, states]: the price in the context that has each state as its reference."""
        states = torch.arange(len(self.state_types), device=self.prices.device)
        return self.prices[:, states - self.references[0, self.state_types], self.state_types]
