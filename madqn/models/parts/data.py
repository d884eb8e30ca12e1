"""One seed's stored transitions, in parts and in order of time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from madqn.core.experience import Experience
from madqn.models.parts.coding import Coding
from madqn.models.parts.columns import Columns, numbered
from madqn.models.parts.forest import NOW


@dataclass(frozen=True, eq=False)
class Data:
    columns: Columns
    rows: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    legal: np.ndarray
    """[samples, actions]"""

    @property
    def states(self) -> np.ndarray:
        return self.rows[:, : self.columns.parts]

    @property
    def next_states(self) -> np.ndarray:
        return self.rows[:, self.columns.time + 1 : -1]

    @property
    def ended(self) -> np.ndarray:
        return self.rows[:, -1] > 0

    @cached_property
    def as_of_now(self) -> np.ndarray:
        """The rows, to be predicted by the present laws."""
        return np.where(np.arange(self.rows.shape[1]) == self.columns.time, NOW, self.rows)

    @cached_property
    def pairs(self) -> np.ndarray:
        return numbered(self.rows[:, : self.columns.time])


def stored_data(coding: Coding, experience: Experience, seed: int) -> Data | None:
    """None unless the observations are whole numbers."""
    steps, problem = int(experience.actor.step[seed]), coding.problem
    slots = torch.arange(max(steps - experience.capacity, 0), steps) % experience.capacity
    here, action, reward, there, ended, _ = (
        column[seed, slots, 0].numpy(force=True) for column in experience.replay
    )
    if not steps or (seen := coding.states(np.concatenate([here, there]))) is None:
        return None
    if known := experience.visitation:
        legal = known.legal[seed].numpy(force=True)[here]
    elif problem.masked:
        legal = here[:, -problem.action_count :] > 0
    else:
        legal = np.ones((len(here), problem.action_count), bool)
    columns = coding.columns(seen)
    rows = columns.rows(seen[: len(here)], action, seen[len(here) :], ended)
    return Data(columns, rows, action, reward, legal)
