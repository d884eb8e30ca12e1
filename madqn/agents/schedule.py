"""When MBUpdate runs. No schedule depends on the length of the run."""

from functools import cache

import numpy as np

from madqn.agents.settings import ScheduleSettings
from madqn.core.experience import NEVER


def next_step(schedule: ScheduleSettings, step: np.ndarray, prior: int) -> np.ndarray:
    """For each seed, the first step after `step` that calls for an MBUpdate.

    The default schedule follows the size of all data, and so counts the `prior` steps too.
    """
    step = np.maximum(step, schedule.assist_from - 1)
    if schedule.default_schedule:
        return (
            _next_of(_growing_gaps(schedule.assist_gap, schedule.assist_growth), step + prior)
            - prior
        )
    return next_multiple(schedule.assist_every_steps, step)


def next_episode(schedule: ScheduleSettings, episode: np.ndarray) -> np.ndarray:
    if schedule.switch:
        return _next_of(np.array([*sorted(schedule.switch), NEVER]), episode)
    return next_multiple(schedule.assist_every_episodes, episode)


def next_sample(step: np.ndarray, prior: int) -> np.ndarray:
    """When posterior sampling draws next. It needs no fit, so it comes more often than MBUpdate."""
    return _next_of(_growing_gaps(10, 0.02), step + prior) - prior


def _next_of(moments: np.ndarray, clock: np.ndarray) -> np.ndarray:
    return moments[moments.searchsorted(clock, "right")]


def next_multiple(period: int | None, clock: np.ndarray) -> np.ndarray:
    return (clock // period + 1) * period if period else np.full_like(clock, NEVER)


@cache
def _growing_gaps(least: int, growth: float) -> np.ndarray:
    """Plans stay within a share `growth` of the data, while their number grows only as log n."""
    steps = [least]
    while steps[-1] <= 10**15:
        steps.append(steps[-1] + max(least, int(growth * steps[-1])))
    return np.array(steps)
