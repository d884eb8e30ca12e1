"""Tuning `dqn` for vectors, one change at a time, on seeds that no report uses.

    python benchmarks/tune_dqn.py [--env ID] [--steps N] [--seeds N] ['{"n_step": 5}' ...]

Prints the median greedy return at each third of the run. It needs `gymnasium[box2d]`.
"""

import argparse
import json

from common import TUNING_SEED, train

CHANGES = [
    {},
    {"tau": 0.01},
    {"lr": 1e-3},
    {"value_scale": 10},
    {"n_step": 1},
    {"n_step": 5},
    {"prioritised": True},
    {"layer_norm": False},
    {"dueling": False},
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--env", default="LunarLander-v3")
parser.add_argument("--steps", type=int, default=30_000)
parser.add_argument("--seeds", type=int, default=5)
parser.add_argument("--seed", type=int, default=TUNING_SEED)
parser.add_argument("changes", nargs="*", type=json.loads, default=CHANGES)
given = vars(parser.parse_args())
for change in given.pop("changes"):
    every = given["steps"] // 3
    run = train(**{"algo": "dqn", "eval_every": every, "eval_episodes": 2} | given | change)
    returns = run.metrics.groupby("step")["return"]
    print(
        f"{json.dumps(change):50}",
        returns.median().round().tolist(),
        f"seeds {returns.get_group(given['steps']).round().tolist()}",
        f"{run.trainer.seconds / given['seeds']:.0f} s a seed",
        flush=True,
    )
