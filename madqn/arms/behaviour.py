"""What is found out about a policy over all arms, exactly or by simulation."""

from typing import NamedTuple

import numpy as np

from madqn.core.jit import lean_kernel


class Behaviour(NamedTuple):
    """Means are over time, weighted by the discount."""

    value: float
    half_width: float
    """Of a 95% interval for the value; 0 if it is exact."""
    usage: np.ndarray
    """[states, actions]: the mean number of arms that are in a state and take an action."""
    wrong: float = np.nan
    price: float = np.nan


@lean_kernel
def wrong_share(
    ranks: np.ndarray, arm_states: np.ndarray, actions: np.ndarray, tally: np.ndarray
) -> float:
    """The share of the active arms that the exact index policy would swap for others.

    `ranks` [states] is 0 for the highest exact index. `tally` [2, ranks] is scratch space.
    """
    tally[:] = 0
    active = 0
    for arm in range(len(arm_states)):
        tally[actions[arm], ranks[arm_states[arm]]] += 1
        active += actions[arm]
    places, right = active, 0
    for rank in range(tally.shape[1]):
        right += min(tally[1, rank], places)
        places -= tally[0, rank] + tally[1, rank]
        if places <= 0:
            break
    return 1 - right / active
