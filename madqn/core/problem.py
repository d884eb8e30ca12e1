"""What there is to learn."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import gymnasium
import numpy as np

from madqn.core.arms import Arms
from madqn.core.errors import InputError
from madqn.core.mdp import MDP
from madqn.core.outcomes import Outcomes
from madqn.core.simulator import Simulator, simulator
from madqn.core.spaces import Codec

DEFAULT_GAMMA = 0.99
DEFAULT_TIME_LIMIT = 1_000
"""Of a model that has none of its own, unless its states lie further apart."""


@dataclass(frozen=True, eq=False)
class Problem:
    name: str
    observations: Codec
    """Of one arm, over the states of all types."""
    actions: Codec
    arms: Arms
    outcomes: Outcomes | None = None
    """The true model, where known. Its `start` sums to 1 over the states of each type."""
    make_env: Callable[[], gymnasium.Env] | None = None
    """Given where steps must be taken in Python. Otherwise `outcomes` is simulated or, with none,
    the user's own loop takes the steps."""
    gamma: float = DEFAULT_GAMMA
    time_limit: int | None = None
    masked: bool = False
    """Whether the environment's action masks are obeyed."""
    stock: bool = False
    """Whether the environment is all Gymnasium's own, so that its steps cost only time."""
    grid: tuple[int, int] | None = None
    """Rows and columns, where the states are the cells of a grid."""
    arrows: str = "↑→↓←"
    """On a grid, the direction of each action."""
    state_labels: tuple[str, ...] | None = None
    action_labels: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if names := ", ".join(self.actions.stand_ins):
            raise InputError(
                f"The action's field {names} is not numbers; madqn needs discrete ones."
            )

    @classmethod
    def from_outcomes(
        cls, name: str, outcomes: Outcomes, arms: Arms | None = None, **details: Any
    ) -> Self:
        states, actions = outcomes.states, outcomes.actions
        arms = arms or Arms.single(states, actions)
        return cls(name, Codec.numbered(states), Codec.numbered(actions), arms, outcomes, **details)

    @property
    def state_count(self) -> int | None:
        """None where observations are vectors."""
        return self.observations.count

    @property
    def has_parts(self) -> bool:
        """Whether a numbered state is made of several numbers."""
        ranges = self.observations.ranges if self.state_count and self.episodic else []
        return sum(size > 1 for _, size in ranges) > 1

    @property
    def action_count(self) -> int:
        assert self.actions.count is not None
        return self.actions.count

    @property
    def episodic(self) -> bool:
        """Arms go on for ever."""
        return self.arms.coupling == "none"

    @property
    def simulated(self) -> bool:
        return self.outcomes is not None and self.make_env is None

    @property
    def external(self) -> bool:
        """Whether the user's own loop takes the steps."""
        return self.outcomes is None and self.make_env is None

    @property
    def observation_shape(self) -> tuple[int, ...]:
        """As a learner holds one: a number, or a vector."""
        return (
            () if self.state_count else (self.observations.width + self.masked * self.action_count,)
        )

    @cached_property
    def legal(self) -> np.ndarray:
        """[states, actions], as far as is known beforehand."""
        if self.outcomes:
            return self.outcomes.legal
        every = np.ones((self.state_count or 0, self.action_count), bool)
        return every if self.arms.legal is None else self.arms.legal

    @property
    def reward_span(self) -> float:
        """It is part of the statement of a problem with a budget, as the costs are."""
        return (
            float(np.ptp(self.outcomes.reward)) if self.outcomes else self.arms.reward_span
        ) or 1.0

    @property
    def masks_in_vectors(self) -> bool:
        """A vector carries its action mask at its end."""
        return self.masked and not self.state_count

    def as_spaces_only(self, masked: bool) -> "Problem":
        """What is known without the true model or an environment."""
        arms = self.arms
        if not self.episodic:
            arms = replace(arms, legal=self.legal, reward_span=self.reward_span)
        elif not self.legal.all():
            arms = replace(arms, legal=self.legal)
        unknown: Any = dict.fromkeys(("outcomes", "make_env", "time_limit", "grid"))
        return replace(self, arms=arms, masked=masked, stock=False, **unknown)

    def unlike(self, trained_on: "Problem") -> str:
        ours, theirs = (f"{p.observations} and {p.actions}" for p in (self, trained_on))
        advice = " Train on the data with that environment given." * (trained_on.name == "data")
        return f"{self.name} does not have the spaces of this run: {ours}, not {theirs}.{advice}"

    def has_spaces_of(self, other: "Problem") -> bool:
        return all(
            getattr(self, name).layout == getattr(other, name).layout
            for name in ("observations", "actions")
        )

    @cached_property
    def mdp(self) -> MDP:
        assert self.outcomes is not None
        return MDP.from_outcomes(self.outcomes)

    @cached_property
    def simulator(self) -> Simulator:
        assert self.outcomes is not None
        return simulator(self.outcomes, self.arms.first_states)
