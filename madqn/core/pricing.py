"""What turns one Q table into many: a price on the cost of actions, in each context."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

Rule = Literal["none", "gittins", "whittle", "lagrange"]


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

    def charges(self) -> Tensor:
        """[seeds, contexts, states, actions]: price * cost."""
        return (self.prices[..., None] * self.cost)[:, :, self.state_types]
