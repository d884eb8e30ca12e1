"""Median steps until the greedy policy scores 0.95: default madqn against three tuned baselines.

    python benchmarks/samples.py [PROBLEM...]

`dqn` and the paper's schedule each get the same 16 random settings on 5 tuning seeds.
Stable-Baselines3 is far slower, so it gets the 3 that were best for `dqn`, on 2 tuning seeds.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import peers
from common import TUNING_SEED, first_steps, random_settings, steps_text, train
from workers.table_env import export

LEVEL = 0.95
BUDGETS = {  # The most steps that a method gets, and the steps between measurements.
    "windy": (3_000, 50),
    "gridworld": (1_000, 10),
    "FrozenLake8x8-v1": (32_000, 500),
    "Taxi-v4": (12_000, 200),
}
PAPER = {
    "algo": "madqn",
    "switch": (25, 50, 75),
    "mb_update": "sweeps",
    "rescale": False,
    "fit_newton": 0,
    "fit_epochs": 200,
}


def candidates(steps):
    space = {
        "lr": [3e-4, 1e-3, 3e-3],
        "tau": [0.01, 0.1, 1.0],
        "epsilon_steps": [steps // 30, steps // 10, steps // 3],
        "epsilon_end": [0.02, 0.1, 0.3],
        "value_scale": [1.0, 10.0],
    }
    return random_settings(space, 16)


def ranked(env, **method):
    """The candidates, best first: by median steps, then by the mean of the best scores."""

    def merit(settings):
        run = train(env, seed=TUNING_SEED, seeds=5, compile="on", **method, **settings)
        best = run.metrics.groupby("seed").score.max().mean()
        return np.median(first_steps(run, "score", LEVEL)), -best

    return sorted(candidates(method["steps"]), key=merit)


def stable_baselines(run, shortlist, folder):
    config, known = run.config, run.trainer.evaluation.constants
    task = {
        "model": export(run.trainer.problem, Path(folder, "model.npz")),
        "gamma": config.gamma,
        "value": LEVEL * known["optimal_value"] + (1 - LEVEL) * known["random_value"],
        "steps": config.steps,
        "every": config.eval_every,
    }

    def attempt(settings, seeds):
        results = peers.run("sb3", "sb3_samples.py", settings=settings, seeds=list(seeds), **task)
        steps, values = zip(*results, strict=True)
        return np.median([count or np.inf for count in steps]), -np.mean(values)

    best = min(shortlist, key=lambda settings: attempt(settings, (TUNING_SEED, TUNING_SEED + 1)))
    return attempt(best, range(20))[0], best


def main(problems):
    for env in problems:
        steps, every = BUDGETS[env]
        length = {"steps": steps, "eval_every": every}
        ours = train(env, algo="madqn", **length)
        results = {"madqn": (np.median(first_steps(ours, "score", LEVEL)), "defaults")}
        orders = {}
        for name, method in (("dqn", {"algo": "dqn"}), ("paper's schedule", PAPER)):
            orders[name] = ranked(env, **method, **length)
            run = train(env, **method, **length, **orders[name][0])
            results[name] = np.median(first_steps(run, "score", LEVEL)), orders[name][0]
        with tempfile.TemporaryDirectory() as folder:
            results["Stable-Baselines3"] = stable_baselines(ours, orders["dqn"][:3], folder)
        for name, (median, settings) in results.items():
            print(f"{env:17} {name:18} {steps_text(median, steps):>12}  {settings}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or BUDGETS)
