"""Problems whose large reward is too far away for random actions to find."""

import numpy as np
from pydantic import NonNegativeInt

from madqn.core.memory import require_memory
from madqn.core.outcomes import Outcomes
from madqn.core.problem import Problem
from madqn.problems.options import TwoOrMore

_BYTES_PER_STATE = 600


def riverswim(size: TwoOrMore = 6) -> Problem:
    """Left always works, and pays a little at the bank. Right is against the current."""
    require_memory(size * _BYTES_PER_STATE, f"A river of size {size:,}")
    state = np.arange(size)[:, None, None]
    chance = np.tile([[1, 0, 0], [0.05, 0.6, 0.35]], (size, 1, 1))  # Down, stay, up.
    chance[0, 1], chance[-1, 1] = (0, 0.4, 0.6), (0.4, 0.6, 0)
    reward = np.zeros_like(chance)
    reward[0, 0, 0], reward[-1, 1, 1] = 0.005, 1
    landing = np.clip(state + np.array([-1, 0, 1]), 0, size - 1)
    outcomes = Outcomes.collect((size, 2), state, np.arange(2)[:, None], landing, chance, reward)
    return Problem.from_outcomes("riverswim", outcomes, time_limit=max(100, 10 * size))


def deepsea(size: TwoOrMore = 10, seed: NonNegativeInt = 0) -> Problem:
    """One row down a step. `seed` draws which action of each cell moves right, at a small cost."""
    require_memory(size**2 * _BYTES_PER_STATE, f"A sea of size {size:,}")
    cell, action, last = np.arange(size**2)[:, None], np.arange(2), size - 1
    row, column = np.divmod(cell, size)
    right = action == np.random.default_rng(seed).integers(2, size=cell.shape)
    landing = np.minimum(row + 1, last) * size + np.clip(column + 2 * right - 1, 0, last)
    reward = right * ((column == last) - 0.01 / size)
    outcomes = Outcomes.collect((size**2, 2), cell, action, landing, 1.0, reward, row == last)
    return Problem.from_outcomes("deepsea", outcomes, time_limit=size)
