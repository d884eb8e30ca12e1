"""Milliseconds that `act` plus `observe` take on CartPole, the environment left out.

python benchmarks/own_loop.py
"""

import tempfile
import time

import gymnasium
import numpy as np

import madqn

STEPS = 3_000

with tempfile.TemporaryDirectory() as folder:
    for title, given in {
        "madqn": {},
        "madqn, with out": {"out": folder},
        "dqn": {"algo": "dqn"},
        "dqn, compile=on": {"algo": "dqn", "compile": "on"},
    }.items():
        env, times = gymnasium.make("CartPole-v1"), []
        agent = madqn.Agent(env.observation_space, env.action_space, **{"compile": "off"} | given)
        seen, _ = env.reset(seed=0)
        for _ in range(STEPS):
            began = time.perf_counter()
            action = agent.act(seen)
            acting = time.perf_counter() - began
            there, reward, terminated, truncated, _ = env.step(action)
            began = time.perf_counter()
            agent.observe(seen, action, reward, there, terminated, truncated)
            times.append(acting + time.perf_counter() - began)
            seen = env.reset()[0] if terminated or truncated else there
        print(f"{title:18} median {1e3 * np.median(times):.2f} ms, longest {max(times):.1f} s")
        agent.close()
