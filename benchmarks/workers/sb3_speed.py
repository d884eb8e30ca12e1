"""Steps a second of Stable-Baselines3's DQN."""

import json
import sys
import time

import torch
from stable_baselines3 import DQN
from table_env import TableEnv


def main(model, hidden, batch_size, steps, device):
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    agent = DQN(
        "MlpPolicy",
        TableEnv(model),
        gamma=0.95,
        learning_rate=1e-3,
        batch_size=batch_size,
        buffer_size=50_000,
        learning_starts=10,
        train_freq=1,
        tau=0.1,
        target_update_interval=1,
        exploration_initial_eps=0.1,
        exploration_final_eps=0.1,
        max_grad_norm=10,
        policy_kwargs={"net_arch": hidden},
        device=device,
        seed=0,
    )
    agent.learn(200)
    began = time.perf_counter()
    agent.learn(steps, reset_num_timesteps=False)
    return {"rate": steps / (time.perf_counter() - began), "compile": 0}


print(json.dumps(main(**json.loads(sys.argv[1]))))
