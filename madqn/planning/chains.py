"""Exact linear algebra for Markov chains: values, occupancy and policy iteration."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

_ALMOST_ONE = 1 - 1e-8
_DENSE_STATES = 200
_DENSE_SHARE = 0.05
_ROUNDS = 1_000
_KRYLOV_STEPS = 200
_RESIDUAL = 1e-14
_POWER_STEPS = 3


def discount_for(gamma: float) -> float:
    """The average reward is (1 - discount) times the value at a discount just below 1.

    That needs no assumption about the chain's structure. It is off by 1e-8 for each step that
    the chain takes to settle.
    """
    return min(gamma, _ALMOST_ONE)


def horizon(gamma: float) -> float:
    """What turns a reward per step into a value. At gamma 1 they are the same thing."""
    return 1 / (1 - gamma) if gamma < 1 else 1.0


def occupancy(P: sparse.csr_array, start: np.ndarray, gamma: float) -> np.ndarray:
    """The discounted share of time in each state, which sums to what `start` sums to."""
    visits = start
    # At gamma 1 a second pass, from where the first one ends, squares its small error.
    for _ in range(1 + (gamma == 1)):
        visits = _solve(P.T, visits, discount_for(gamma))
        visits *= start.sum() / visits.sum()
    return visits


def settling_time(P: sparse.csr_array, reached: np.ndarray, discount: float) -> float:
    """About the steps in which the chain's slowest transient among `reached` falls by a factor e.

    It is a power iteration on the deviation matrix, so periodic and multichain P are fine.
    """
    drift, steps = np.random.default_rng(0).random(len(reached)) * reached, 1.0
    for _ in range(_POWER_STEPS):
        if not drift.any():
            return 1.0
        visits = _solve(P.T, drift / abs(drift).sum(), discount)
        drift = visits - (1 - discount) * _solve(P.T, visits, discount)
        steps = abs(drift).sum()
    return float(steps)


def recurrent_pairs(P: sparse.csr_array, legal: np.ndarray) -> np.ndarray:
    """[states, actions]: those that some policy can take for ever (the end components)."""
    states, actions = legal.shape
    pair, successor = P.nonzero()
    kept = legal.flatten()
    while True:
        used = kept[pair]
        edges = pair[used] // actions, successor[used]
        graph = sparse.csr_array((np.ones(used.sum()), edges), (states, states))
        component = csgraph.connected_components(graph, connection="strong")[1]
        leaving = pair[used][component[edges[0]] != component[edges[1]]]
        if not len(leaving):
            return kept.reshape(legal.shape)
        kept[leaving] = False


class TooMuchWork(Exception):
    """A linear system could be solved only with more operations than were allowed."""


def total(chain: sparse.csr_array, rewards: np.ndarray, work: float = np.inf) -> np.ndarray:
    """The sums of each of `rewards` [kinds, states] over a chain that ends, from each state."""
    system = sparse.eye_array(chain.shape[0], format="csr") - chain
    # Krylov steps suit chains that mix fast, where a factorisation fills in, and vice versa.
    with np.errstate(all="ignore"):
        sizes = abs(rewards).max(1, keepdims=True).clip(np.finfo(float).tiny)
        sides = rewards / sizes  # SciPy's tests for a breakdown are absolute.
        sums = np.stack(
            [linalg.bicgstab(system, b, rtol=1e-15, maxiter=_KRYLOV_STEPS)[0] for b in sides]
        )
        residuals = abs(sums @ system.T - sides).max(1)
    if not (residuals <= _RESIDUAL * abs(sums).max(1)).all():
        if work < np.inf and _factoring_work(system) > work:
            raise TooMuchWork
        sums = linalg.splu(system.tocsc()).solve(sides.T).T
    return sums * sizes


def _factoring_work(system: sparse.csr_array) -> float:
    """Roughly the most operations that it takes: those within the band, once that is narrowed."""
    links = (abs(system) + abs(system).T).tocsr()
    place = csgraph.reverse_cuthill_mckee(links, symmetric_mode=True).argsort()
    widths = place - np.minimum.reduceat(place[links.indices], links.indptr[:-1])
    return float(np.square(widths, dtype=float).sum())


def best_q(
    P: sparse.csr_array, rewards: np.ndarray, discount: float, policy: np.ndarray | None = None
) -> np.ndarray:
    """Q* [states, actions], by policy iteration from `policy`.

    P is [states * actions, states], and `rewards` has -inf for illegal actions.
    """
    states = np.arange(len(rewards))
    chosen = rewards.argmax(1) if policy is None else policy
    for _ in range(_ROUNDS + len(states)):  # News may travel one state a round.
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
