"""Exact values of a known MDP."""

from dataclasses import dataclass

import numpy as np
import torch

from madqn.core.errors import InputError
from madqn.core.formulas import bellman_target
from madqn.core.mdp import MDP
from madqn.planning.iteration import iterate

_ROUNDS_BETWEEN_CHECKS = 50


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

    By default the tolerance is 1e-10 of the largest value that the rewards allow, or what rounding
    leaves.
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
        share = max(1e-10, 1e-14 / (1 - gamma))
        tolerance = tolerance or share * float(mdp.rewards.abs().max()) / (1 - gamma)
        values = _discounted(mdp, rewards, gamma, tolerance)
    expected = mdp.expect(torch.from_numpy(values)[None, None])[0, 0].numpy()
    q_values = bellman_target(rewards, 0.0, gamma, expected)
    return Solution(values, q_values, q_values.argmax(1) if policy is None else policy)


def _discounted(mdp: MDP, rewards: np.ndarray, gamma: float, tolerance: float) -> np.ndarray:
    conserving = mdp.outcomes is not None and not mdp.outcomes.terminated.any()
    # Sweeps in place are sure to converge from below. Synchronous ones do from anywhere.
    values = np.full(mdp.states, 0.0 if conserving else min(rewards.max(1).min(), 0) / (1 - gamma))
    rows = (mdp.offsets.numpy(), mdp.successors.numpy(), mdp.probabilities.numpy())
    while True:
        bound = iterate(
            *rows, rewards, float(gamma), values, tolerance / 2, _ROUNDS_BETWEEN_CHECKS, conserving
        )
        rounding = 2 * np.spacing(abs(values).max()) / (1 - gamma) if values.any() else 0
        if bound + rounding <= tolerance:
            return values
        if bound <= max(4 * rounding, tolerance / 2):
            raise InputError(
                f"Rounding does not allow a tolerance of {tolerance:g} at gamma {gamma}; "
                f"use {10 * rounding:.0e} or more."
            )
