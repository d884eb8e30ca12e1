"""Following an arm's best policy as the subsidy for resting rises, by parametric pivoting.

Under a fixed policy, the advantage of acting in each state is `gain - price * work`. When one
state changes action, both vectors and `influence = gamma (P1 - P0) (I - gamma P)^-1` change by a
rank-one update. A tableau holds the columns of `influence` as its rows, then `gain` and `work`.

Values are taken relative to that of state 0, whose column in `I - gamma P` then stands for the
average reward. That keeps the matrix well conditioned up to gamma 1.

A rested arm needs no inverse if it is walked from the other end, where every state rests, with
its rewards and prices negated.
"""

import warnings
from typing import NamedTuple

import numpy as np

from madqn.core.jit import kernel, lean_kernel

INDEXABLE, NOT_INDEXABLE, DEGENERATE = range(3)
"""Verdicts. The last is for gamma 1, where an arm that is multichain, or indifferent over a range
of prices, has indices only as a limit."""

TIE = 1e-9
"""Prices this close, as a share of the rewards' span plus their own size, are one price."""

_FLAT = 1e-11
_SINGULAR = 1e-9
_SWITCHES_PER_STATE = 20
_LARGE = 200
"""States. From here on, matrix products beat plain loops."""
_DELAY = 64
"""Rank-one updates that are gathered into one matrix product."""


class Switches(NamedTuple):
    """Each change of action, in order of price."""

    states: np.ndarray
    prices: np.ndarray


class _ActsAgain(Exception):
    """A resting state turned active, and its column had been dropped."""


def walk_arms(
    P0: np.ndarray, P1: np.ndarray, R0: np.ndarray, R1: np.ndarray, gamma: float, rested: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The indices [arms, states] and verdicts [arms]. Rested arms ignore P0, and need R0 = 0.

    Rows are scaled to sum to 1, and an empty row stays put.
    """
    arms, states = R1.shape
    indices, verdicts = np.zeros((arms, states)), np.full(arms, DEGENERATE, np.int8)
    if states < _LARGE:
        _walk_small_arms(P0, P1, R0, R1, gamma, rested, indices, verdicts)
    else:
        for arm in range(arms):
            if found := switches(P0[arm], P1[arm], R0[arm], R1[arm], gamma, rested):
                span = reward_span(R0[arm], R1[arm])
                verdicts[arm] = _tally(*found, span, np.empty((3, states)), indices[arm])
    return (0 - indices if rested else indices), verdicts


def switches(
    P0: np.ndarray, P1: np.ndarray, R0: np.ndarray, R1: np.ndarray, gamma: float, rested: bool
) -> Switches | None:
    """The walk of one arm of any size, or None if it is degenerate."""
    tableau = _large_tableau(P0, P1, R0, R1, gamma, rested)
    if tableau is None:
        return None
    span = reward_span(R0, R1)
    try:
        return _walk_large(tableau.copy(), gamma, span, keep_resting=False)
    except _ActsAgain:
        return _walk_large(tableau, gamma, span, keep_resting=True)


@lean_kernel
def reward_span(R0: np.ndarray, R1: np.ndarray) -> float:
    low, high = np.inf, -np.inf
    for state in range(len(R1)):
        low, high = min(low, R0[state], R1[state]), max(high, R0[state], R1[state])
    return high - low


def _large_tableau(
    P0: np.ndarray, P1: np.ndarray, R0: np.ndarray, R1: np.ndarray, gamma: float, rested: bool
) -> np.ndarray | None:
    from scipy import linalg  # slow to import

    states = len(R1)
    system, tableau = np.empty((states, states)), np.empty((states + 2, states))
    _set_up(P0, P1, gamma, rested, system, tableau)
    if not rested:
        with warnings.catch_warnings(action="ignore", category=linalg.LinAlgWarning):
            factors, swaps = linalg.lu_factor(system.T, overwrite_a=True, check_finite=False)
        if _is_singular(abs(factors.diagonal()).min(), gamma):
            return None
        # In place: LAPACK sees the transposes, which are the matrices as the formula has them.
        influence = tableau[:states].T
        linalg.blas.dtrsm(1.0, factors, influence, side=1, overwrite_b=True)
        linalg.blas.dtrsm(1.0, factors, influence, side=1, lower=1, diag=1, overwrite_b=True)
        for state, other in reversed(list(enumerate(swaps))):
            tableau[[state, other]] = tableau[[other, state]]
    _set_advantages(R0, R1, rested, tableau)
    return tableau


def _walk_large(
    tableau: np.ndarray, gamma: float, span: float, keep_resting: bool
) -> Switches | None:
    """Only a state that changes action needs its column, so resting states' can be dropped."""
    from scipy.linalg.blas import dgemm

    columns, (gain, work) = tableau[:-2], tableau[-2:]
    sides = np.ones(len(gain))
    owners, places = np.arange(len(gain)), np.arange(len(gain))
    shifts, shares = np.empty((_DELAY, len(gain))), np.empty((_DELAY, len(gain)))
    states: list[int] = []
    prices = [-np.inf]
    while len(states) < _SWITCHES_PER_STATE * len(gain):
        kept = len(columns)
        for waiting in range(_DELAY):
            state, price = _next_switch(gain, work, sides, gamma, span)
            if state < 0:
                return None
            if sides[state] < 0 and not keep_resting:
                raise _ActsAgain
            states.append(state)
            prices.append(max(price, prices[-1]))
            side, sides[state] = sides[state], -sides[state]
            if sides.max() < 0:
                return Switches(np.array(states), np.array(prices[1:]))
            column = columns[places[state]] - shares[:waiting, places[state]] @ shifts[:waiting]
            if _is_singular(column[state] + side, gamma):
                return None
            shifts[waiting] = column / (column[state] + side)
            earlier = shifts[:waiting, state] @ shares[:waiting, :kept]
            shares[waiting, :kept] = columns[:, state] - earlier
            tableau[-2:] -= tableau[-2:, state, None] * shifts[waiting]
        for state in [] if keep_resting else states[-_DELAY:]:
            kept -= 1
            place, last = places[state], owners[kept]
            columns[place], shares[:, place] = columns[kept], shares[:, kept]
            owners[place], places[last] = last, place
        columns = columns[:kept]
        dgemm(-1.0, shifts.T, shares[:, :kept], 1.0, columns.T, overwrite_c=True)
    return None


@kernel
def _walk_small_arms(
    P0: np.ndarray,
    P1: np.ndarray,
    R0: np.ndarray,
    R1: np.ndarray,
    gamma: float,
    rested: bool,
    indices: np.ndarray,
    verdicts: np.ndarray,
) -> None:
    size = R1.shape[1]
    system, tableau, notes = np.empty((size, size)), np.empty((size + 2, size)), np.empty((3, size))
    states = np.empty(_SWITCHES_PER_STATE * size, np.int64)
    prices = np.empty(len(states))
    for arm in range(len(R1)):
        _set_up(P0[arm], P1[arm], gamma, rested, system, tableau)
        if rested or _divide(system, tableau, gamma):
            _set_advantages(R0[arm], R1[arm], rested, tableau)
            span = reward_span(R0[arm], R1[arm])
            count = _walk_small(tableau, gamma, span, notes[0], notes[1], states, prices)
            if count:
                verdicts[arm] = _tally(states[:count], prices[:count], span, notes, indices[arm])


@lean_kernel
def _set_up(
    P0: np.ndarray,
    P1: np.ndarray,
    gamma: float,
    rested: bool,
    system: np.ndarray,
    tableau: np.ndarray,
) -> None:
    """Write the transposes of `I - gamma P1` and of `gamma (P1 - P0)`."""
    size = len(system)
    for state in range(size):
        resting = acting = 0.0
        for successor in range(size):
            resting += P0[state, successor]
            acting += P1[state, successor]
        scale0 = 0.0 if rested or resting == 0 else gamma / resting
        scale1 = 0.0 if acting == 0 else gamma / acting
        for successor in range(size):
            moved = scale1 * P1[state, successor]
            system[successor, state] = -moved
            tableau[successor, state] = -moved if rested else moved - scale0 * P0[state, successor]
        stays0, stays1 = gamma * (resting == 0), gamma * (acting == 0)
        system[state, state] += 1 - stays1
        tableau[state, state] += -stays1 if rested else stays1 - stays0
        if not rested:
            system[0, state], tableau[0, state] = 1.0, 0.0


@lean_kernel
def _divide(system: np.ndarray, tableau: np.ndarray, gamma: float) -> bool:
    """Gauss-Jordan elimination, which leaves `influence` in the tableau. False if singular."""
    size = len(system)
    for step in range(size):
        best = step
        for row in range(step + 1, size):
            best = row if abs(system[row, step]) > abs(system[best, step]) else best
        if _is_singular(system[best, step], gamma):
            return False
        scale = 1 / system[best, step]
        for at in range(size):
            system[best, at], system[step, at] = system[step, at], system[best, at] * scale
            tableau[best, at], tableau[step, at] = tableau[step, at], tableau[best, at] * scale
        for row in range(size):
            share = system[row, step]
            if row != step and share != 0:
                _subtract(system[row], share, system[step])
                _subtract(tableau[row], share, tableau[step])
    return True


@lean_kernel
def _set_advantages(R0: np.ndarray, R1: np.ndarray, rested: bool, tableau: np.ndarray) -> None:
    size = len(R1)
    for state in range(size):
        tableau[size, state] = R0[state] - R1[state] if rested else R1[state] - R0[state]
        tableau[size + 1, state] = 1.0
    for column in range(0 if rested else size):
        reward = R1[column] - R1[0]
        for state in range(size):
            tableau[size, state] += tableau[column, state] * reward


@lean_kernel
def _walk_small(
    tableau: np.ndarray,
    gamma: float,
    span: float,
    sides: np.ndarray,
    shift: np.ndarray,
    states: np.ndarray,
    prices: np.ndarray,
) -> int:
    """Record the switches and return their number, or 0 if the arm is degenerate."""
    size = acting = len(sides)
    sides[:] = 1.0
    for count in range(len(states)):
        state, price = _next_switch(tableau[size], tableau[size + 1], sides, gamma, span)
        if state < 0:
            break
        states[count], prices[count] = state, max(price, prices[count - 1]) if count else price
        pivot = tableau[state, state] + sides[state]
        acting -= int(sides[state])
        sides[state] = -sides[state]
        if not acting:
            return count + 1
        if _is_singular(pivot, gamma):
            break
        scale = 1 / pivot
        for at in range(size):
            shift[at] = tableau[state, at] * scale
        for row in range(size + 2):
            _subtract(tableau[row], tableau[row, state], shift)
    return 0


@lean_kernel
def _next_switch(
    gain: np.ndarray, work: np.ndarray, sides: np.ndarray, gamma: float, span: float
) -> tuple[int, float]:
    """The state whose advantage next crosses 0, or -1. `sides` is 1 if acting, -1 if resting."""
    first, lowest = -1, np.inf
    for state in range(len(sides)):
        if gamma == 1 and abs(work[state]) < _SINGULAR and abs(gain[state]) <= _SINGULAR * span:
            return -1, lowest
        # Without branches, which the processor would keep guessing wrong. No NaN is the lowest.
        price = gain[state] / work[state] + (0.0, np.inf)[int(sides[state] * work[state] <= _FLAT)]
        first += (state - first) * (price < lowest)
        lowest = price if price < lowest else lowest
    return first, lowest


@lean_kernel
def _is_singular(pivot: float, gamma: float) -> bool:
    return not abs(pivot) > (_SINGULAR if gamma == 1 else 0.0)


@lean_kernel
def _tally(
    states: np.ndarray, prices: np.ndarray, span: float, notes: np.ndarray, indices: np.ndarray
) -> int:
    """Write the indices and return the verdict.

    A state that changes action several times gets the index that keeps the total length of the
    prices at which it acts. That is continuous in the model, and ties cancel out of it.
    """
    verdict = INDEXABLE
    notes[:] = 0.0
    resting, has_rested, since = notes[0], notes[1], notes[2]
    for at in range(len(states)):
        state, price = states[at], prices[at]
        lasted = price - since[state] > TIE * (span + abs(price))
        if resting[state]:
            has_rested[state] += lasted
        elif has_rested[state] and lasted:
            verdict = NOT_INDEXABLE
        indices[state] += -price if resting[state] else price
        resting[state], since[state] = 1 - resting[state], price
    return verdict


@lean_kernel
def _subtract(row: np.ndarray, share: float, other: np.ndarray) -> None:
    """`row -= share * other`. Unsigned indices spare Numba its test for negative ones."""
    for at in range(np.uint64(len(row))):
        row[at] -= share * other[at]
