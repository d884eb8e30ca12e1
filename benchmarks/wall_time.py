"""Seconds from launch to exit for one seed to score 0.95 on `windy`, beside Stable-Baselines3.

    python benchmarks/wall_time.py

Each takes its median number of steps from samples.py, the peer with its tuned settings. madqn runs
eagerly, and its command line also writes a checkpoint, TensorBoard events and report.png.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import peers
from workers.table_env import export

from madqn.problems.grids import windy

OUR_STEPS, PEER_STEPS = 600, 1_250
TUNED = {"lr": 0.003, "tau": 1.0, "epsilon_steps": 1_000, "epsilon_end": 0.1, "value_scale": 10.0}

with tempfile.TemporaryDirectory() as folder:
    task = {"model": export(windy(), Path(folder, "windy.npz")), "gamma": 0.95, "value": 1e9}
    task |= {"steps": PEER_STEPS, "every": PEER_STEPS, "settings": TUNED, "seeds": [0]}

    def python(*words):
        subprocess.run([sys.executable, *words], cwd=folder, check=True, capture_output=True)

    contenders = {
        "Stable-Baselines3": lambda: peers.run("sb3", "sb3_samples.py", **task),
        "madqn.train": lambda: python(
            "-c", f"import madqn; madqn.train('windy', steps={OUR_STEPS}, compile='off')"
        ),
        "madqn train": lambda: python(
            *f"-m madqn train --env windy --steps {OUR_STEPS} --compile off".split()
        ),
    }
    seconds = {name: [] for name in contenders}
    for _ in range(6):
        for name, launch in contenders.items():
            began = time.perf_counter()
            launch()
            seconds[name].append(time.perf_counter() - began)
for name, times in seconds.items():
    print(f"{name:18} {statistics.median(times[1:]):.1f} s")
