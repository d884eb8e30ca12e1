"""Grids: start in the first cell, pay 1 a step, and end with +100 on entering the last."""

import numpy as np

from madqn.core.memory import require_memory
from madqn.core.outcomes import Outcomes
from madqn.core.problem import Problem
from madqn.problems.options import Probability, TwoOrMore

_BYTES_PER_CELL = 1_300


def gridworld() -> Problem:
    """Four rows of six, with three pits that cost 100. One move in ten goes astray."""
    moves = np.where(np.eye(4), 0.9, 0.1 / 3)
    return _grid("gridworld", (4, 6), moves, pits=(7, 10, 15), gamma=0.9, time_limit=100)


def windy(size: TwoOrMore = 10, wind: Probability = 0.2) -> Problem:
    """A square in which the wind replaces some moves by a random one."""
    require_memory(size**2 * _BYTES_PER_CELL, f"A grid of size {size:,}")
    moves = (1 - wind) * np.eye(4) + wind / 4
    return _grid("windy", (size, size), moves, pits=(), gamma=0.95, time_limit=20 * size)


def _grid(
    name: str,
    shape: tuple[int, int],
    moves: np.ndarray,
    pits: tuple[int, ...],
    gamma: float,
    time_limit: int,
) -> Problem:
    """`moves[action, move]` is the chance of each move: up, right, down, left."""
    rows, columns = shape
    goal = rows * columns - 1
    cells = np.arange(goal)[:, None, None]
    row, column = np.divmod(cells, columns)
    row = np.clip(row + np.array([-1, 0, 1, 0]), 0, rows - 1)
    column = np.clip(column + np.array([0, 1, 0, -1]), 0, columns - 1)
    landing = row * columns + column
    reward = np.select([landing == goal, np.isin(landing, pits)], [100.0, -100.0], -1.0)
    outcomes = Outcomes.collect((goal + 1, 4), cells, np.arange(4)[:, None], landing, moves, reward)
    return Problem.from_outcomes(name, outcomes, gamma=gamma, time_limit=time_limit, grid=shape)
