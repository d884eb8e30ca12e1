"""Time and memory of `madqn plan`, from a CSV file to a CSV file, start-up included.

OMP_NUM_THREADS=1 python benchmarks/plan_scaling.py
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PERIODS = 52


def write_log(path, arms, states):
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv
    import synthetic

    rng = np.random.default_rng(0)
    log = synthetic.simulate(synthetic.wear(rng, arms, states), PERIODS, arms // 20, rng)
    log["arm"] = "unit-" + log.arm.astype(str)
    log["time"] = np.datetime64("2025-01-06") + 7 * log.time.to_numpy().astype("timedelta64[D]")
    pyarrow.csv.write_csv(pa.Table.from_pandas(log, preserve_index=False), path)


def measure(folder, arms, states):
    # In a process of its own, since a child's peak memory starts from its parent's.
    writer = multiprocessing.Process(target=write_log, args=(folder / "log.csv", arms, states))
    writer.start()
    writer.join()
    command = [sys.executable, "-m", "madqn", "plan", "log.csv", "--out", "plan.csv"]
    start = time.perf_counter()
    with subprocess.Popen(
        [*command, "--budget", str(arms // 20)], cwd=folder, stdout=subprocess.DEVNULL
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--states", nargs="+", type=int, default=[2, 5])
    parser.add_argument("--arms", nargs="+", type=int, default=[10_000, 100_000])
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), 100, 2)  # Fills Numba's cache.
        for states in given.states:
            for arms in given.arms:
                seconds, memory = measure(Path(folder), arms, states)
                size = f"{states} states, {arms:,} arms, {arms * PERIODS:,} rows"
                print(f"{size}: {seconds:.1f} s, {memory:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
