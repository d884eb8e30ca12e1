"""What can be seen of an arm, and how often each arm showed it.

An event is a move (state, action, next state), a choice (state, action) or a first state. Events
that exclude each other form a row, whose chances sum to 1. Choices and first states are events
because they tell what kind of arm it is: those who pick arms often know more than the log shows.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from madqn.offline.logs import Log

FEW_STATES = 6
"""Up to this many, any state may follow any other. Beyond, only moves like those seen."""
_BORROWED_MOVES = 6
_BORROWED_ROWS = 2.0
"""What the same action did in other states weighs as much as this many rows of the log."""


@dataclass(frozen=True, eq=False)
class Events:
    """Moves come first, then choices, then first states. Action 0 is the passive one."""

    pooled: np.ndarray
    """[states, actions, states]: the moves of all arms together."""
    state: np.ndarray
    action: np.ndarray
    next_state: np.ndarray
    borrowed: np.ndarray
    """A move's chance, going by what its action did in all states. These four are [moves]."""
    usual: np.ndarray
    """[events]: a rough chance, the same for all arms. For moves, it is that when left alone."""
    row: np.ndarray
    counts: sparse.csc_array
    """[events, arms]"""

    @classmethod
    def count(cls, log: Log) -> Self:
        shape = states, actions, _ = len(log.states), len(log.actions), len(log.states)
        pair, chosen = log.state * actions + log.action, log.action >= 0
        move = pair[log.moved] * states + log.next_state[log.moved]
        pooled = np.bincount(move, minlength=np.prod(shape)).reshape(shape)
        elsewhere = np.stack([_like_elsewhere(pooled[:, at]) for at in range(actions)], axis=1)
        possible = (pooled + pooled[:, :1] + elsewhere > 0) | (states <= FEW_STATES)
        state, action, next_state = possible.nonzero()

        moves, pairs = len(state), states * actions
        event = np.concatenate(
            [
                (possible.cumsum() - 1)[move],
                moves + pair[chosen],
                moves + pairs + log.state[log.first_rows],
            ],
            dtype=np.int32,
        )
        arm = np.concatenate(
            [log.arm[at] for at in (log.moved, chosen, log.first_rows)], dtype=np.int32
        )
        size = moves + pairs + states, len(log.arms)
        counts = sparse.csc_array((np.ones(len(arm), np.float32), (event, arm)), size)

        choices, firsts = np.split(counts.sum(1)[moves:], [pairs])
        choices = choices.reshape(states, actions)
        passive = _shares(pooled[:, 0] + _BORROWED_ROWS * elsewhere[:, 0] + 0.5 / states)
        usual = [
            passive[state, next_state],
            _shares(choices + _BORROWED_ROWS * _shares(choices.sum(0) + 1)).ravel(),
            _shares(firsts + 1 / states),
        ]
        row = [state * actions + action, pairs + np.arange(pairs) // actions]
        row.append(np.full(states, pairs + states))
        borrowed = elsewhere[state, action, next_state] + 0.1 / (pooled.sum((0, 2))[action] + 1)
        moving = state, action, next_state, borrowed
        return cls(pooled, *moving, np.concatenate(usual), np.concatenate(row), counts)

    @property
    def moves(self) -> int:
        return len(self.state)

    @cached_property
    def rows(self) -> sparse.csr_array:
        """[rows, events]: multiplying by it sums each row."""
        return indicators(self.row).T.tocsr().astype(np.float32)

    @cached_property
    def pairs(self) -> sparse.csr_array:
        """[states * actions, moves]: multiplying by it sums over the next state."""
        return indicators(self.row[: self.moves]).T.tocsr()

    @cached_property
    def _places(self) -> np.ndarray:
        return np.ravel_multi_index((self.state, self.action, self.next_state), self.pooled.shape)

    def move_numbers(self, log: Log, rows: np.ndarray) -> np.ndarray:
        numbers = np.zeros(self.pooled.shape, np.int32)
        numbers.flat[self._places] = np.arange(self.moves)
        return numbers[log.state[rows], log.action[rows], log.next_state[rows]]

    def chances(self, logits: np.ndarray) -> np.ndarray:
        """The softmax over each row of [events, ...]."""
        weights = np.exp(logits.clip(-30, 30))
        weights /= (self.rows @ weights)[self.row]
        return weights

    def transitions(self, chances: np.ndarray) -> np.ndarray:
        """[events, arms] to [arms, states, actions, states]."""
        chances = chances[: self.moves].astype(float)
        chances /= (self.pairs @ chances)[self.row[: self.moves]]  # Beyond single precision.
        P = np.zeros((chances.shape[1], self.pooled.size))
        P[:, self._places] = chances.T
        return P.reshape(-1, *self.pooled.shape)


def indicators(groups: np.ndarray) -> sparse.csr_array:
    """[items, distinct groups], with a 1 where the item is in the group."""
    _, column = np.unique(groups, return_inverse=True)
    return sparse.csr_array((np.ones(len(groups)), (np.arange(len(groups)), column)))


def _shares(counts: np.ndarray) -> np.ndarray:
    return counts / counts.sum(-1, keepdims=True)


def _like_elsewhere(counts: np.ndarray) -> np.ndarray:
    """What an action would do in each state, from its [states, states] moves in all states.

    A repair leads to the same states from anywhere; wear leads the same number of states on.
    The description with the lower entropy is the one that fits.
    """
    states = len(counts)
    if not counts.any():
        return np.eye(states)
    state, next_state = np.indices(counts.shape)
    descriptions = []
    for pattern in (next_state, next_state - state + states):
        shares = _shares(np.bincount(pattern.ravel(), counts.ravel()))
        entropy = -shares[shares > 0] @ np.log(shares[shares > 0])
        shares[np.argsort(-shares, kind="stable")[_BORROWED_MOVES:]] = 0
        descriptions.append((entropy, shares[pattern]))
    likely = min(descriptions, key=lambda description: description[0])[1]
    return _shares(likely + np.diag(~likely.any(1)))
