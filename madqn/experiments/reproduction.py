"""Running the papers' experiments."""

import logging
import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from typing import Any

import numpy as np
import pandas as pd

from madqn.agents.algorithms import ALGORITHMS
from madqn.agents.assembly import tuned_torch
from madqn.experiments.claims import Measured
from madqn.experiments.papers import EXPERIMENTS, OURS
from madqn.planning.exact import solve_mdp
from madqn.training import launch
from madqn.training.presets import read_settings
from madqn.training.settings import LENGTHS, overlaid

_THE_PROBLEM = ("env", "env_kwargs", "gamma", "seeds", *LENGTHS)


def settings_of(name: str, changes: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each run of an experiment. Ours keeps only the problem and the length of the preset."""
    experiment, preset = EXPERIMENTS[name], overlaid(read_settings(f"paper/{name}"), changes)
    ours = {key: preset[key] for key in _THE_PROBLEM if key in preset} | {"algo": experiment.ours}
    return {label: preset | own for label, own in experiment.runs.items()} | {OURS: ours}


def run_all(
    names: Sequence[str], changes: dict[str, Any], workers: int
) -> Iterator[tuple[str, str, Measured]]:
    """Each run's experiment, label and outcome, as it finishes. The slow networks start first."""
    jobs = [(name, *run) for name in names for run in settings_of(name, changes).items()]
    jobs.sort(key=lambda job: ALGORITHMS[job[2]["algo"]].learner)
    pool = ProcessPoolExecutor(min(workers, len(jobs)), multiprocessing.get_context("spawn"))
    try:
        futures = {
            pool.submit(run_one, settings, EXPERIMENTS[name].probe): (name, label)
            for name, label, settings in jobs
        }
        for future in as_completed(futures):
            yield *futures[future], future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def run_one(settings: dict[str, Any], probe: tuple[int, int] | None) -> Measured:
    logging.getLogger("madqn").setLevel(logging.ERROR)  # Baselines ignore the preset's schedule.
    with tuned_torch():
        trainer = launch.start(settings)
        constants = dict(trainer.evaluation.constants)
        if probe:
            truth = solve_mdp(trainer.problem.mdp, trainer.config.gamma).q_values[probe]
            constants["q_probe"] = float(truth)
        for snapshot in trainer.snapshots():
            if probe and snapshot.rows:
                values = trainer.learner.all_q_values()[:, 0, *probe]
                for row in snapshot.rows:
                    row["q_probe"] = value = values[row["seed"] - trainer.config.seed]
                    row["overestimation"] = np.maximum(value - truth, 0)
    return Measured(pd.DataFrame(trainer.history), constants)
