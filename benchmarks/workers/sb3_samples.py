"""The steps that Stable-Baselines3's DQN takes to reach a score."""

import json
import sys

import numpy as np
import torch
from gymnasium.wrappers import TransformReward
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from table_env import TableEnv


class Threshold(BaseCallback):
    """Stops once the greedy policy's exact value reaches `value`."""

    def __init__(self, path, gamma, value, every):
        super().__init__()
        model = np.load(path)
        self.start, states = model["start"], len(model["start"])
        pair = np.repeat(np.arange(len(model["offsets"]) - 1), np.diff(model["offsets"]))
        P = np.zeros((pair[-1] + 1, states))
        np.add.at(P, (pair, model["next_state"]), model["probability"] * ~model["terminated"])
        self.P = gamma * P.reshape(states, -1, states)
        self.R = np.bincount(pair, model["probability"] * model["reward"]).reshape(states, -1)
        self.value, self.every, self.best = value, every, -np.inf

    def _on_step(self):
        if self.num_timesteps % self.every == 0:
            states = np.arange(len(self.start))
            chosen = states, self.model.predict(states, deterministic=True)[0]
            values = np.linalg.solve(np.eye(len(states)) - self.P[chosen], self.R[chosen])
            self.best = max(self.best, self.start @ values)
        return self.best < self.value


def attempt(seed, model, gamma, value, steps, every, settings):
    agent = DQN(
        "MlpPolicy",
        TransformReward(TableEnv(model), lambda reward: reward / settings["value_scale"]),
        gamma=gamma,
        learning_rate=settings["lr"],
        batch_size=32,
        learning_starts=20,
        train_freq=1,
        tau=settings["tau"],
        target_update_interval=1,
        exploration_fraction=settings["epsilon_steps"] / steps,
        exploration_final_eps=settings["epsilon_end"],
        device="cpu",
        seed=seed,
    )
    threshold = Threshold(model, gamma, value, every)
    agent.learn(steps, threshold)
    return agent.num_timesteps if threshold.best >= value else None, threshold.best


def main(seeds, **task):
    """Once over half of the seeds have failed, the median is settled."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    results = []
    for seed in seeds:
        failed = sum(steps is None for steps, _ in results)
        if len(seeds) < 5 or failed <= len(seeds) / 2:
            results.append(attempt(seed, **task))
    return results


print(json.dumps(main(**json.loads(sys.argv[1]))))
