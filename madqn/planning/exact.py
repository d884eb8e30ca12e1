"""Exact values of a known MDP."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from madqn.core.errors import InputError
from madqn.core.formulas import bellman_target
from madqn.core.mdp import MDP
from madqn.planning.iteration import iterate

_ROUNDS_BETWEEN_CHECKS = 50
_PATIENCE = 20
"""Sweeps give way to linear algebra once they would need more than this many further checks."""
_SHARE, _COARSEST = 1e-9, 1e-7
"""The default tolerance is this share of the largest value, and no coarser than that."""
_FEWEST_DIGITS = 1e-4


@dataclass(frozen=True)
class Solution:
    values: np.ndarray
    """[states]"""
    q_values: np.ndarray
    """[states, actions], with -inf for illegal actions."""
    policy: np.ndarray
    """[states]: a best action."""


def solve_mdp(mdp: MDP, gamma: float, tolerance: float | None = None) -> Solution:
    """Values and Q-values within `tolerance` of the optimal ones, for a batch of one.

    By default the tolerance follows the scale of the values, as far as rounding allows.
    """
    if not 0 <= gamma <= 1:
        raise InputError(f"gamma must be from 0 to 1, not {gamma}.")
    if tolerance is not None and not tolerance > 0:
        raise InputError(f"tolerance must be above 0, not {tolerance}.")
    rewards = mdp.rewards[0].where(mdp.legal[0], -torch.inf).numpy()
    policy = None
    if gamma == 1:
        from madqn.planning.undiscounted import total_reward  # SciPy is slow to import

        values, policy = total_reward(mdp, tolerance or np.inf)
    else:
        values = _discounted(mdp, rewards, gamma, tolerance)
    expected = mdp.expect(torch.from_numpy(values)[None, None])[0, 0].numpy()
    q_values = bellman_target(rewards, 0.0, gamma, expected)
    return Solution(values, q_values, q_values.argmax(1) if policy is None else policy)


def _discounted(mdp: MDP, rewards: np.ndarray, gamma: float, asked: float | None) -> np.ndarray:
    conserving = mdp.outcomes is not None and not mdp.outcomes.terminated.any()
    best = rewards.max(1)
    # Sweeps in place are sure to converge from below. Synchronous ones do from anywhere.
    values = np.full(mdp.states, 0.0 if conserving else min(best.min(), 0) / (1 - gamma))
    rows = (mdp.offsets.numpy(), mdp.successors.numpy(), mdp.probabilities.numpy())
    largest, bound, slow = abs(best).max(), np.inf, False
    checks = due = 0
    while True:
        tolerance, before = asked or min(_SHARE * largest, _COARSEST), bound
        checks += 1
        if slow and checks >= due:
            if _evaluate_greedy(mdp, rewards, gamma, values):
                conserving = False  # From a policy's values, sweeps in place spread a gain fastest.
            else:
                due = 2 * checks
        bound = iterate(
            *rows, rewards, float(gamma), values, tolerance / 2, _ROUNDS_BETWEEN_CHECKS, conserving
        )
        largest = abs(values).max()
        rounding = 2 * np.spacing(largest) / (1 - gamma) if largest else 0
        if bound + rounding <= (asked or min(_SHARE * largest, _COARSEST)):
            return values
        if bound <= 4 * rounding or (asked and bound <= asked / 2):
            if asked is None and rounding <= _FEWEST_DIGITS * largest:
                return values
            raise InputError(
                f"Rounding does not allow a tolerance of {tolerance:g} at gamma {gamma}; "
                f"use {10 * rounding:.0e} or more."
            )
        goal = max(tolerance, rounding)
        slow = slow or bound * min(bound / before, 1) ** _PATIENCE > goal


def _evaluate_greedy(mdp: MDP, rewards: np.ndarray, gamma: float, values: np.ndarray) -> bool:
    """A step of policy iteration, unless it would take longer than all the sweeps that it saves."""
    from madqn.planning.chains import TooMuchWork, total  # SciPy is slow to import
    from madqn.planning.undiscounted import transition_matrix

    P = transition_matrix(mdp)
    q = bellman_target(rewards, 0.0, gamma, (P @ values).reshape(rewards.shape))
    chain = P[np.arange(mdp.states) * mdp.actions + q.argmax(1)]
    sweeping = math.log(1 / _SHARE) / (1 - gamma) * P.nnz
    try:
        # Solving for the correction lets each step mend the rounding of the one before.
        values += total(gamma * chain, (q.max(1) - values)[None], sweeping)[0]
    except TooMuchWork:
        return False
    return True
