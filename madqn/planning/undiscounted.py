"""Total reward at gamma 1, by policy iteration over policies that end."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from madqn.core.errors import InputError, Unbounded
from madqn.core.mdp import MDP
from madqn.planning import chains

_ROUNDING = 1e-12


def transition_matrix(mdp: MDP) -> sparse.csr_array:
    """[states * actions, states], for a batch of one."""
    parts = (part.numpy().copy() for part in (mdp.probabilities, mdp.successors, mdp.offsets))
    matrix = sparse.csr_array(tuple(parts), shape=(mdp.states * mdp.actions, mdp.states))
    matrix.eliminate_zeros()
    return matrix


def total_reward(mdp: MDP, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """The optimal values, and a policy that attains them.

    A policy that is greedy for the values need not do: it may go round a loop that pays nothing.
    """
    P, states, actions = transition_matrix(mdp), mdp.states, mdp.actions
    rewards = mdp.rewards[0].where(mdp.legal[0], -np.inf).numpy()
    ending = mdp.legal[0].numpy() & (mdp.survival[0].numpy() < 1 - _ROUNDING)
    idle = _idle_pairs(P, rewards)
    # Idling for ever is worth 0, so it is offered as stopping.
    stopped = idle.any(1)
    policy = _towards(P, ending | idle, np.isfinite(rewards))
    if (policy < 0).any():
        raise Unbounded(
            f"With gamma 1 the value of state {policy.argmin()} is not finite: no policy ever "
            "ends from there. Use a gamma below 1, or mark the terminal states."
        )
    every = np.arange(states)
    while True:
        chain = sparse.diags_array(1.0 - stopped) @ P[every * actions + policy]
        loops = _towards(chain, (stopped | ending[every, policy])[:, None], True) < 0
        if loops.any():
            raise Unbounded(
                f"With gamma 1 the value of state {loops.argmax()} is infinite: a policy can "
                "loop from there and be paid for ever. Use a gamma below 1."
            )
        earned = np.where(stopped, 0, rewards[every, policy])
        values, durations = chains.total(chain, np.stack([earned, np.ones(states)]))
        q = rewards + (P @ values).reshape(states, actions)
        gain = q.max(1) - values
        # Going on until only rounding is left to gain makes the answer exact.
        rounding = _ROUNDING * abs(values).max()
        better = gain > 8 * rounding
        if not better.any():
            if rounding * 1e-3 * durations.max() > tolerance:
                raise InputError(f"Rounding does not allow a tolerance of {tolerance:g} here.")
            return values, np.where(stopped, idle.argmax(1), policy)
        policy = np.where(better, q.argmax(1), policy)
        stopped &= ~better


def _idle_pairs(P: sparse.csr_array, rewards: np.ndarray) -> np.ndarray:
    """The pairs after which every reward can be 0."""
    idle = rewards == 0
    while True:
        kept = idle & (P @ ~idle.any(1) == 0).reshape(idle.shape)
        if (kept == idle).all():
            return idle
        idle = kept


def _towards(P: sparse.csr_array, exits: np.ndarray, legal: np.ndarray | bool) -> np.ndarray:
    """For each state, an action that may bring it closer to an exit; -1 if there is none."""
    states, actions = exits.shape
    pair, successor = P.nonzero()
    (allowed,), (leaving,) = (
        np.broadcast_to(legal, exits.shape).ravel().nonzero(),
        exits.ravel().nonzero(),
    )
    # Search backwards through a graph whose nodes are the states, the pairs and one root.
    root = states + exits.size
    sources = np.concatenate([successor, states + allowed, np.full(len(leaving), root)])
    targets = np.concatenate([states + pair, allowed // actions, states + leaving])
    graph = sparse.csr_array((np.ones(len(sources)), (sources, targets)), shape=(root + 1,) * 2)
    found_from = csgraph.breadth_first_order(graph, root)[1][:states]
    return np.where(found_from < 0, -1, (found_from - states) % actions)
