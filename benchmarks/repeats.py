"""Greedy returns on MiniGrid with default settings, and what memory and the network add.

python benchmarks/repeats.py
"""

import time

import gymnasium
import numpy as np
from common import mean_and_interval

import madqn

LEVELS = {"DoorKey-5x5": 5_000, "Empty-8x8": 3_000}
SEEDS, EPISODES = 10, 30


def own_loop(run, name):
    """Each seed's mean return by `run.act`, which is never told that an episode starts."""
    env, returns = gymnasium.make(name), np.zeros(SEEDS)
    for seed, episode in np.ndindex(SEEDS, EPISODES):
        (observation, _), ends = env.reset(seed=episode), ()
        while not any(ends):
            observation, reward, *ends, _ = env.step(run.act(observation, seed))
            returns[seed] += reward / EPISODES
    return returns


def without_the_network(run):
    """Training never asked the network. With no values from it, a new view gets action 0."""
    run.trainer.learner.state.units.scale.zero_()
    return run.evaluate(EPISODES, env=run.config.env)["return"]


def show(label, returns):
    solved = sum(each >= 0.9 for each in returns)
    print(f"  {label:12} {mean_and_interval(returns, 3)}  {solved} seeds at 0.9", flush=True)


for level, steps in LEVELS.items():
    name, began = f"minigrid:MiniGrid-{level}-v0", time.process_time()
    given = {"steps": steps, "seeds": SEEDS, "eval_episodes": 0}
    run = madqn.train(name, **given)
    print(f"{level}: {(time.process_time() - began) / SEEDS:.0f} s a seed; {run.model()}")
    show("default", run.evaluate(EPISODES)["return"])
    show("own loop", own_loop(run, name))
    show("no network", without_the_network(run))
    show("no memory", madqn.train(name, memory=0, **given).evaluate(EPISODES)["return"])
