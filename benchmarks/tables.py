"""The table learners on Taxi: the paper's experiment, the default assist, and raw speed.

python benchmarks/tables.py
"""

import random
import time

import gymnasium
import numpy as np
from common import first_steps, mean_and_interval, train


def papers_settings():
    learners = {
        "Q-learning, slow": {"algo": "q", "rate": "constant", "alpha": 0.28},
        "Q-learning, fast": {"algo": "q", "rate": "constant", "alpha": 0.8},
        "Q-learning, adaptive": {"algo": "q"},
        "MAQL": {},
    }
    for name, settings in learners.items():
        run = train(None, config="paper/taxi", eval_every=10**6, **settings)
        success = 100 * np.array(run.evaluate()["success_rate"])
        print(f"{name:21} succeeds in {mean_and_interval(success, 1)}% after 500 episodes")


def steps_to_succeed_everywhere():
    runs = {
        "default maql": train("Taxi-v4", algo="maql", steps=8_000, eval_every=100),
        "the paper's MAQL": train(None, config="paper/taxi", steps=20_000, eval_every=250),
        "dyna": train("Taxi-v4", algo="dyna", steps=60_000, eval_every=1_000),
        "q": train("Taxi-v4", algo="q", steps=150_000, eval_every=2_000),
    }
    for name, run in runs.items():
        median = np.median(first_steps(run, "success_rate", 1 - 1e-9))
        print(f"{name:21} succeeds from every start after a median of {median:,.0f} steps")


def python_loop(steps):
    """Lists and the random module, which are faster here than NumPy."""
    env, q = gymnasium.make("Taxi-v4"), [[0.0] * 6 for _ in range(500)]
    state, _ = env.reset(seed=0)
    for _ in range(steps):
        row = q[state]
        action = random.randrange(6) if random.random() < 0.1 else row.index(max(row))
        state, reward, terminated, truncated, _ = env.step(action)
        row[action] += 0.5 * (reward + 0.99 * max(q[state]) * (not terminated) - row[action])
        if terminated or truncated:
            state, _ = env.reset()


def compiled_loop(steps):
    settings = {"rate": "constant", "alpha": 0.5, "epsilon": 0.1, "eval_every": steps}
    train("Taxi-v4", algo="q", seeds=1, steps=steps, **settings)


def speed():
    rates = {}
    for _ in range(3):
        for loop, steps in ((python_loop, 100_000), (compiled_loop, 20_000_000)):
            began = time.perf_counter()
            loop(steps)
            rates[loop] = max(rates.get(loop, 0), steps / (time.perf_counter() - began))
    plain, ours = rates.values()
    print(f"q: {ours:,.0f} steps/s; plain Python: {plain:,.0f}; {ours / plain:.0f}x")


if __name__ == "__main__":
    papers_settings()
    steps_to_succeed_everywhere()
    speed()
