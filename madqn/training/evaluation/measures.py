"""What all evaluators report in the same way."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from madqn.agents.learner import Learner
from madqn.core.intervals import half_width
from madqn.core.trees import as_arrays

Measures = dict[str, Any]

LOWER_IS_BETTER = ("index_error", "q_error", "wrong_decisions", "loss")
EVALUATION_STREAM = 2
FINAL_EFFORT = 10
"""The last row, and `evaluate`, play this many times the episodes of another row."""

_EARLIEST_CUT = 10_000


def with_interval(name: str, samples: Sequence[Any] | np.ndarray) -> Measures:
    """The mean, and half the width of its 95% interval."""
    interval = {f"{name}_interval": float(half_width(samples))} if len(samples) > 1 else {}
    return {name: float(np.mean(samples))} | interval


def share_of_gap(name: str, value: float, random: float, best: float) -> Measures:
    """Absent where acting at random is as good as anything, or infinitely bad."""
    gap = best - random
    return {name: (value - random) / gap} if 1e-7 * abs(best) < gap < np.inf else {}


def cuts(learner: Learner) -> list[int]:
    """For each seed, where to give up on an episode that has no time limit.

    That is far beyond the length at which its training episodes ended by themselves.
    """
    actor = as_arrays(learner.experience.actor)
    lengths = (actor.step - actor.episode_step) // actor.episode.clip(min=1)
    return np.maximum(10 * lengths, _EARLIEST_CUT).tolist()


def of_cut(share: float, steps: int) -> Measures:
    return {"cut_share": share, "cut_at": steps} if share > 1e-6 else {}
