"""What the learning benchmarks share."""

import numpy as np

import madqn
from madqn.core.intervals import half_width

TUNING_SEED = 1_000
"""Tuning uses seeds from here on. Reports use 0 to 19."""


def first_steps(run, metric, level, lower=False):
    """For each seed, the first step at which the metric is at the level; inf if it never is."""
    rows = run.metrics
    reached = rows[rows[metric] <= level if lower else rows[metric] >= level]
    return (
        reached.groupby("seed").step.min().reindex(run.config.seed_range).fillna(np.inf).to_numpy()
    )


def train(env, **settings):
    return madqn.train(env, **{"seeds": 20, "progress": False, "device": "cpu"} | settings)


def mean_and_interval(values, digits=3):
    return f"{np.mean(values):.{digits}f} ± {half_width(values):.{digits}f}"


def steps_text(median, budget):
    return f"{median:,.0f}" if np.isfinite(median) else f"over {budget:,}"


def random_settings(space, count):
    """The same `count` draws from the lists in `space`, every time."""
    generator = np.random.default_rng(0)
    return [
        {name: values[generator.integers(len(values))] for name, values in space.items()}
        for _ in range(count)
    ]
