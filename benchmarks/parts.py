"""The default learner on states with parts: small problems, large ones, and Taxi.

    python benchmarks/parts.py [--settings '{"algo": "dqn"}'] [PROBLEM...]

Each seed trains alone, and each problem in a new process, whose peak memory is reported. Where the
model is too large to solve, the learner and simple rules play the same random numbers.
"""

import argparse
import itertools
import json
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from common import first_steps, mean_and_interval, steps_text, train
from tasks.outside import taxi_in_parts

from madqn.problems.builtin import built_in

EPISODES = 1_000


def played(problem, policy, seed=0):
    """The mean discounted value and return. `policy` takes states [episodes, parts]."""
    dynamics, generator = problem.make_env().dynamics, np.random.default_rng(seed)
    state, rewards = np.tile(dynamics.start, (EPISODES, 1)), []
    for _ in range(problem.time_limit):
        state, reward = dynamics.step(state, policy(state), generator)
        rewards.append(reward.mean())
    return np.array([problem.gamma ** np.arange(len(rewards)) @ rewards, sum(rewards)])


def base_stock(level, most, state):
    return np.clip(level - state.sum(1), 0, most)


def stock_rules(capped):
    """Order up to a level. A cap on the order, below the problem's 8, makes that near optimal."""
    return {
        f"up to {level}, at most {most}": partial(base_stock, level, most)
        for level, most in itertools.product(range(12, 31), range(3, 7) if capped else [8])
    }


def reboot(before, after, reach, up):
    """Reboot the machine that is down and best placed, by the machines up within reach of it."""
    near = sum(
        0.7**distance * (before * np.roll(up, distance, 1) + after * np.roll(up, -distance, 1))
        for distance in range(1, reach + 1)
    )
    return np.where(up.all(1), up.shape[1], np.where(up, -np.inf, near).argmax(1))


def reboot_rules():
    """With both weights 0 it is the first that is down."""
    return {
        f"weights {before} before and {after} after, reach {reach}": partial(
            reboot, before, after, reach
        )
        for before, after, reach in itertools.product((0, 1, 2, 4), (0, 1), (1, 2, 4))
    }


def runs(env, seeds, **settings):
    """Each seed's run, and the CPU seconds that it took."""
    for seed in seeds:
        began = time.process_time()
        run = train(env, seed=seed, seeds=1, **settings)
        yield run, time.process_time() - began


def small(name, seeds, **settings):
    found = runs(name, seeds, **{"steps": 1_000, "eval_every": 1_000} | settings)
    scores, seconds = np.array([(run.metrics.score.iloc[-1], took) for run, took in found]).T
    return f"median score {np.median(scores):.3f}, lowest {scores.min():.3f}; {_time(seconds)}"


def large(name, options, families, seeds, **settings):
    problem, values, seconds = built_in(name, options), [], []
    usual = {"env_kwargs": options, "steps": 5_000, "eval_episodes": 0}
    for run, took in runs(name, seeds, **usual | settings):
        values.append(played(problem, _greedy(run)))
        seconds.append(took)
    values = np.array(values)
    lines = [f"value {mean_and_interval(values[:, 0], 1)}; {_time(seconds)}"]
    for family, rules in families.items():
        # The rule is chosen on other random numbers, so that its figure is not flattered.
        best = max(rules, key=lambda rule: played(problem, rules[rule], seed=1)[0])
        theirs = played(problem, rules[best])
        value, total = np.median((theirs - values) / abs(theirs), 0)
        lines.append(
            f"the best {family} rule ({best}) has {theirs[0]:.1f}; "
            f"the median seed trails it by {value:.1%} in value and {total:.1%} in return"
        )
    return "\n    ".join(lines)


def _greedy(run):
    """A module takes a numbered state as it is, and any other flattened."""
    policy, codec = run.policy(), run.trainer.problem.observations
    if codec.count:
        return lambda states: policy(states).numpy()
    return lambda states: policy(np.eye(2)[states].reshape(len(states), -1)).numpy()


def taxi(seeds, **settings):
    level = 1 - 1e-9
    usual = {"steps": 12_000, "eval_every": 50, "monitor": "success_rate", "stop_at": level}
    found = runs(taxi_in_parts(), seeds, **(settings := usual | settings))
    steps, seconds = np.array([(*first_steps(r, "success_rate", level), s) for r, s in found]).T
    median, most = (steps_text(of(steps), settings["steps"]) for of in (np.median, np.max))
    return (
        f"succeeds from every start after a median {median} steps, at most {most}; {_time(seconds)}"
    )


def _time(seconds):
    return f"{np.median(seconds):.1f} s a seed"


PROBLEMS = {name: partial(small, name) for name in ("lost-sales", "queues", "sysadmin")} | {
    "lead-4": partial(
        large,
        "lost-sales",
        {"lead": 4},
        {"base-stock": stock_rules(capped=False), "capped": stock_rules(capped=True)},
    ),
    "machines-30": partial(large, "sysadmin", {"machines": 30}, {"reboot": reboot_rules()}),
    "taxi": taxi,
}


def report(name, seeds, settings):
    found = PROBLEMS[name](seeds, **settings)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return f"{name} (peak {peak:.2f} GB): {found}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=PROBLEMS, help=", ".join(PROBLEMS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--settings", type=json.loads, default={})
    given = parser.parse_args()
    seeds = range(given.seed, given.seed + given.seeds)
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name in given.problems:
            print(pool.submit(report, name, seeds, given.settings).result(), flush=True)


if __name__ == "__main__":
    main()
