"""The eight index learners: their errors, their samples, their policies and their speed.

python benchmarks/index_learning.py [errors|average|policies|speed ...]
"""

import sys
import time

import numpy as np
from common import mean_and_interval, steps_text, train

import madqn

STEPS = 20_000
PAIRS = {"circular": ("qwi", "qwinn"), "rested-3": ("qgi", "dgn"), "rested-10": ("qgi", "dgn")}


def plug_in_error(run):
    """The indices of the counts in the run's own replay buffer."""
    exact, replay = np.array(run.evaluate()["exact_indices"]), run.trainer.learner.experience.replay
    state, action, reward, ahead = (column[:, :STEPS].flatten(1).numpy() for column in replay[:4])
    seed = np.arange(len(state))[:, None]
    counts, paid = (
        np.zeros((2, len(seed), len(exact), len(exact))),
        np.zeros((2, len(seed), len(exact))),
    )
    np.add.at(counts, (action, seed, state, ahead), 1)
    np.add.at(paid, (action, seed, state), reward)
    visits = counts.sum(3).clip(min=1)
    P, R = counts / visits[..., None], paid / visits
    if run.config.algorithm.coupling == "rested":
        return abs(madqn.gittins_indices(P[1], R[1], gamma=0.9) - exact).mean()
    return abs(madqn.whittle_indices(*P, *R, gamma=0.9) - exact).mean()


def errors():
    """The levels are the plain learner's mean errors in the last fifth of two lengths."""
    settings = {"steps": STEPS, "eval_every": 100, "buffer_size": 3 * STEPS}
    for env, learners in PAIRS.items():
        for algo in learners:
            runs = [train(env, algo=name, **settings) for name in (algo, f"ma-{algo}")]
            plain, assisted = (run.metrics.groupby("step").index_error.mean() for run in runs)
            line = f"{env:10} {algo:6} error {plain[STEPS]:.4f}, assisted {assisted[STEPS]:.4f}"
            line += f" ({assisted[STEPS] / plug_in_error(runs[1]):.2f} of plug-in)"
            for steps in (5_000, STEPS):
                level = plain.loc[0.8 * steps : steps].mean()
                first = [curve.index[curve <= level].min() for curve in (plain, assisted)]
                line += f"; to {level:.4f} in {first[0]:,} against {steps_text(first[1], STEPS)}"
            print(line, flush=True)


def average():
    options = {"stay": 0.5, "arms": 100, "active": 20}
    for algo in ("qwi", "ma-qwi"):
        run = train(
            "circular", env_kwargs=options, gamma=1, algo=algo, steps=STEPS, eval_every=STEPS
        )
        error = np.mean(run.evaluate()["index_error"])
        print(f"{algo:7} at gamma 1: {run.indices().mean(0).round(3)}, error {error:.4f}")


def policies():
    for env, options in (
        ("circular", {"states": 50, "stay": 0.5, "arms": 100, "active": 70}),
        ("deadline", {}),
    ):
        began = time.perf_counter()
        train(env, env_kwargs=options, algo="ma-qwinn", seeds=1, compile="off").evaluate()
        seconds = time.perf_counter() - began
        closed = train(env, env_kwargs=options, algo="ma-qwinn", eval_every=10**6).evaluate()[
            "gap_closed"
        ]
        print(
            f"{env:9} gap closed {mean_and_interval(closed, 4)}; one seed takes {seconds:.0f} s",
            flush=True,
        )


def speed():
    train("circular", algo="qwi", steps=10)
    began = time.perf_counter()
    train("circular", algo="qwi", steps=100_000)
    print(f"20 seeds of 100,000 steps of qwi: {time.perf_counter() - began:.2f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (errors, average, policies, speed)}
    for name in sys.argv[1:] or parts:
        parts[name]()
