"""Training on a problem of the suite until the policy is good, and the statistics of when."""

import time

import numpy as np
from common import train

from madqn.experiments.statistics import Interval, interquartile_mean

_FIRST_GAP = 25
_ROWS_A_DOUBLING = 4
_RESAMPLES = 10_000


def gap_at(step):
    """Measurements come at 25, 50, ... 200, 250, ... 400, 500, ...: four to each doubling."""
    return _FIRST_GAP << max((step // (_FIRST_GAP * _ROWS_A_DOUBLING)).bit_length() - 1, 0)


def curves(task, seeds, **settings):
    """Each seed's [step, metric] until its first good policy, and the CPU seconds a seed."""

    def widen_gap(run):
        trainer = run.trainer
        done = {row["seed"] for row in trainer.history if trainer.goal.is_met(row, task.level)}
        steps = [
            int(step)
            for seed, step in zip(seeds, trainer.clocks[0], strict=True)
            if seed not in done
        ]
        gap = gap_at(min(steps, default=0))
        trainer.config = trainer.config.model_copy(update={"eval_every": gap})

    began = time.process_time()
    usual = {"steps": task.budget, "eval_every": _FIRST_GAP, "eval_episodes": task.episodes}
    goal = {"monitor": task.metric, "stop_at": task.level, "callback": widen_gap}
    run = train(task.make(), seed=seeds[0], seeds=len(seeds), **usual | goal | settings)
    found = {seed: [] for seed in seeds}
    for row in run.trainer.history:
        if row["step"] % gap_at(row["step"]) == 0:
            found[row["seed"]].append([row["step"], row[task.metric]])
    return found, (time.process_time() - began) / len(seeds)


def arrival(curve, task):
    """inf if there is none."""
    return next((step for step, value in curve if value >= task.level), np.inf)


def median(steps, generator=None):
    """The median over seeds, or with a generator [resamples] of it."""
    steps = np.asarray(steps, float)
    if generator is not None:
        steps = generator.choice(steps, (_RESAMPLES, len(steps)))
    return np.median(steps, -1)


def median_interval(steps):
    return _interval(median(steps), median(steps, np.random.default_rng(0)))


def ratio_interval(pairs):
    """The interquartile mean over problems of our median steps over the baseline's.

    `pairs` has the steps of both on each problem. The bootstrap draws seeds within each.
    """

    def ratio(generator):
        ratios = [median(ours, generator) / median(theirs, generator) for ours, theirs in pairs]
        return interquartile_mean(ratios)

    return _interval(ratio(None), ratio(np.random.default_rng(0)))


def _interval(value, resampled):
    return Interval(value, *np.quantile(resampled, [0.025, 0.975], method="inverted_cdf"))
