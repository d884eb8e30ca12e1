"""Assisted against plain learners, all with their defaults, on problems that the tuning left out.

    pip install icu-sepsis && python benchmarks/held_out.py [PROBLEM...]

Blackjack has no table of its own, so its policies are scored on a model worked out here.
"""

import itertools
import sys
from functools import cache

import numpy as np
from common import mean_and_interval, train
from tasks.blackjack import CARDS, drawn
from tasks.outside import sepsis

import madqn


@cache
def standing(mine, total, soft, cards):
    """The player's expected reward, as the dealer draws to 17. `mine` is 22 for a natural."""
    if total >= 17:
        theirs = 22 if (total, cards) == (21, 2) and mine == 22 else total * (total <= 21)
        return np.sign(mine - theirs)
    return sum(p * standing(mine, *drawn(total, soft, c), cards + 1) for c, p in CARDS.items())


def blackjack_return(run, seed):
    @cache
    def value(total, soft, shown, natural):
        if total > 21:
            return -1
        if run.act((total, shown, soft), seed) == 0:
            return standing(total + natural, *drawn(0, 0, shown), 1)
        return sum(p * value(*drawn(total, soft, c), shown, False) for c, p in CARDS.items())

    deals = itertools.product(CARDS, repeat=3)
    return sum(
        CARDS[a]
        * CARDS[b]
        * CARDS[shown]
        * value(*drawn(*drawn(0, 0, a), b), shown, {a, b} == {1, 10})
        for a, b, shown in deals
    )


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
        "Blackjack-v1": ("Blackjack-v1", {"steps": 10_000, "gamma": 1, "eval_episodes": 0}),
        "ICU-Sepsis": (patients, {"steps": 20_000, "gamma": 1, "time_limit": 500}),
        "ICU-Sepsis, long": (patients, {"steps": 200_000, "gamma": 1, "time_limit": 500}),
    }
    for name in sys.argv[1:] or problems:
        (env, settings), results = problems[name], []
        for algo in ("q", "maql") if "long" in name else ("q", "maql", "dqn", "madqn"):
            run = train(env, algo=algo, eval_every=settings["steps"], **settings)
            values = run.evaluate().get("score") or [
                blackjack_return(run, seed) for seed in range(20)
            ]
            results.append(f"{algo} {mean_and_interval(values)}")
        print(f"{name:16} {settings['steps']:7,} steps  {'   '.join(results)}", flush=True)


if __name__ == "__main__":
    main()
