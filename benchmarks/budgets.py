"""The Lagrangian learners on `coupled`, and against the Whittle policy.

python benchmarks/budgets.py [small|levels|large ...]
"""

import sys

import numpy as np
from common import mean_and_interval, steps_text, train

import madqn

ASSISTED = ("ma-lagrange-q", "ma-lagrange-dqn")
STEPS = 5_000


def share_of_optimum(types, algo, steps):
    run = train("coupled", env_kwargs={"types": types}, algo=algo, steps=steps, eval_every=100)
    return run.metrics.groupby("step").value.mean() / run.evaluate()["optimal_value"]


def small():
    for types in ("AAAA", "BBBB", "AABB"):
        for algo in ASSISTED:
            line = f"{types} {algo:16}"
            for name, steps in ((algo, STEPS), (algo.removeprefix("ma-"), 2 * STEPS)):
                share = share_of_optimum(types, name, steps)
                first = steps_text(share.index[share >= 0.99].min(), steps)
                line += f"  {name}: {share[STEPS]:.2%} at 5,000 steps, 99% at {first}"
            print(line, flush=True)


def levels():
    for algo in ASSISTED:
        for count in (21, 201):
            run = train(
                "coupled", env_kwargs={"levels": count}, algo=algo, steps=STEPS, eval_every=STEPS
            )
            print(
                f"AABB {algo:16} {count:3} levels: {mean_and_interval(run.evaluate()['value'])}",
                flush=True,
            )


def large():
    options = {"types": "AB" * 50, "budget": 50}
    # A ring on which acting pays 1 more, so that using the whole budget is always right.
    down = 0.6 * np.eye(4) + 0.4 * np.roll(np.eye(4), -1, axis=1)
    arm = madqn.Arm.restless(down, down.T, [-1, 0, 0, 1], [0, 1, 1, 2], count=10)
    whittle = madqn.solve_arms(madqn.restless(arm, active=3, gamma=0.9))["value"]
    for algo in ASSISTED:
        length = {"algo": algo, "steps": STEPS, "eval_every": STEPS}
        found = train("coupled", env_kwargs=options, **length).evaluate()
        shares = 100 * np.array(found["value"]) / found["upper_bound"]
        print(f"100 arms {algo:16} {mean_and_interval(shares, 2)}% of the bound")
        values = train(madqn.coupled(arm, budget=3, gamma=0.9), **length).evaluate()["value"]
        print(
            f"2 actions {algo:16} {mean_and_interval(values)}; Whittle policy {whittle:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (small, levels, large)}
    for name in sys.argv[1:] or parts:
        parts[name]()
