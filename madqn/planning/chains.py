"""Exact linear algebra for processes that never end: values, occupancy and policy iteration."""

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

_ALMOST_ONE = 1 - 1e-8
_DENSE_STATES = 200
_DENSE_SHARE = 0.05
_ROUNDS = 1_000


def discount_for(gamma: float) -> float:
    """The average reward is (1 - discount) times the value at a discount just below 1.

    That is right to about six digits, and needs no assumption about the chain's structure.
    """
    return min(gamma, _ALMOST_ONE)


def horizon(gamma: float) -> float:
    """What turns a reward per step into a value. At gamma 1 they are the same thing."""
    return 1 / (1 - gamma) if gamma < 1 else 1.0


def occupancy(P: sparse.csr_array, start: np.ndarray, discount: float) -> np.ndarray:
    """The discounted share of time in each state, which sums to what `start` sums to."""
    visits = _solve(P.T, start, discount)
    return visits * (start.sum() / visits.sum())


def best_q(
    P: sparse.csr_array, rewards: np.ndarray, discount: float, policy: np.ndarray | None = None
) -> np.ndarray:
    """Q* [states, actions], by policy iteration from `policy`.

    P is [states * actions, states], and `rewards` has -inf for illegal actions.
    """
    states = np.arange(len(rewards))
    chosen = rewards.argmax(1) if policy is None else policy
    for _ in range(_ROUNDS):
        values = _solve(P[states * rewards.shape[1] + chosen], rewards[states, chosen], discount)
        q = rewards + discount * (P @ values).reshape(rewards.shape)
        better = q.max(1) > q[states, chosen] + 1e-14 * abs(values).max()
        if not better.any():
            break
        chosen = np.where(better, q.argmax(1), chosen)
    return q


def _solve(P: sparse.sparray, right: np.ndarray, discount: float) -> np.ndarray:
    states = len(right)
    if states <= _DENSE_STATES or P.nnz > _DENSE_SHARE * states**2:
        return np.linalg.solve(np.eye(states) - discount * P.toarray(), right)
    return linalg.spsolve((sparse.eye_array(states) - discount * P).tocsc(), right)
