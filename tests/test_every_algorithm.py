"""What must hold for every algorithm."""

import csv
import multiprocessing
import random
import time

import numpy as np
import pytest
from toys import Corridor, assert_same_learning

import madqn
from madqn.agents.algorithms import ALGORITHMS

PROBLEMS = {"none": "gridworld", "rested": "rested-3", "restless": "circular", "budget": "coupled"}
SMALL = {"hidden": (16, 16), "fit_epochs": 3, "seed": 6, "seeds": 2, "compile": "off"}
VECTORS = {"assist_gap": 40, "prototypes": 64, "gamma": 0.8, "eval_episodes": 1, "time_limit": 30}
ROWS = 20

CASES = {
    algo: (PROBLEMS[kind.coupling], {"algo": algo, "epsilon": 0.5})
    for algo, kind in ALGORITHMS.items()
}
CASES |= {algo: ("gridworld", {"algo": algo}) for algo in ("maql", "madqn")}
CASES |= {f"{algo} on vectors": (Corridor, VECTORS | {"algo": algo}) for algo in ("dqn", "madqn")}


def train(case, **changes):
    env, settings = CASES[case]
    return madqn.train(env, **SMALL | settings | changes)


def killed_run(case, folder):
    """Trains without end in another process, which dies a random while after its first rows."""
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["madqn.api.training", "madqn.reports.board", "scipy.spatial"])
    endless = {"steps": 10**9, "eval_every": ROWS, "checkpoint_every": 1e-3, "out": folder}
    process = processes.Process(target=train, args=[case], kwargs=endless)
    process.start()
    try:
        while not (saved := saved_rows(folder)):
            assert process.is_alive()
            time.sleep(0.005)
        time.sleep(random.Random(case).uniform(0, 0.2))
        saved = saved_rows(folder)
    finally:
        process.kill()
        process.join()
    return saved


def saved_rows(folder):
    if not (folder / "metrics.csv").exists():
        return []
    with (folder / "metrics.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_run_repeats_survives_a_kill_and_opens_as_it_was(case, tmp_path):
    env = CASES[case][0]
    saved = killed_run(case, tmp_path)
    steps = max(int(madqn.load(tmp_path).trainer.clocks[0].max()), 60) + 27
    resumed = madqn.train(env, resume=tmp_path, steps=steps)
    whole = train(case, steps=steps, eval_every=steps)
    assert_same_learning(resumed, whole)
    assert madqn.load(tmp_path, env).evaluate() == resumed.evaluate() == whole.evaluate()

    rows = saved_rows(tmp_path)
    assert [int(row["step"]) for row in rows] == [*range(ROWS, steps, ROWS), steps] * 2
    assert all(any(old.items() <= row.items() for row in rows) for old in saved)


@pytest.mark.parametrize("case", CASES)
def test_seeds_do_not_affect_each_other(case):
    seen = [[0.3], [0.8]] if CASES[case][0] is Corridor else None
    together = train(case, steps=90, eval_every=90).q_values(seen)
    (alone,) = train(case, steps=90, eval_every=90, seed=7, seeds=1).q_values(seen)
    table = ALGORITHMS[CASES[case][1]["algo"]].learner == "table"
    np.testing.assert_allclose(
        together[1], alone, rtol=0, atol=0 if table else 1e-2 * abs(alone).max()
    )
    assert not np.array_equal(together[0], alone)
