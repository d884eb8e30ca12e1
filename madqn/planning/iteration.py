"""Modified policy iteration for a discount below 1, stopped by a bound on its error."""

import numpy as np

from madqn.core.formulas import bellman_target
from madqn.core.jit import kernel, lean_kernel

_MOST_POLICY_SWEEPS = 9
_FORCING = 0.1
"""A policy that may yet change is evaluated only until its error has fallen by this much."""


@kernel
def iterate(
    offsets: np.ndarray,
    successors: np.ndarray,
    probabilities: np.ndarray,
    rewards: np.ndarray,
    gamma: float,
    values: np.ndarray,
    tolerance: float,
    rounds: int,
    conserving: bool,
) -> float:
    """Bring `values` within `tolerance` of the optimum of one MDP. Returns the bound reached.

    `rewards` is [states, actions], with -inf for illegal actions. Where no episode ever ends
    (`conserving`), synchronous sweeps leave an error that is nearly the same in every state, which
    the span bound removes. Elsewhere sweeps work in place and in alternate directions, which
    carries values along a chain of states in one pass.
    """
    states, actions = rewards.shape
    policy = np.empty(states, np.int64)
    updated = np.empty(states) if conserving else values
    # The greedy policy's rows, copied together so that its sweeps read memory in order.
    own_offsets = np.zeros(states + 1, np.int64)
    own_successors, own_probabilities = np.empty_like(successors), np.empty_like(probabilities)
    own_rewards = np.empty((states, 1))
    unused = np.empty_like(policy)
    horizon = gamma / (1 - gamma)
    bound = first = np.inf
    for number in range(rounds):
        low, high = _sweep(
            offsets, successors, probabilities, rewards, gamma, values, updated, policy, number % 2
        )
        shift = (low + high) / 2 if conserving else 0.0
        bound = horizon * max(high - shift, shift - low)
        if bound <= tolerance or number == rounds - 1:
            for state in range(states):
                values[state] = updated[state] + horizon * shift
            break
        size = 0
        for state in range(states):
            row = state * actions + policy[state]
            for at in range(offsets[row], offsets[row + 1]):
                own_successors[size], own_probabilities[size] = successors[at], probabilities[at]
                size += 1
            own_offsets[state + 1] = size
            own_rewards[state, 0] = rewards[state, policy[state]]
        # Each round about squares the error, so later ones are worth more sweeps.
        first = bound if number == 0 else first
        wanted = max(bound * _FORCING * min(bound / first, 1.0) ** 0.5, tolerance / 2)
        for sweep in range(_MOST_POLICY_SWEEPS * (3 if conserving else 1)):
            source, result = (values, updated) if sweep % 2 else (updated, values)
            low, high = _sweep(
                own_offsets,
                own_successors,
                own_probabilities,
                own_rewards,
                gamma,
                source,
                result,
                unused,
                (number + sweep + 1) % 2,
            )
            if conserving and sweep % 2 == 0 and horizon * (high - low) / 2 <= wanted:
                break
    return bound


@lean_kernel
def _sweep(
    offsets: np.ndarray,
    successors: np.ndarray,
    probabilities: np.ndarray,
    rewards: np.ndarray,
    gamma: float,
    source: np.ndarray,
    result: np.ndarray,
    policy: np.ndarray,
    forward: int,
) -> tuple[float, float]:
    """One Bellman sweep. Returns the least and the greatest change."""
    states, actions = rewards.shape
    low, high = np.inf, -np.inf
    for position in range(states):
        # Unsigned indices spare Numba its test for negative ones.
        state = np.uint64(position if forward else states - 1 - position)
        best, choice = -np.inf, 0
        for action in range(actions):
            row = np.uint64(np.int64(state) * actions + action)
            expected = 0.0
            for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + np.uint64(1)])):
                expected += probabilities[at] * source[np.uint32(successors[at])]
            value = bellman_target(rewards[state, action], 0.0, gamma, expected)
            choice = action if value > best else choice
            best = max(best, value)
        change = best - source[state]
        low, high = min(low, change), max(high, change)
        result[state], policy[state] = best, choice
    return low, high
