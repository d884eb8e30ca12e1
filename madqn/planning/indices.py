"""Exact Whittle and Gittins indices of one arm, or of a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from madqn.core.arrays import as_numbers
from madqn.core.errors import InputError
from madqn.core.jit import kernel
from madqn.core.memory import require_memory
from madqn.planning import pivoting

_ROUNDING = 1e-3
_NEAR_ONE = 1 - 0.5 ** np.arange(5, 21)
"""The discounts from which the limit at gamma 1 is extrapolated."""
_ORDERS = 4


class NotIndexable(InputError):
    """Some state rests at one price and acts at a higher one, so it has no index."""

    def __init__(self, arm: Any, state: Any, prices: Sequence[float]) -> None:
        super().__init__(arm, state, prices)
        self.arm, self.state = arm, state
        self.prices = tuple(prices)
        """Where the state changes action: first to resting, then back to acting, and so on."""

    def __str__(self) -> str:
        *first, last = (f"{price:.7g}" for price in self.prices)
        return (
            f"Arm {self.arm} is not indexable: state {self.state} changes action at the prices "
            f"{', '.join(first)} and {last}. A Lagrangian (knapsack) policy needs no indices."
        )


def whittle_indices(
    P0: ArrayLike, P1: ArrayLike, R0: ArrayLike, R1: ArrayLike, gamma: float = 0.9
) -> np.ndarray:
    """[..., S]: the subsidy for resting at which, in each state, resting is as good as acting.

    P0 and P1 are [..., S, S] and R0 and R1 are [..., S], for resting and acting. Leading axes are
    a batch of arms, and broadcast. Gamma 1 gives the limit of the discounted indices, which can
    be infinite where one action has an effect for ever. Raises `NotIndexable`.
    """
    shape, arms = _checked({"P0": P0, "P1": P1}, {"R0": R0, "R1": R1}, gamma)
    indices, verdicts = _walk(arms, float(gamma), rested=False, finite=False)
    for at in np.flatnonzero(verdicts != pivoting.INDEXABLE)[:1]:
        place = tuple(map(int, np.unravel_index(at, shape[:-1])))
        name = place if len(place) > 1 else int(at)
        raise _failure(name, [array[at] for array in arms], float(gamma))
    return indices.reshape(shape)


def gittins_indices(P: ArrayLike, R: ArrayLike, gamma: float = 0.9) -> np.ndarray:
    """[..., S]: the best reward per unit of discounted time that playing from a state can earn.

    This is the rate scale: (1 - gamma) times the retirement value. P is [..., S, S], R [..., S].
    """
    shape, (P, R) = _checked({"P": P}, {"R": R}, gamma)
    return _walk([P, P, np.zeros_like(R), R], float(gamma), True, False)[0].reshape(shape)


def estimate_indices(
    P0: ArrayLike, P1: ArrayLike, R0: ArrayLike, R1: ArrayLike, gamma: float
) -> tuple[np.ndarray, np.ndarray]:
    """Finite indices [..., S] of estimated arms, and whether each arm is indexable [...].

    Nothing is checked. Rows are scaled to sum to 1, so counts will do, and an empty row stays
    put. A state that changes action at the prices a < b < c gets a - b + c. An index that is
    infinite at gamma 1 gets its value at a discount of 0.97.
    """
    shape, arms = _batch([np.asarray(P0), np.asarray(P1)], [np.asarray(R0), np.asarray(R1)])
    indices, verdicts = _walk(arms, float(gamma), rested=False, finite=True)
    return indices.reshape(shape), (verdicts == pivoting.INDEXABLE).reshape(shape[:-1])


def estimate_gittins(P: ArrayLike, R: ArrayLike, gamma: float) -> np.ndarray:
    """As `estimate_indices`, for rested arms, which are always indexable."""
    shape, (P, R) = _batch([np.asarray(P)], [np.asarray(R)])
    return _walk([P, P, np.zeros_like(R), R], float(gamma), True, True)[0].reshape(shape)


def _walk(
    arms: list[np.ndarray], gamma: float, rested: bool, finite: bool
) -> tuple[np.ndarray, np.ndarray]:
    P0, P1, R0, R1 = arms
    indices, verdicts = pivoting.walk_arms(P0, P1, R0, R1, gamma, rested)
    (degenerate,) = (verdicts == pivoting.DEGENERATE).nonzero()
    if len(degenerate):
        left = [array[degenerate] for array in arms]
        indices[degenerate], verdicts[degenerate] = _limit(left, rested, finite)
    return (np.nan_to_num(indices, copy=False) if finite else indices), verdicts


def _limit(arms: list[np.ndarray], rested: bool, finite: bool) -> tuple[np.ndarray, np.ndarray]:
    """Richardson extrapolation to gamma 1, of which the steadiest entry is taken (Ridders)."""
    P0, P1, R0, R1 = arms
    walks = [pivoting.walk_arms(P0, P1, R0, R1, gamma, rested) for gamma in _NEAR_ONE]
    table = discounted = np.stack([indices for indices, _ in walks])
    estimates, errors = [], []
    for order in range(1, _ORDERS + 1):
        table = table[1:] + np.diff(table, axis=0) / (2**order - 1)
        steps = abs(np.diff(table, axis=0))
        estimates.append(table[1:-1])
        errors.append(np.maximum(steps[1:], steps[:-1]))
    candidates = np.concatenate(estimates)
    # An index can be steady over a range of discounts and still move later, so a candidate must
    # also agree with the discount nearest to 1, as far as that one is to be trusted.
    moves = np.diff(discounted[-4:], axis=0)
    doubt = np.maximum(abs(candidates - discounted[-1]) - 4 * abs(moves).max(0), 0)
    steadiest = (np.concatenate(errors) + doubt).argmin(0)
    indices = np.take_along_axis(candidates, steadiest[None], 0)[0]

    span = np.ptp(np.concatenate([R0, R1], 1), axis=1, keepdims=True)
    growing = (moves[1:] * moves[:-1] > 1.5 * moves[:-1] ** 2).all(0) & (abs(moves[-1]) > span)
    unbounded = discounted[0] if finite else np.copysign(np.inf, moves[-1])
    return np.where(growing, unbounded, indices), walks[len(walks) // 2][1]


def _failure(name: Any, arm: list[np.ndarray], gamma: float) -> InputError:
    """Walk the arm again, to find the state with the clearest second spell of acting."""
    P0, P1, R0, R1 = arm
    for discount in (gamma, _NEAR_ONE[len(_NEAR_ONE) // 2]):
        if found := pivoting.switches(P0, P1, R0, R1, discount, rested=False):
            changes = [found.prices[found.states == state] for state in range(len(R0))]
            spells = [np.diff(prices).reshape(-1, 2) for prices in changes]
            state = int(np.argmax([lengths.sum(0).min() for lengths in spells]))
            return NotIndexable(name, state, changes[state].tolist())
    return InputError(f"Arm {name}: rounding hides its indices at gamma {gamma}; use a lower one.")


def _batch(
    matrices: list[np.ndarray], rewards: list[np.ndarray]
) -> tuple[tuple[int, ...], list[np.ndarray]]:
    """The shape of the answer, and each array with exactly one leading axis."""
    shape = np.broadcast_shapes(*(P.shape[:-1] for P in matrices), *(R.shape for R in rewards))
    targets = [(*shape, shape[-1])] * len(matrices) + [shape] * len(rewards)
    arrays = []
    for array, target in zip(matrices + rewards, targets, strict=True):
        whole = array if array.shape == target else np.broadcast_to(array, target)
        arrays.append(
            np.require(whole, np.float64, ["C", "W"]).reshape(-1, *target[len(shape) - 1 :])
        )
    return shape, arrays


def _checked(
    transitions: dict[str, Any], payments: dict[str, Any], gamma: float
) -> tuple[tuple[int, ...], list[np.ndarray]]:
    if not 0 <= gamma <= 1:
        raise InputError(f"gamma must be from 0 to 1, not {gamma}.")
    matrices = {
        name: as_numbers(P.toarray() if hasattr(P, "toarray") else P, name)
        for name, P in transitions.items()
    }
    rewards = {name: as_numbers(R, name) for name, R in payments.items()}
    first = next(iter(matrices.values()))
    states = first.shape[-1] if first.ndim else 0
    for name, P in matrices.items():
        if P.shape[-2:] != (states, states) or not states:
            raise InputError(f"{name} must be [..., states, states], not {P.shape}.")
        _check_rows(P, name)
    for name, R in rewards.items():
        if R.shape[-1:] not in ((), (states,)):
            raise InputError(f"{name} must be [..., {states}], one reward a state, not {R.shape}.")
        for at in np.argwhere(~np.isfinite(np.atleast_1d(R)))[:1]:
            raise InputError(f"{name}, {_row(at)}: the reward is {np.atleast_1d(R)[*at]}.")
    require_memory(6 * 8 * states**2, f"An arm of {states:,} states")
    try:
        return _batch(list(matrices.values()), list(rewards.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in (matrices | rewards).items())
        raise InputError(f"The leading axes count the arms, and must agree: {shapes}.") from None


def _check_rows(P: np.ndarray, name: str) -> None:
    wrong = _first_wrong_row(np.require(P, None, ["C", "W"]).reshape(-1, P.shape[-1]))
    if wrong < 0:
        return
    at = np.unravel_index(wrong, P.shape[:-1])
    row, where = P[at], f"{name}, {_row(at)}"
    for entry in row[~(row >= 0)][:1]:
        raise InputError(f"{where}: {entry} is not a probability.")
    hint = ""
    if np.allclose(P[at[:-1]].sum(0), 1, atol=_ROUNDING):
        hint = " The columns do: transpose it, so that a row holds the chances from one state."
    elif row.sum() > 1 and (row == row.round()).all():
        hint = " If these are counts, divide each row by its sum."
    raise InputError(f"{where}: the probabilities sum to {row.sum():.6g}, not 1.{hint}")


def _row(at: Any) -> str:
    *arm, row = map(int, at)
    return f"arm {arm[0] if len(arm) == 1 else tuple(arm)}, row {row}" if arm else f"row {row}"


@kernel
def _first_wrong_row(rows: np.ndarray) -> int:
    for row in range(len(rows)):
        total = lowest = 0.0
        for at in range(rows.shape[1]):
            total += rows[row, at]
            lowest = min(lowest, rows[row, at])
        if lowest < 0 or not abs(total - 1) <= _ROUNDING:
            return row
    return -1
