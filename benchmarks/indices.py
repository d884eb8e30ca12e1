"""Exact Whittle indices, indexability test included, against markovianbandit-pkg.

OMP_NUM_THREADS=1 python benchmarks/indices.py
"""

import argparse
import tempfile
import timeit
from pathlib import Path

import numpy as np
import peers

from madqn.planning.indices import whittle_indices

GAMMA = 0.9


def random_arms(count, states):
    generator = np.random.default_rng(0)
    P0, P1 = generator.dirichlet(np.ones(states), (2, count, states))
    R0, R1 = generator.random((2, count, states))
    return {"P0": P0, "P1": P1, "R0": R0, "R1": R1}


def compare(count, states, repeats):
    arms = random_arms(count, states)
    ours = whittle_indices(**arms, gamma=GAMMA)
    seconds = min(
        timeit.repeat(lambda: whittle_indices(**arms, gamma=GAMMA), number=1, repeat=repeats)
    )
    with tempfile.TemporaryDirectory() as folder:
        files = {"arms": str(Path(folder, "arms.npz")), "answer": str(Path(folder, "answer.npy"))}
        np.savez(files["arms"], **arms)
        theirs = peers.run(
            "solvers", "markovianbandit_speed.py", **files, gamma=GAMMA, repeats=repeats
        )
        difference = abs(ours - np.load(files["answer"])).max()
    print(
        f"| {count:,} | {states:,} | {seconds:.3f} s | {theirs:.2f} s "
        f"| {theirs / seconds:.1f}x | {difference:.0e} |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="each side's fastest one counts")
    repeats = parser.parse_args().repeats
    print("| arms | states | madqn | markovianbandit-pkg | ratio | largest difference |")
    print("|---|---|---|---|---|---|")
    compare(1, 2_000, repeats)
    compare(100_000, 10, repeats)
