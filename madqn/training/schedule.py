"""When MBUpdate runs. No schedule depends on the length of the run."""

from functools import cache

import numpy as np

from madqn.core.config import Config
from madqn.core.learner import NEVER


def next_step(config: Config, step: np.ndarray) -> np.ndarray:
    """For each seed, the first step after `step` that calls for an MBUpdate."""
    step = np.maximum(step, config.assist_from - 1)
    if config.algorithm.assisted and config.default_schedule:
        return _next_of(_growing_gaps(config.assist_gap, config.assist_growth), step)
    return _next_multiple(config, config.assist_every_steps, step)


def next_episode(config: Config, episode: np.ndarray) -> np.ndarray:
    if config.algorithm.assisted and config.switch:
        return _next_of(np.array([*sorted(config.switch), NEVER]), episode)
    return _next_multiple(config, config.assist_every_episodes, episode)


def next_outlook(guided: bool, step: np.ndarray) -> np.ndarray:
    """When exploration plans next. That needs no fit, so it can come more often than MBUpdate."""
    return _next_of(_growing_gaps(10, 0.02), step) if guided else np.full_like(step, NEVER)


def _next_of(moments: np.ndarray, clock: np.ndarray) -> np.ndarray:
    return moments[moments.searchsorted(clock, "right")]


def _next_multiple(config: Config, period: int | None, clock: np.ndarray) -> np.ndarray:
    if not (period and config.algorithm.assisted):
        return np.full_like(clock, NEVER)
    return (clock // period + 1) * period


@cache
def _growing_gaps(least: int, growth: float) -> np.ndarray:
    """Plans stay within a share `growth` of the data, while their number grows only as log n."""
    steps = [least]
    while steps[-1] <= 10**15:
        steps.append(steps[-1] + max(least, int(growth * steps[-1])))
    return np.array(steps)
