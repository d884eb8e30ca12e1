"""Seconds from launch to exit for 20,000 steps of `dqn` on `windy` at batch 10, beside the peers.

    python benchmarks/launch_time.py

Each process has one core, and imports, compiles and trains. Ours has its default flags.
In the first of three rounds, ours compiles a step that it has not yet cached.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import peers
from workers.table_env import export

from madqn.problems.grids import windy

STEPS, ROUNDS = 20_000, 3

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
with tempfile.TemporaryDirectory() as folder:
    model = export(windy(), Path(folder, "windy.npz"))

    def ours():
        code = f"import madqn; madqn.train('windy', algo='dqn', steps={STEPS}, batch_size=10)"
        subprocess.run([sys.executable, "-c", code], check=True)

    contenders = {
        "madqn": ours,
        "rejax": lambda: peers.run("rejax", "rejax_speed.py", seeds=1, batch_size=10, steps=STEPS),
        "Stable-Baselines3": lambda: peers.run(
            "sb3",
            "sb3_speed.py",
            model=model,
            steps=STEPS - 200,
            device="cpu",
            hidden=[64, 64],
            batch_size=10,
        ),
    }
    seconds = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, launch in contenders.items():
            began = time.perf_counter()
            launch()
            seconds[name].append(time.perf_counter() - began)
for name, times in seconds.items():
    print(f"{name:18} {statistics.median(times):.1f} s, of", *(f"{each:.1f}" for each in times))
