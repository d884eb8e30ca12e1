"""Assisted against plain learners, all with their defaults: exact scores after a fixed length.

pip install icu-sepsis && python benchmarks/held_out.py [PROBLEM...]
"""

import sys

from common import mean_and_interval, train
from tasks.outside import sepsis

import madqn


def main():
    patients = sepsis(admissible=False)
    optimum = madqn.solve(patients, gamma=1).values @ patients.outcomes.start
    print(f"ICU-Sepsis optimum: {optimum:.6f}")
    problems = {
        "garnet 100 x 4": ("garnet", {"env_kwargs": {"states": 100, "seed": 1}, "steps": 3_000}),
        "garnet 300 x 8": (
            "garnet",
            {
                "env_kwargs": {"states": 300, "actions": 8, "successors": 10, "seed": 2},
                "steps": 10_000,
            },
        ),
        "CliffWalking-v1": ("CliffWalking-v1", {"steps": 3_000}),
        "ICU-Sepsis": (patients, {"steps": 20_000, "gamma": 1, "time_limit": 500}),
        "ICU-Sepsis, long": (patients, {"steps": 200_000, "gamma": 1, "time_limit": 500}),
    }
    for name in sys.argv[1:] or problems:
        (env, settings), results = problems[name], []
        for algo in ("q", "maql") if "long" in name else ("q", "maql", "dqn", "madqn"):
            run = train(env, algo=algo, eval_every=settings["steps"], **settings)
            results.append(f"{algo} {mean_and_interval(run.evaluate()['score'])}")
        print(f"{name:16} {settings['steps']:7,} steps  {'   '.join(results)}", flush=True)


if __name__ == "__main__":
    main()
