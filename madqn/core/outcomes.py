"""A true model as a list of everything that can happen."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from madqn.core.errors import InputError
from madqn.core.jit import kernel

_ROUNDING = 1e-3
"""Probabilities typed as 0.3333 still make a distribution; they are scaled to sum to 1."""


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Pair `state * actions + action` has the outcomes `offsets[pair]` to `offsets[pair + 1]`.

    A pair with no outcomes is an illegal action. Every state has a legal one.
    """

    offsets: np.ndarray
    next_state: np.ndarray
    probability: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    start: np.ndarray
    """The chance of starting in each state."""

    @property
    def states(self) -> int:
        return len(self.start)

    @property
    def actions(self) -> int:
        return (len(self.offsets) - 1) // self.states

    @cached_property
    def legal(self) -> np.ndarray:
        return (np.diff(self.offsets) > 0).reshape(self.states, self.actions)

    @cached_property
    def live(self) -> np.ndarray:
        """The states in which an agent can come to act."""
        first = self.offsets[:: self.actions].copy()
        return _reach(first, self.next_state, self.terminated, self.start > 0)

    @cached_property
    def terminal(self) -> np.ndarray:
        """The states in which every outcome ends the episode, pays nothing and stays there."""
        state = np.arange(self.states).repeat(np.diff(self.offsets[:: self.actions]))
        acting = ~self.terminated | (self.reward != 0) | (self.next_state != state)
        return self.by_pair(acting).sum(1) == 0

    @cached_property
    def success(self) -> np.ndarray:
        """The outcomes that reach the goal: the endings that pay or, if none does, all endings."""
        paying = self.terminated & (self.reward > 0)
        return paying if paying.any() else self.terminated

    def by_pair(self, values: np.ndarray) -> np.ndarray:
        """Sum one value an outcome into [states, actions]."""
        return _sum_rows(self.offsets, values.astype(float, copy=False)).reshape(self.legal.shape)

    @classmethod
    def collect(
        cls,
        shape: tuple[int, int],
        state: ArrayLike,
        action: ArrayLike,
        next_state: ArrayLike,
        probability: ArrayLike,
        reward: ArrayLike,
        terminated: ArrayLike = False,
        start: ArrayLike | None = None,
        labels: tuple[Any, Any] | None = None,
    ) -> Self:
        """Check and sort outcomes given in any order; the six columns broadcast together.

        `shape` is (states, actions), and `labels` name them in messages. A state with no
        outcomes is terminal. Without `start`, episodes start in state 0.
        """
        states, actions = shape
        state_names, action_names = labels or (range(states), range(actions))
        pair, next_state, probability, reward, terminated = (
            column.ravel()
            for column in np.broadcast_arrays(
                np.asarray(state, np.int64) * actions + np.asarray(action, np.int64),
                np.asarray(next_state, np.int32),
                np.asarray(probability, np.float64),
                np.asarray(reward, np.float64),
                np.asarray(terminated, bool),
            )
        )

        def refuse(wrong: np.ndarray, message: str, values: np.ndarray) -> None:
            if wrong.any():
                at = wrong.argmax()
                state, action = divmod(int(pair[at]), actions)
                where = f"State {state_names[state]}, action {action_names[action]}"
                raise InputError(f"{where}: {message.format(values[at])}")

        refuse(~(probability >= 0), "{} is not a probability.", probability)
        refuse(~np.isfinite(reward) & (probability > 0), "the reward is {}.", reward)
        refuse((next_state < 0) | (next_state >= states), "there is no state {}.", next_state)
        total = np.bincount(pair, probability, states * actions)[pair]
        refuse(abs(total - 1) > _ROUNDING, "the probabilities sum to {:.6g}, not 1.", total)

        terminal = np.ones(states, bool)
        terminal[pair // actions] = False
        columns = [pair, next_state, probability / total, reward, terminated | terminal[next_state]]
        if not probability.all():
            columns = [column[probability > 0] for column in columns]
        if terminal.any():
            (ends,) = terminal.repeat(actions).nonzero()
            staying = np.broadcast_arrays(ends, ends // actions, 1.0, 0.0, True)
            columns = [
                np.append(column, extra.astype(column.dtype))
                for column, extra in zip(columns, staying, strict=True)
            ]
        if (columns[0][1:] < columns[0][:-1]).any():
            order = np.argsort(columns[0], kind="stable")
            columns = [column[order] for column in columns]
        offsets = np.append(0, np.bincount(columns[0], minlength=states * actions).cumsum())
        # Broadcasting leaves read-only views, for which Numba would compile a second time.
        next_state, probability, reward, terminated = (
            np.require(c, None, ["C", "W"]) for c in columns[1:]
        )
        return cls(offsets, next_state, probability, reward, terminated, _start(start, states))


def _start(start: ArrayLike | None, states: int) -> np.ndarray:
    if start is None:
        return np.eye(1, states)[0]
    start = np.asarray(start, np.float64)
    if start.shape != (states,):
        raise InputError(
            f"start has the shape {start.shape}; it needs one chance a state ({states})."
        )
    if not ((start >= 0).all() and abs(start.sum() - 1) <= _ROUNDING):
        raise InputError(f"start must be probabilities that sum to 1, not {start.sum():.6g}.")
    return start / start.sum()


@kernel
def _sum_rows(offsets: np.ndarray, values: np.ndarray) -> np.ndarray:
    sums = np.zeros(len(offsets) - 1)
    for row in range(len(sums)):
        for at in range(offsets[row], offsets[row + 1]):
            sums[row] += values[at]
    return sums


@kernel
def _reach(
    first: np.ndarray, next_state: np.ndarray, terminated: np.ndarray, reached: np.ndarray
) -> np.ndarray:
    waiting = [state for state in range(len(reached)) if reached[state]]
    while waiting:
        state = waiting.pop()
        for at in range(first[state], first[state + 1]):
            if not (terminated[at] or reached[next_state[at]]):
                reached[next_state[at]] = True
                waiting.append(next_state[at])
    return reached
