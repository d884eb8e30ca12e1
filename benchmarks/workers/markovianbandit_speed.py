"""Time markovianbandit-pkg's Whittle indices, indexability test included, on saved arms."""

import json
import sys
import time

import markovianbandit
import numpy as np


def indices(arm, gamma):
    bandit = markovianbandit.restless_bandit_from_P0P1_R0R1(*arm)
    return bandit.whittle_indices(check_indexability=True, discount=gamma)


def main(arms, answer, gamma, repeats):
    with np.load(arms) as file:
        batch = list(zip(*(file[name] for name in ("P0", "P1", "R0", "R1")), strict=True))
    chain = np.full((4, 4), 0.25)
    indices((chain, chain, np.zeros(4), np.arange(4.0)), gamma)  # compiles
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        found = [indices(arm, gamma) for arm in batch]
        seconds.append(time.perf_counter() - start)
    np.save(answer, found)
    print(json.dumps(min(seconds)))


main(**json.loads(sys.argv[1]))
