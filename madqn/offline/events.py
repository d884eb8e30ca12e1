"""What can be seen of an arm, and how often each arm showed it.

An event is a move (state, action, next state), a choice of action, a first state, or a passive move
out of season. Events that exclude each other form a row, whose chances sum to 1. Choices and first
states are events because they tell what kind of arm it is.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from madqn.offline.logs import Log
from madqn.offline.picks import first_picks
from madqn.offline.seasons import off_season

FEW_STATES = 6
"""Up to this many, any state may follow any other. Beyond, only moves like those seen."""
_BORROWED_MOVES = 6
_BORROWED_ROWS = 2.0
"""What the same action did in other states weighs as much as this many rows of the log."""
_FEW_VISITS = 10


@dataclass(frozen=True, eq=False)
class Events:
    """Moves come first, then choices, first states and moves out of season. Action 0 is passive."""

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
    choices: int
    off_season: np.ndarray
    """For each move out of season, the same move in season."""
    absorbing: np.ndarray
    """[states]"""

    @classmethod
    def count(cls, log: Log) -> Self:
        shape = states, actions, _ = log.state_count, len(log.actions), log.state_count
        move = ((log.state * actions + log.action) * states + log.next_state)[log.moved]
        pooled = np.bincount(move, minlength=np.prod(shape)).reshape(shape)
        elsewhere = np.stack([_like_elsewhere(pooled[:, at]) for at in range(actions)], axis=1)
        possible = (pooled + pooled[:, :1] + elsewhere > 0) | (states <= FEW_STATES)
        absorbing = _absorbing(log, pooled)
        possible[absorbing] = _staying(pooled)[absorbing, None]
        state, action, next_state = possible.nonzero()
        passive = _shares(pooled[:, 0] + _BORROWED_ROWS * elsewhere[:, 0] + 0.5 / states)
        passive[absorbing] = _shares(passive * possible[:, 0])[absorbing]
        borrowed = elsewhere[state, action, next_state] + 0.1 / (pooled.sum((0, 2))[action] + 1)

        def by_arm(event: np.ndarray, rows: np.ndarray, size: int) -> sparse.csr_array:
            ones, places = np.ones(len(event), np.float32), (event.astype(np.int32), arm[rows])
            return sparse.csr_array((ones, places), (size, len(log.arms)))

        arm, number = log.arm.astype(np.int32), (possible.cumsum(dtype=np.int32) - 1)[move]
        moves = by_arm(number, log.moved, len(state))
        twins, twin_moves = np.zeros(0, int), moves[:0]
        if (shares := off_season(log)) is not None:
            weights = (shares[log.period_numbers, log.state] * (log.action == 0))[log.moved]
            aside = sparse.csr_array((weights, (number, arm[log.moved])), moves.shape, np.float32)
            (twins,) = (action == 0).nonzero()
            moves, twin_moves = moves - aside, aside[twins]

        picks, stratum = first_picks(log)
        strata = stratum.max() + 1
        choices = by_arm(stratum * actions + log.action[picks], picks, strata * actions)
        chosen = choices.sum(1).reshape(strata, actions)
        firsts = by_arm(log.state[log.first_rows], log.first_rows, states)

        usual = [
            passive[state, next_state],
            _shares(chosen + _BORROWED_ROWS * _shares(chosen.sum(0) + 1)).ravel(),
            _shares(firsts.sum(1) + 1 / states),
            passive[state, next_state][twins],
        ]
        pairs = states * actions
        row = [
            state * actions + action,
            pairs + np.arange(chosen.size) // actions,
            np.full(states, pairs + strata),
            pairs + strata + 1 + state[twins],
        ]
        return cls(
            *(pooled, state, action, next_state, borrowed),
            usual=np.concatenate(usual),
            row=np.concatenate(row),
            counts=sparse.vstack([moves, choices, firsts, twin_moves], "csc"),
            choices=chosen.size,
            off_season=twins,
            absorbing=absorbing,
        )

    @cached_property
    def in_season(self) -> np.ndarray:
        """[events]: each event itself or, for a move out of season, the same move in season."""
        return np.append(np.arange(len(self.row) - len(self.off_season)), self.off_season)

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


def _absorbing(log: Log, pooled: np.ndarray) -> np.ndarray:
    """[states]: those that no arm was seen to leave, unless by ending."""
    moves = pooled.sum(1)
    np.fill_diagonal(moves, 0)
    left = moves[:, : len(log.states)].any(1)
    # On a long scale, some steps are only just being reached.
    new = (np.bincount(log.state, minlength=len(moves)) < _FEW_VISITS) & ~log.last_stops
    new[len(log.states) :] = False
    return ~left & ~(new & (len(log.states) > FEW_STATES))


def _staying(pooled: np.ndarray) -> np.ndarray:
    """[states, states]: the moves that were seen from each state or, with none, staying put."""
    seen = pooled.sum(1) > 0
    return seen | np.diag(~seen.any(1))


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
