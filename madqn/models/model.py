"""What a model is: it takes in transitions, and gives an MDP or imagined states."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from torch import Tensor

from madqn.core.mdp import MDP


class QFunction(Protocol):
    """What a model needs of a learner. See `madqn.agents.learner`."""

    def features(self, observations: Tensor) -> Tensor: ...
    def values(self, states: Tensor) -> Tensor: ...
    def fit(self, states: Tensor, targets: Tensor, mask: Tensor) -> None: ...
    def undoable(self) -> Callable[[Tensor], None]: ...
    def rely(self, seeds: Tensor, share: Tensor) -> None: ...


class Imagined(NamedTuple):
    """[seeds, items, ...]: what a model would teach a network, between MBUpdates."""

    observation: Tensor
    """With its history, if the network has room for one."""
    target: Tensor
    """For every action."""
    weight: Tensor
    gap_weight: Tensor
    """How much the gaps between actions count once more."""


class Reader(QFunction, Protocol):
    """What a model needs of a network that reads vectors. What it has `seen` [seeds, items, width]
    is an observation, followed by its history if there is room for one."""

    history_width: int

    def stored(self, slots: Tensor) -> Tensor:
        """What was seen at these slots of the replay buffer."""

    def following(self, seen: Tensor, action: Tensor, observation: Tensor) -> Tensor:
        """What is seen one step later."""

    def history(self, seen: Tensor) -> Tensor:
        """Standardised, or zeros for the seeds that do not use it."""

    def greedy(self, seen: Tensor) -> tuple[Tensor, Tensor]:
        """The best actions, and their values as TD targets take them."""

    def remember(self, seeds: Tensor, spread: Tensor) -> None:
        """Let these seeds use their history, whose entries have this `spread`."""

    @property
    def remembers(self) -> Tensor: ...
    @property
    def is_fitted(self) -> Tensor: ...
    @property
    def rests(self) -> Tensor:
        """[seeds]: where there are no TD updates."""


@dataclass(frozen=True, eq=False)
class Estimate:
    """What a model believes now. This kind is believed in full."""

    mdp: MDP
    states: Tensor
    """What the MDP's states stand for: the problem's numbers, or each seed's vectors."""
    numbers: Tensor
    """[states]: the problem's numbers, or 0 where it has none."""

    def teach(
        self, q_function: QFunction, q: Tensor, targets: Tensor, mask: Tensor, due: Tensor
    ) -> None:
        """Move Q from `q` to an MBUpdate's `targets`, as far as they deserve it."""
        q_function.fit(self.states, targets, mask)


class Model(Protocol):
    """Reads the replay buffer of all seeds."""

    def observe(self) -> None:
        """Take in the newest transitions, before the buffer overwrites them."""

    def metrics(self) -> dict[str, Tensor]:
        """[seeds] each: how well it predicts held-out transitions."""

    def saved(self) -> dict[str, Tensor]: ...
    def restore(self, saved: dict[str, Tensor]) -> None: ...


class FiniteModel(Model, Protocol):
    """One that an MBUpdate can plan on."""

    def estimate(self, seen_only: bool, supported_only: bool) -> Estimate:
        """Perhaps over just the states that were seen, and the actions that the data support."""
