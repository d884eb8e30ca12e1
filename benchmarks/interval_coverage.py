"""How often the 95% intervals of `madqn compare` hold the truth, by simulation.

OMP_NUM_THREADS=1 python benchmarks/interval_coverage.py
"""

import numpy as np
from scipy import stats

from madqn.experiments import statistics

REPEATS = 2_000
SEEDS = (3, 5, 10, 20, 50)
SHAPES = {
    "normal": lambda random, size: random.normal(size=size),
    "skewed (log-normal)": lambda random, size: random.lognormal(size=size),
    "heavy tails (t, 3 degrees)": lambda random, size: random.standard_t(3, size),
    "half at a ceiling": lambda random, size: random.normal(size=size).clip(max=0),
    "70% solve it": lambda random, size: random.normal(random.random(size) < 0.7, 0.05),
    "50% solve it": lambda random, size: random.normal(random.random(size) < 0.5, 0.05),
}


def covered(truth, low, high):
    return np.mean((low <= truth) & (truth <= high))


def iqm_cell(draw, seeds):
    """Ours, and in brackets the percentile bootstrap alone."""
    random = np.random.default_rng(seeds)
    truth, samples = stats.trim_mean(draw(random, 10**6), 0.25), draw(random, (seeds, REPEATS))
    ours = covered(truth, *statistics.iqm_estimate(samples)[1:])
    return f"{ours:.1%} ({covered(truth, *statistics.bootstrap_interval(samples, 10_000)):.0%})"


def improvement_cell(draw, seeds):
    """The worst over three gaps between the runs."""
    random, shares = np.random.default_rng(seeds), []
    for gap in (0, 0.5, 2):
        truth = np.mean(np.sign(draw(random, 10**6) + gap - draw(random, 10**6))) / 2 + 0.5
        pairs = draw(random, (REPEATS, 2, seeds))
        estimates = [statistics.probability_of_improvement(a + gap, b) for a, b in pairs]
        shares.append(covered(truth, *np.transpose(estimates)[1:]))
    return f"{min(shares):.1%}"


if __name__ == "__main__":
    for title, cell in (("IQM", iqm_cell), ("probability of improvement", improvement_cell)):
        print(f"\n| {title} |", *(f"{seeds} seeds |" for seeds in SEEDS))
        print("|---" * (len(SEEDS) + 1) + "|")
        for name, draw in SHAPES.items():
            print(f"| {name} |", *(f"{cell(draw, seeds)} |" for seeds in SEEDS), flush=True)
