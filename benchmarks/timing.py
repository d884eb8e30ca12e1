"""Seconds for every algorithm and command, from the command line and from Python.

Each job runs through the command line, from launch to exit, and then in this process. The second
must find all that the first compiled. Short runs beforehand fill Numba's cache.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
import platformdirs
import synthetic

import madqn
from madqn.agents.algorithms import ALGORITHMS

SIZES = {
    "none": ("garnet", {}, {"states": 500, "seed": 7}),
    "rested": ("rested-10", {}, {"arms": 50, "active": 10}),
    "restless": ("circular", {}, {"states": 40, "arms": 30, "active": 10}),
    "budget": ("coupled", {}, {"types": "AABB" * 10, "budget": 20}),
}


def compiled():
    return {file for file in platformdirs.user_cache_path("madqn").rglob("*") if file.is_file()}


def seconds(job):
    began = time.perf_counter()
    job()
    return time.perf_counter() - began


def command(*words):
    subprocess.run(
        [sys.executable, "-m", "madqn", *map(str, words)], check=True, capture_output=True
    )


def both(words, call):
    """A star marks a run that compiled."""
    before = compiled()
    cells = [f"{seconds(lambda: command(*words)):.1f}"]
    between = compiled()
    cells[0] += "*" * (between != before)
    if call:
        cells.append(f"{seconds(call):.2f}")
        cells[1] += "*" * (compiled() != between)
    return " | ".join([*cells, ""][:2])


def training(algo, env, options):
    madqn.train(env, algo=algo, env_kwargs=options, steps=30, compile="off")
    words = ["train", "--env", env, "--algo", algo, "--env-kwargs", json.dumps(options)]
    return both(words, lambda: madqn.train(env, algo=algo, env_kwargs=options))


def commands(scale):
    """Each command's words, and the same from Python."""
    generator, arms = np.random.default_rng(scale), 2_000 * scale
    log, runs = f"log-{scale}.csv", [f"{algo}-{scale}" for algo in ("q", "maql")]
    synthetic.simulate(synthetic.wear(generator, arms, 3), 12, arms // 20, generator).to_csv(log)
    for folder in runs:
        madqn.train("windy", algo=folder.split("-")[0], steps=2_000, seeds=10 * scale, out=folder)
    spec = Path(f"sweep-{scale}.toml")
    spec.write_text(
        f'env = "gridworld"\nalgo = "q"\nsteps = 5000\n[sweep]\nsamples = {8 * scale}\n'
        "[random]\nalpha = { low = 0.1, high = 1 }"
    )
    grid, ring = {"size": round(100 * scale**0.5)}, {"states": 50 * scale}
    return {
        "`evaluate`, 10 seeds": (["evaluate", runs[0]], lambda: madqn.load(runs[0]).evaluate()),
        "`compare`, 2 x 10 seeds": (["compare", *runs], lambda: madqn.compare(runs).summary),
        "`solve`, 10,000 states": (
            ["solve", "windy", "--env-kwargs", json.dumps(grid)],
            lambda: madqn.solve("windy", env_kwargs=grid),
        ),
        "`solve`, arms of 50 states": (
            ["solve", "circular", "--env-kwargs", json.dumps(ring)],
            lambda: madqn.solve_arms("circular", env_kwargs=ring),
        ),
        "`plan`, 2,000 arms": (["plan", log, "--budget", 100], lambda: madqn.plan(log, 100)),
        "`sweep`, 8 trials": (["sweep", spec], lambda: madqn.sweep(spec)),
        "`reproduce circular`, 2 seeds": (["reproduce", "circular", "--seeds", 2 * scale], None),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*ALGORITHMS, "commands"])
    names = parser.parse_args().names
    print(f"--help: {seconds(lambda: command('--help')):.2f} s")
    print("| | command line | Python | x10: command line | Python |")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for algo in filter(ALGORITHMS.get, names):
            env, *sizes = SIZES[ALGORITHMS[algo].coupling]
            cells = [training(algo, env, options) for options in sizes]
            print(f"| `{algo}` | {' | '.join(cells)} |", flush=True)
        if "commands" in names:
            usual, large = commands(1), commands(10)
            for name in usual:
                print(f"| {name} | {both(*usual[name])} | {both(*large[name])} |", flush=True)


if __name__ == "__main__":
    main()
