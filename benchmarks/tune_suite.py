"""Tuning `dqn` on the tuned half of the suite, on seeds that no report uses.

    python benchmarks/tune_suite.py --problems queues,windy ['{"n_step": 5}' ...]

Each argument changes the defaults. Prints the geometric mean of each one's steps, the best first.
"""

import argparse
import json

import numpy as np
from arrivals import arrival, curves
from common import TUNING_SEED
from joblib import Parallel, delayed
from tasks import GROUPS

TUNED = GROUPS["tuned"]


def log_steps(curve, task, budget):
    """A seed that never arrived counts for 2 to 8 budgets, by how near it came."""
    if np.isfinite(step := arrival(curve, task)):
        return np.log2(step)
    nearest = np.clip(max(value for _, value in curve) / task.level, 0, 1)
    return np.log2(budget) + 3 - 2 * nearest


def merit(problem, seeds, **settings):
    task = TUNED[problem]
    found, _ = curves(task, range(TUNING_SEED, TUNING_SEED + seeds), algo="dqn", **settings)
    return np.mean([log_steps(curve, task, settings["steps"]) for curve in found.values()])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("changes", nargs="*", type=json.loads, default=[{}])
    parser.add_argument("--problems", default=",".join(TUNED))
    parser.add_argument("--steps", type=int, default=12_800)
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    given = vars(parser.parse_args())
    changes, problems = given.pop("changes"), given.pop("problems").split(",")
    merits = Parallel(given.pop("jobs"))(
        delayed(merit)(problem, **given | change) for change in changes for problem in problems
    )
    merits = np.reshape(merits, (len(changes), len(problems)))
    print(*(f"{name:>12}" for name in ("all", *problems)))
    for row in merits.mean(1).argsort():
        steps = 2 ** np.append(merits[row].mean(), merits[row])
        print(*(f"{count:12,.0f}" for count in steps), json.dumps(changes[row]))


if __name__ == "__main__":
    main()
