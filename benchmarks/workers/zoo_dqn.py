"""One run of Stable-Baselines3's DQN with RL Zoo's settings for the environment."""

import ast
import json
import re
import sys
import time
from importlib.metadata import distribution

import gymnasium
import torch
import yaml
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor


def zoo_settings(env):
    path = distribution("rl_zoo3").locate_file("rl_zoo3/hyperparams/dqn.yml")
    settings = yaml.safe_load(path.read_text())[env]
    widths = re.search(r"\[.*\]", settings["policy_kwargs"]).group()
    return settings | {"policy_kwargs": {"net_arch": ast.literal_eval(widths)}}


def greedy_return(agent, env, episodes):
    trial = Monitor(gymnasium.make(env))
    trial.reset(seed=10_000 + agent.seed)
    return float(evaluate_policy(agent, trial, episodes)[0])


class Curve(BaseCallback):
    """The greedy return every so many steps, and the time that measuring it took."""

    def __init__(self, env, every):
        super().__init__()
        self.env, self.every, self.returns, self.seconds = env, every, {}, 0.0

    def _on_step(self):
        if self.num_timesteps % self.every == 0:
            began = time.process_time()
            self.returns[self.num_timesteps] = greedy_return(self.model, self.env, 10)
            self.seconds += time.process_time() - began
        return True


def main(env, seed, episodes):
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    settings = zoo_settings(env)
    steps = int(settings.pop("n_timesteps"))
    agent = DQN(env=env, device="cpu", seed=seed, **settings)
    curve = Curve(env, steps // 10)
    began = time.process_time()
    agent.learn(steps, curve)
    seconds = time.process_time() - began - curve.seconds
    final = greedy_return(agent, env, episodes)
    return {"steps": steps, "seconds": seconds, "return": final, "curve": curve.returns}


print(json.dumps(main(**json.loads(sys.argv[1]))))
