"""Default maql on ICU-Sepsis with its admissible actions: the chance of survival under the greedy
policy, exactly, and in the training episodes since the last row.

    pip install icu-sepsis && python benchmarks/sepsis.py
"""

from common import mean_and_interval, train
from tasks.outside import sepsis

if __name__ == "__main__":
    run = train(sepsis(), algo="maql", seeds=10, steps=200_000, eval_every=50_000)
    for step, rows in run.metrics.groupby("step"):
        value, earned = (mean_and_interval(rows[name], 4) for name in ("value", "train_return"))
        print(f"{step:7,} steps  value {value} (least {rows.value.min():.4f})  training {earned}")
