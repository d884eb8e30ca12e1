"""One sweep on one core and on two: the whole command, from start to exit. Needs Linux.

python benchmarks/sweep_scaling.py
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SWEEP = """
env = "Taxi-v4"
algo = "dyna"
steps = {steps}
seeds = 5

[sweep]
fresh_seeds = 5

[grid]
epsilon = {epsilons}
power = [0.5, 0.6, 0.7, 0.8, 0.9, 1.0]
"""


def timed_sweep(cores, steps, epsilons):
    """The command is confined to `cores`, and finds out for itself how many workers to start."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sweep.toml").write_text(SWEEP.format(steps=steps, epsilons=epsilons))
        began = time.perf_counter()
        printed = subprocess.check_output(
            [sys.executable, "-m", "madqn", "sweep", "sweep.toml", "--json"],
            cwd=folder,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )
        seconds = time.perf_counter() - began
    trials = json.loads(printed)["trials"]
    return seconds, [(trial["trial"], trial["final"], trial["mean"]) for trial in trials]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=75_000, help="the length of each trial")
    steps, cores = parser.parse_args().steps, sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        print("Only one core is available, so both sides will use it.", file=sys.stderr)
    timed_sweep(cores, 100, [0.1])  # Compiles the kernels, so that neither side pays for it.
    epsilons = [0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0]
    one, results = timed_sweep(cores[:1], steps, epsilons)
    two, same_results = timed_sweep(cores, steps, epsilons)
    assert results == same_results
    print("| trials | one core | two cores | ratio |\n|---|---|---|---|")
    print(f"| {len(results)} | {one:.1f} s | {two:.1f} s | {one / two:.2f}x |")
