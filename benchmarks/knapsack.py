"""One decision for many arms, price included, against HiGHS on the knapsack alone.

OMP_NUM_THREADS=1 python benchmarks/knapsack.py
"""

import argparse
import statistics
import time
import timeit

import numpy as np
from scipy import optimize, sparse

from madqn.arms.dual import decide, price_grid
from madqn.arms.oracle import ArmsOracle
from madqn.problems.builtin import built_in
from madqn.problems.own_arms import Arm, coupled

GAMMA = 0.9
LEVELS = 21


def all_different(count):
    """Each arm has its own S-shaped response to effort, and its own uneven costs."""
    generator, effort, kinds = np.random.default_rng(0), np.linspace(0, 2, LEVELS), []
    for _ in range(count):
        middle, steepness = generator.uniform(0, 1.5, (2, 1)), generator.uniform(1, 6, (2, 1))
        rising = 1 / (1 + np.exp(steepness * (middle - effort)))
        rewards = np.outer([0, generator.uniform(0.5, 1.5)], np.ones(LEVELS))
        cost = generator.uniform(0.5, 1.5) * effort ** generator.uniform(0.7, 1.3)
        kinds.append(Arm.from_arrays(np.stack([1 - rising, rising], 2), rewards, cost))
    return coupled(kinds, count / 2)


def highs(values, costs, budget, whole, seconds):
    """The objective, if it finishes, and the time. It may stop within 0.1% of its bound."""
    arms, actions = values.shape
    one_each = sparse.kron(sparse.eye(arms), np.ones((1, actions)))
    rows = [(one_each, 1, 1), (costs.reshape(1, -1), 0, budget)]
    start = time.perf_counter()
    if whole:
        options = {"mip_rel_gap": 1e-3, "time_limit": seconds, "presolve": False}
        found = optimize.milp(
            -values.ravel(), constraints=rows, integrality=1, bounds=(0, 1), options=options
        )
    else:
        found = optimize.linprog(
            -values.ravel(), rows[1][0], [budget], one_each, np.ones(arms), method="highs-ipm",
            options={"time_limit": seconds},
        )  # fmt: skip
    return -found.fun if found.success else None, time.perf_counter() - start


def compare(name, problem, seconds):
    arms, oracle = problem.arms, ArmsOracle(problem, GAMMA)
    prices = price_grid(arms, GAMMA, float(problem.mdp.rewards.max() - problem.mdp.rewards.min()))
    q = oracle.exact_q(prices)
    states = arms.first_states[arms.types] + np.random.default_rng(1).integers(2, size=arms.count)
    choice = np.empty(arms.count, np.int64)
    rules = arms.cost, problem.outcomes.legal, arms.budget, GAMMA

    def decision():
        return decide(q, prices, states, arms.types, *rules, True, choice)

    price = decision()
    ours = statistics.median(timeit.repeat(decision, number=1, repeat=51))
    costs = arms.cost[arms.types]
    values = q[prices.searchsorted(price), states] + price * costs
    values -= values[:, :1]  # What doing nothing is worth would flatter a relative gap.
    chosen = np.arange(arms.count), choice
    assert costs[chosen].sum() <= arms.budget * (1 + 1e-12)
    cells = [name, f"{arms.count:,}", f"{ours * 1e3:.3f} ms"]
    for whole in (True, False):
        objective, theirs = highs(values, costs, arms.budget, whole, seconds)
        verdict = f"{values[chosen].sum() / objective - 1:+.4%}" if objective else "unfinished"
        cells.append(f"{theirs:.3g} s ({theirs / ours:,.0f}x), {verdict}")
    print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arms", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=60, help="HiGHS's time limit")
    arguments = parser.parse_args()
    print("Beside each HiGHS time: its ratio to madqn's, and madqn's objective against its own.")
    print("| problem | arms | madqn | HiGHS, integer | HiGHS, linear relaxation |")
    print("|---|---|---|---|---|")
    for count in (4, 100, arguments.arms):
        options = {"types": "AB" * (count // 2), "budget": count / 2}
        compare("`coupled`", built_in("coupled", options), arguments.seconds)
    compare("all different", all_different(arguments.arms), arguments.seconds)
