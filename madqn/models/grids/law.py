"""How one seed's grids change, by rules that all cells share."""

from typing import NamedTuple, Self

import numpy as np

from madqn.core.experience import Transition
from madqn.models.grids import rules
from madqn.models.grids.cells import MOST_PLANES, Board, packed, unpacked

_MOST_PATTERNS = 12


class Events(NamedTuple):
    """A quantity that is set by the first pattern which some cell of a step has."""

    patterns: np.ndarray
    """[patterns, questions], padded with -1."""
    values: np.ndarray
    """One for each, and last that of a step with none."""

    @classmethod
    def blank(cls) -> Self:
        patterns = np.full((_MOST_PATTERNS, rules.LONGEST_PATTERN), -1, np.int32)
        return cls(patterns, np.zeros(_MOST_PATTERNS + 1))

    def learn(self, steps: Board, planes: int, values: np.ndarray) -> None:
        """Each pattern is the one that best tells the remaining unusual values from the rest."""
        left, usual = np.ones(len(values), bool), np.median(values)
        kinds = [packed(kind) for kind in (values > usual, values < usual) if kind.any()]
        for number in range(_MOST_PATTERNS):
            counted = packed(left)
            tried = [
                rules.grown_pattern(steps, p, k, counted) for k in kinds for p in range(planes)
            ]
            gain, pattern = max(tried, key=lambda own: own[0], default=(0, None))
            if gain <= 0:
                break
            found = left & unpacked(rules.matches(steps, pattern), len(values))
            self.patterns[number], self.values[number] = pattern, values[found].mean()
            left &= ~found
        self.values[-1] = values[left].mean()

    def at(self, steps: Board, count: int) -> np.ndarray:
        values = np.full(count, self.values[-1])
        for number in np.flatnonzero(self.patterns[:, 0] >= 0)[::-1]:
            found = unpacked(rules.matches(steps, self.patterns[number]), count)
            values[found] = self.values[number]
        return values


class Law(NamedTuple):
    """Grids are [grids, height, width, channels]. Its arrays have the same sizes for any data."""

    channels: np.ndarray
    levels: np.ndarray
    """A plane flags the cells in which one channel has one level. 0 is no level, and pads."""
    trees: np.ndarray
    rewards: Events
    ends: Events

    @classmethod
    def blank(cls) -> Self:
        trees = np.full((MOST_PLANES, rules.MOST_NODES, 3), -1, np.int32)
        planes = np.zeros(MOST_PLANES, np.int64), np.zeros(MOST_PLANES, np.float32)
        return cls(*planes, trees, Events.blank(), Events.blank())

    @classmethod
    def learned(cls, data: Transition, actions: int) -> Self | None:
        """None if the cells take too many values, as those of a photograph do."""
        law, planes = cls.blank(), []
        for channel in range(data.observation.shape[3]):
            seen = [
                np.unique(own[..., channel]) for own in (data.observation, data.next_observation)
            ]
            planes += [(channel, level) for level in np.union1d(*seen) if level]
        if not 0 < len(planes) <= MOST_PLANES:
            return None
        law.channels[: len(planes)], law.levels[: len(planes)] = zip(*planes, strict=True)
        here, there = law._flags(data.observation), law._flags(data.next_observation)
        board, outcomes = Board.of(here, data.action, actions), packed(there)
        for plane in range(len(planes)):
            outcome = outcomes[..., plane].reshape(board.cells.shape).copy()
            law.trees[plane] = rules.grown_tree(board, outcome, board.present)
        steps = Board.of(np.concatenate([here, there], 3), data.action, actions)
        law.rewards.learn(steps, 2 * len(planes), data.reward)
        law.ends.learn(steps, 2 * len(planes), data.terminated.astype(float))
        return law

    def step(
        self, grids: np.ndarray, action: np.ndarray, actions: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The likeliest next grids, their rewards, and the chances that the episodes go on."""
        here = self._flags(grids)
        found = rules.answers(Board.of(here, action, actions), self.trees[: here.shape[3]])
        there = unpacked(found, len(grids)).reshape(here.shape)
        steps, moved = Board.of(np.concatenate([here, there], 3), action, actions), grids * 0
        for plane in range(here.shape[3]):
            moved[..., self.channels[plane]][there[..., plane]] = self.levels[plane]
        return moved, self.rewards.at(steps, len(grids)), 1 - self.ends.at(steps, len(grids))

    def _flags(self, grids: np.ndarray) -> np.ndarray:
        used = self.levels != 0
        return grids[..., self.channels[used]] == self.levels[used].astype(grids.dtype)
