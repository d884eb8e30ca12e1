"""How the arms of a problem share a budget. A plain MDP is one arm with no budget."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np

Coupling = Literal["none", "rested", "restless", "budget"]


@dataclass(frozen=True, eq=False)
class Arms:
    """The states of all types of arm are numbered in one range, a type after the other.

    So one model, one table or one network covers every type, and arms of a type share it.
    """

    coupling: Coupling
    """`rested` and `restless`: exactly `budget` arms take action 1, and the others action 0,
    under which a rested arm neither moves nor pays. `budget`: the costs sum to at most `budget`.
    """
    types: np.ndarray
    """[arms]: the type of each arm."""
    first_states: np.ndarray
    """[types + 1]: type `t` has the states `first_states[t]` to `first_states[t + 1]`."""
    cost: np.ndarray
    """[types, actions]: what each action takes from the budget."""
    budget: float = 0.0
    levels: np.ndarray | None = None
    """[types, actions]: where actions are a grid over a continuous effort, the effort of each."""
    names: tuple[str, ...] | None = None
    """[types]"""
    legal: np.ndarray | None = None
    """[states, actions]. This and `reward_span` stand in where there is no true model."""
    reward_span: float = 0.0

    @classmethod
    def single(cls, states: int, actions: int) -> Self:
        return cls("none", np.zeros(1, np.int64), np.array([0, states]), np.zeros((1, actions)))

    @property
    def count(self) -> int:
        return len(self.types)

    @property
    def informative(self) -> int:
        """How many arms a step tells about. A rested arm that is not played tells nothing."""
        return int(self.budget) if self.coupling == "rested" else self.count

    @property
    def sizes(self) -> np.ndarray:
        """[types]: the number of states of each type."""
        return np.diff(self.first_states)

    @cached_property
    def state_types(self) -> np.ndarray:
        """[states]: the type that each state belongs to."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def counts(self) -> np.ndarray:
        """[types]: the number of arms of each type."""
        return np.bincount(self.types, minlength=len(self.sizes))

    @property
    def is_bandit(self) -> bool:
        return self.coupling in ("rested", "restless")
