"""The search behind the defaults of the plain learners for arms, on tuning seeds.

python benchmarks/tune_plain.py [ALGO...]
"""

import sys

from common import TUNING_SEED, random_settings, train

NETWORK = {"lr": [1e-4, 3e-4, 1e-3, 5e-3], "tau": [0.02, 0.1, 1.0]}
TABLE = {
    "rate": ["polynomial", "horizon"],
    "power": [0.5, 0.6, 0.7, 0.85],
    "horizon": [10, 30, 100],
}
SEARCHES = {
    "qwinn": ("circular", NETWORK | {"beta": [0.05, 0.1, 0.2, 0.6]}),
    "dgn": ("rested-10", NETWORK | {"beta": [0.2, 0.6, 1.5], "value_scale": [1.0, 5.0]}),
    "lagrange-q": ("coupled", TABLE),
    "lagrange-dqn": ("coupled", NETWORK | {"value_scale": [1.0, 5.0]}),
}

for algo in sys.argv[1:] or SEARCHES:
    env, space = SEARCHES[algo]
    for settings in random_settings(space, 10):
        length = {"steps": 5_000, "eval_every": 500, "compile": "on"}
        rows = train(env, algo=algo, seed=TUNING_SEED, seeds=6, **length, **settings).metrics
        metric = "index_error" if "index_error" in rows else "score"
        print(
            f"{algo:13} {metric} {rows[rows.step > 2_500][metric].mean():.4f} {settings}",
            flush=True,
        )
