"""Reading a true model from the matrices that users have."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from madqn.core.errors import InputError
from madqn.core.outcomes import Outcomes


def as_numbers(values: ArrayLike, name: str) -> np.ndarray:
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array of numbers: {error}") from None


def outcomes_from_arrays(
    P: Any, R: ArrayLike, start: ArrayLike | None = None, terminal: ArrayLike | None = None
) -> Outcomes:
    """See `MDP.from_arrays`."""
    states, actions, pair, next_state, probability = _entries(P)
    state, action = np.divmod(pair, actions)
    R = as_numbers(R, "R")
    if R.shape == (states, actions):
        reward = R[state, action]
    elif R.shape == (states, actions, states):
        reward = R[state, action, next_state]
    else:
        raise InputError(
            f"R has the shape {R.shape}; P asks for {states, actions} or {states, actions, states}."
        )

    ends = np.zeros(states) if terminal is None else as_numbers(terminal, "terminal")
    if ends.shape != (states,) or not np.isin(ends, (0, 1)).all():
        raise InputError(f"terminal needs one true or false for each of the {states} states.")
    empty = (np.bincount(pair, minlength=states * actions) == 0).reshape(states, actions)
    for at in np.argwhere(empty & (ends == 0)[:, None])[:1]:
        raise InputError(
            f"State {at[0]}, action {at[1]}: the probabilities sum to 0, not 1. "
            "If episodes end there, mark the state in terminal."
        )
    columns = [state, action, next_state, probability, reward]
    if ends.any():
        columns = [column[ends[state] == 0] for column in columns]
    state, action, next_state, probability, reward = columns
    return Outcomes.collect(
        (states, actions), state, action, next_state, probability, reward, start=start
    )


def _entries(P: Any) -> tuple[int, int, np.ndarray, np.ndarray, np.ndarray]:
    """The sizes of P, then the row, column and value of each entry that is not 0."""
    if hasattr(P, "tocoo"):
        if P.ndim != 2 or 0 in P.shape or P.shape[0] % P.shape[1]:
            raise InputError(f"A sparse P must be [states * actions, states], not {P.shape}.")
        entries = P.tocoo()
        return P.shape[1], P.shape[0] // P.shape[1], entries.row, entries.col, entries.data
    P = as_numbers(P, "P")
    if P.ndim != 3 or P.shape[0] != P.shape[2] or not P.size:
        raise InputError(f"P must be [states, actions, states], not {P.shape}.")
    rows = P.reshape(-1, len(P))
    pair, next_state = rows.nonzero()
    return len(P), P.shape[1], pair, next_state, rows[pair, next_state]
