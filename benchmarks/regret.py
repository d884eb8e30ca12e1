"""Regret on statisticalrl's problems: default maql against that package's learners.

    python benchmarks/regret.py [PROBLEM...]
    python benchmarks/regret.py ablation

Regret is the optimal gain times the steps, less the mean rewards of the pairs taken. The peers are
told that rewards lie in [0, 1], and ours is not. Each runs as many of the seeds as fit in its
time, and its results are kept beside its environment.
"""

import json
import sys
from unittest.mock import patch

import numpy as np
import peers
from common import first_steps, mean_and_interval, train
from scipy.optimize import linprog

import madqn
from madqn.agents import posterior_sampling
from madqn.core.outcomes import Outcomes
from madqn.planning import posterior

TUNED = ["river-swim-6", "river-swim-25", "random-rich", "random-12", "three-state"]
UNTUNED = [
    *("ergo-river-swim-6", "ergo-river-swim-25", "ergodic-random-rich", "random-small"),
    *("random-small-sparse", "random-100", "nasty", "grid-2-room", "grid-4-room"),
    *("grid-random-88", "grid-random-1212", "grid-random-1616"),
]
LEARNERS = ["PSRL", "UCRL3", "KL-UCRL", "IMED-RL"]
STEPS, SEEDS = 10_000, 10
SECONDS = 30, 6
"""Of CPU time, within which a peer must finish its first seed, and any others."""
ABLATIONS = {
    "defaults": patch.dict({}),
    "no prize": patch.object(posterior_sampling, "_PRIZE", 0.1),
    "no surprises": patch.object(posterior_sampling, "_SURPRISE", 0),
    "no draws": patch.object(posterior_sampling, "_DRAW", 0),
    "no benefit of doubt": patch.object(posterior_sampling, "_SETTLED", 10**9),
    "no retries": patch.object(posterior_sampling, "_RETRY", 10**9),
    "no reluctance": patch.object(
        posterior_sampling, "_idleness", lambda model: 0 * model.visits[:, 0]
    ),
    "no sharing": patch.object(posterior, "_STRONGEST_PRIOR", 1e-9),
}


def from_peer(**arguments):
    kept = peers.FOLDER / "regret" / f"{'_'.join(map(str, arguments.values()))}.json"
    if not kept.exists():
        found = peers.run("statisticalrl", "statisticalrl_regret.py", seconds=SECONDS, **arguments)
        kept.parent.mkdir(exist_ok=True)
        kept.write_text(json.dumps(found))
    return json.loads(kept.read_text())


def optimal_gain(P, R):
    """By the linear program over stationary shares of the pairs."""
    states, actions = R.shape
    flow = np.eye(states).repeat(actions, 1) - P.reshape(-1, states).T
    return -linprog(-R.ravel(), A_eq=[*flow, np.ones(R.size)], b_eq=[0] * states + [1]).fun


def earned(P, R, deviation, start, **settings):
    """For each seed. A noisy reward is a standard deviation above or below its mean."""
    state, action, next_state = P.nonzero()
    rewards = R[state, action] + [[-1], [1]] * deviation[state, action]
    outcomes = Outcomes.collect(
        R.shape, state, action, next_state, P[P > 0] / 2, rewards, start=start
    )
    length = dict.fromkeys(("steps", "time_limit", "eval_every"), STEPS)
    run = train(madqn.MDP.from_outcomes(outcomes), algo="maql", seeds=SEEDS, **length, **settings)
    replay = run.trainer.learner.experience.replay
    return R[replay.observation[:, :STEPS], replay.action[:, :STEPS]].sum((1, 2))


def tables_of(problem):
    return {name: np.array(table) for name, table in from_peer(problem=problem).items()}


def ablation():
    """Mean regret, and median steps until the greedy policy scores 0.95."""
    for name, change in ABLATIONS.items():
        cells = {}
        with change:
            for problem in ("river-swim-25", "random-12"):
                tables = tables_of(problem)
                best = STEPS * optimal_gain(tables["P"], tables["R"])
                cells[problem] = mean_and_interval(best - earned(**tables), 0)
            run = train("windy", algo="maql", steps=1_200, eval_every=50)
            cells["windy"] = float(np.median(first_steps(run, "score", 0.95)))
        print(f"{name:14}", cells, flush=True)


def main(problems):
    for problem in problems:
        tables = tables_of(problem)
        totals = {"maql": earned(**tables)} | {
            name: from_peer(problem=problem, learner=name, steps=STEPS, seeds=SEEDS)
            for name in LEARNERS
        }
        best = STEPS * optimal_gain(tables["P"], tables["R"])
        cells = [
            f"{name} {mean_and_interval(best - np.array(total), 0)} ({len(total)})"
            for name, total in totals.items()
            if len(total)
        ]
        print(f"{problem:20} {'tuned' if problem in TUNED else 'untuned':8}", *cells, sep="  ")


if __name__ == "__main__":
    if sys.argv[1:] == ["ablation"]:
        ablation()
    else:
        main(sys.argv[1:] or TUNED + UNTUNED)
