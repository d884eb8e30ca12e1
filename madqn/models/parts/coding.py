"""From observations as a learner holds them to their parts, and back."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from madqn.core.problem import Problem
from madqn.models.parts.columns import Columns

MOST_PARTS = 128
_LARGEST = 2**24


class Part(NamedTuple):
    name: str
    low: float
    high: float
    one_hot: bool


def parts_of(space: Any, name: str) -> Iterator[Part]:
    """In the order of `gymnasium.spaces.flatten`."""
    match space:
        case spaces.Dict():
            for key, field in space.items():
                yield from parts_of(field, str(key))
            return
        case spaces.Tuple():
            for place, field in enumerate(space):
                yield from parts_of(field, f"{name}[{place}]")
            return
        case spaces.Discrete():
            lows, highs = space.start, space.start + space.n - 1
        case spaces.MultiDiscrete():
            lows, highs = space.start, space.start + space.nvec - 1
        case spaces.MultiBinary():
            lows, highs = np.zeros(space.shape), np.ones(space.shape)
        case _:
            lows, highs = space.low, space.high
    one_hot = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    for index in np.ndindex(np.shape(lows)):
        own = f"{name}{list(index)}" if np.size(lows) > 1 else name
        yield Part(own, float(lows[index]), float(highs[index]), one_hot)


def may_have_parts(problem: Problem) -> bool:
    """Whether the numbers of a vector are whole, only the data can show."""
    if problem.state_count or not problem.episodic:
        return problem.has_parts
    counted = zip(range(MOST_PARTS + 1), parts_of(problem.observations.space, ""), strict=False)
    return 1 < len(list(counted)) <= MOST_PARTS


class Coding:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.parts = list(parts_of(problem.observations.space, "state"))
        self._lows, self._highs = np.array([part[1:3] for part in self.parts]).T
        self._actions = problem.actions.digits(np.arange(problem.action_count))
        cells = [
            (place, value, part.one_hot)
            for place, part in enumerate(self.parts)
            for value in (range(int(part.low), int(part.high) + 1) if part.one_hot else [1])
            if not problem.state_count
        ]
        # For each number of a vector: its part, the value that it marks, and whether it is a mark.
        self._owner, self._value, self._marks = np.array(cells, int).reshape(-1, 3).T

    @property
    def names(self) -> list[str]:
        """Of all columns."""
        states = [part.name for part in self.parts]
        name = "level" if self.problem.actions.levels else "action"
        actions = [part.name for part in parts_of(self.problem.actions.space, name)]
        return [*states, *actions, "time", *(f"{name}'" for name in states), "ended"]

    def columns(self, seen: np.ndarray) -> Columns:
        """A part with no real bound is kept to the values `seen`."""
        lows = np.where(abs(self._lows) < _LARGEST, self._lows, seen.min(0))
        highs = np.where(abs(self._highs) < _LARGEST, self._highs, seen.max(0))
        lows, highs = np.minimum(np.ceil(lows), seen.min(0)), np.maximum(highs, seen.max(0))
        return Columns(lows.astype(int), highs.astype(int), self._actions)

    def states(self, observations: np.ndarray) -> np.ndarray | None:
        """[observations, parts], or None unless they are all whole numbers."""
        if self.problem.state_count:
            return self.problem.observations.digits(observations)
        vectors = observations[:, : len(self._owner)]
        if (vectors % 1).any() or (abs(vectors) >= _LARGEST).any():
            return None
        starts = self._owner.searchsorted(np.arange(len(self.parts)))
        return np.add.reduceat(vectors.astype(int) * self._value, starts, axis=1)

    def observations(self, states: np.ndarray, legal: np.ndarray) -> np.ndarray:
        """`legal` [states, actions] ends the vectors that carry an action mask."""
        if self.problem.state_count:
            lows, sizes = np.array(self.problem.observations.ranges).T
            return np.ravel_multi_index(tuple((states - lows).T), tuple(sizes))
        vectors = states[:, self._owner]
        vectors = np.where(self._marks, vectors == self._value, vectors)
        return np.hstack([vectors, legal]) if self.problem.masked else vectors
