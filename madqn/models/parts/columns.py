"""A transition as a row of whole numbers, and the sums of them that a model may look at."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from madqn.models.repeats import multipliers

Sum = tuple[tuple[int, int], ...]
"""Columns, each with its factor."""

_MOST_COMPARED = 6


@dataclass(frozen=True, eq=False)
class Columns:
    """In order: the parts of the state, those of the action, the time, the parts of the next
    state, and whether the episode ended."""

    lows: np.ndarray
    highs: np.ndarray
    """[parts]: the values that each can take."""
    actions: np.ndarray
    """[actions, their parts]"""

    @property
    def parts(self) -> int:
        return len(self.lows)

    @property
    def time(self) -> int:
        return self.parts + self.actions.shape[1]

    @property
    def outcomes(self) -> range:
        return range(self.time + 1, self.time + self.parts + 2)

    @cached_property
    def outcome_ranges(self) -> tuple[np.ndarray, np.ndarray]:
        return np.append(self.lows, 0), np.append(self.highs, 1)

    @property
    def multipliers(self) -> list[Sum]:
        """The state and the action, where the parts are few enough to try their products."""
        return self.plain(0) if self.parts <= _MOST_COMPARED else []

    def rows(
        self, state: np.ndarray, action: np.ndarray, next_state: np.ndarray, ended: np.ndarray
    ) -> np.ndarray:
        """From transitions in order of time."""
        time = np.arange(len(action))
        return np.column_stack([state, self.actions[action], time, next_state, ended])

    def plain(self, outcomes: int) -> list[Sum]:
        """The state, the action, and so many of the outcomes with their changes."""
        known = self.outcomes[:outcomes]
        sums: list[Sum] = [((column, 1),) for column in (*range(self.time), *known)]
        changes = enumerate(known[: self.parts])
        return sums + [((after, 1), (before, -1)) for before, after in changes]

    def comparisons(self, outcomes: int) -> list[Sum]:
        """The total of the parts of each range, which may share a capacity; and differences
        between parts, where those are few."""
        alike = numbered(np.column_stack([self.lows, self.highs]))
        sums: list[Sum] = [
            tuple((part, 1) for part in np.flatnonzero(alike == kind).tolist())
            for kind in np.flatnonzero(np.bincount(alike) > 1)
        ]
        if self.parts > _MOST_COMPARED:
            return sums
        groups = range(self.parts), self.outcomes[: min(outcomes, self.parts)]
        pairs = (pair for own in groups for pair in combinations(own, 2))
        return sums + [((one, 1), (other, -1)) for one, other in pairs]


def evaluated(terms: Sum, rows: np.ndarray) -> np.ndarray:
    return sum((factor * rows[:, column] for column, factor in terms), np.zeros(len(rows), int))


def packed(sums: list[Sum]) -> np.ndarray:
    """[sums, terms, 2], for kernels. Unused terms have the factor 0."""
    width = max([1, *map(len, sums)])
    padded = [[*terms, *[(0, 0)] * (width - len(terms))] for terms in sums]
    return np.array(padded, np.int64).reshape(len(sums), width, 2)


def numbered(rows: np.ndarray) -> np.ndarray:
    """Numbers from 0 up, equal for equal rows, by a 64-bit hash of each."""
    return np.unique(rows @ multipliers(rows.shape[1]).numpy(), return_inverse=True)[1]
