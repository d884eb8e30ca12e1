"""Rows of metrics as curves over seeds."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from madqn.core.intervals import half_width

TITLES = {
    "score": "Score (0: random, 1: optimal)",
    "gap_closed": "Gap closed (0: random, 1: true model)",
    "return": "Return of the greedy policy",
    "value": "Value of the greedy policy",
    "success_rate": "Success rate",
    "train_return": "Return while training",
    "train_reward": "Reward a step while training",
    "index_error": "Index error",
    "wrong_decisions": "Share of wrong decisions",
    "price": "Price",
    "budget_used": "Budget used",
    "q_error": "Q error",
    "q_bias": "Q bias",
    "loss": "TD loss",
    "coverage": "Model coverage",
    "trust": "Trust in the model",
    "parts_gain": "Gain of parts over counts (nats a step)",
}


class Curve(NamedTuple):
    steps: np.ndarray
    values: np.ndarray
    """[seeds, steps]"""

    @property
    def mean(self) -> np.ndarray:
        return self.values.mean(0)

    @property
    def half_width(self) -> np.ndarray:
        """Of the 95% Student interval of the mean; 0 for one seed."""
        return half_width(self.values)


def curve(rows: Iterable[Mapping[str, Any]], metric: str, against: str = "step") -> Curve:
    """The metric at every step where some seed has it and all seeds have had it.

    A seed that has finished keeps its last value, so the slower ones do not make the mean alone.
    """
    by_seed: dict[int, list[tuple[float, float]]] = {}
    for row in rows:
        if metric in row:
            by_seed.setdefault(row["seed"], []).append((row[against], row[metric]))
    if not by_seed:
        return Curve(np.zeros(0), np.zeros((1, 0)))
    series = [np.array(sorted(points)).T for _, points in sorted(by_seed.items())]
    steps = np.unique(np.concatenate([own for own, _ in series]))
    steps = steps[steps >= max(own[0] for own, _ in series)]
    return Curve(
        steps, np.stack([values[own.searchsorted(steps, "right") - 1] for own, values in series])
    )


def index_columns(names: Iterable[str]) -> dict[str, int]:
    """The columns that hold a learned index, and the state of each."""
    found = (re.fullmatch(r"index_(\d+)", name) for name in names)
    return {match[0]: int(match[1]) for match in found if match}
