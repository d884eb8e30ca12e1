"""`madqn.solve` beside QuantEcon and mdpsolver, at a tolerance of 1e-6 on one core.

    python benchmarks/solver.py

Only solving is timed, not building the model.
"""

import os
import tempfile
import time

import numpy as np
import peers
from scipy import sparse

import madqn
from madqn.problems.garnet import garnet
from madqn.problems.grids import windy

TOLERANCE = 1e-6
PROBLEMS = {
    "grid, 100,489 states": lambda: windy(317),
    "garnet, 100,000 states": lambda: garnet(100_000),
    "grid, 1,000,000 states": lambda: windy(1_000),
    "garnet, 1,000,000 states": lambda: garnet(1_000_000),
}


def measure(problem, folder):
    outcomes, times = problem.outcomes, []
    for _ in range(2):
        mdp = madqn.MDP.from_outcomes(outcomes)
        began = time.perf_counter()
        values = madqn.solve(mdp, problem.gamma, TOLERANCE).values
        times.append(time.perf_counter() - began)
    # The peers have no termination, so the goal is a state that stays put and pays nothing.
    P = sparse.csr_array((outcomes.probability, outcomes.next_state, outcomes.offsets), copy=True)
    P.sum_duplicates()
    sparse.save_npz(f"{folder}/P.npz", P, compressed=False)
    np.save(f"{folder}/R.npy", mdp.rewards[0].numpy())
    np.save(f"{folder}/values.npy", values)
    return min(times)


os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
for name, make in PROBLEMS.items():
    with tempfile.TemporaryDirectory() as folder:
        ours = measure(problem := make(), folder)
        line = f"{name:25} madqn {ours:.2f} s"
        for peer in ("QuantEcon", "mdpsolver"):
            theirs = peers.run(
                "solvers",
                "solvers.py",
                library=peer,
                folder=folder,
                gamma=problem.gamma,
                tolerance=TOLERANCE,
            )
            line += f"   {peer} {theirs['seconds']:.2f} s ({theirs['seconds'] / ours:.1f}x,"
            line += f" values differ by {theirs['gap']:.0e})"
    print(line, flush=True)
