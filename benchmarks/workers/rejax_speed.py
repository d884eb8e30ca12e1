"""Steps a second of rejax's DQN, with `windy` written in JAX and the seeds under vmap."""

import json
import sys
import time

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces
from rejax import DQN

SIZE, WIND = 10, 0.2


@struct.dataclass
class State(environment.EnvState):
    cell: jax.Array


class Windy(environment.Environment):
    @property
    def default_params(self):
        return environment.EnvParams(max_steps_in_episode=20 * SIZE)

    def reset_env(self, key, params):
        state = State(time=0, cell=jnp.int32(0))
        return self.get_obs(state), state

    def step_env(self, key, state, action, params):
        gust = jax.random.uniform(key)
        move = jnp.where(gust < WIND, (gust / WIND * 4).astype(jnp.int32), action)
        row = jnp.clip(state.cell // SIZE + jnp.array([-1, 0, 1, 0])[move], 0, SIZE - 1)
        column = jnp.clip(state.cell % SIZE + jnp.array([0, 1, 0, -1])[move], 0, SIZE - 1)
        state = State(time=state.time + 1, cell=row * SIZE + column)
        goal = state.cell == SIZE**2 - 1
        reward = jnp.where(goal, 100.0, -1.0)
        done = goal | (state.time >= params.max_steps_in_episode)
        return self.get_obs(state), state, reward, done, {}

    def get_obs(self, state, params=None, key=None):
        return jax.nn.one_hot(state.cell, SIZE**2)

    def action_space(self, params=None):
        return spaces.Discrete(4)

    def observation_space(self, params):
        return spaces.Box(0, 1, (SIZE**2,))


def main(seeds, batch_size, steps):
    agent = DQN.create(
        env=Windy(),
        agent_kwargs={"activation": "relu"},
        gamma=0.95,
        learning_rate=1e-3,
        batch_size=batch_size,
        buffer_size=steps,
        fill_buffer=10,
        polyak=0.9,
        target_update_freq=1,
        eps_start=0.1,
        eps_end=0.1,
        max_grad_norm=10,
        ddqn=False,
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
    ).replace(eval_callback=lambda *_: ())

    def train(key):
        return agent.train(key)[0].q_ts.params

    keys = jax.random.split(jax.random.key(0), seeds)
    train, keys = (train, keys[0]) if seeds == 1 else (jax.vmap(train), keys)
    began = time.perf_counter()
    compiled = jax.jit(train).lower(keys).compile()
    ready = time.perf_counter()
    jax.block_until_ready(compiled(keys))
    return {"rate": seeds * steps / (time.perf_counter() - ready), "compile": ready - began}


print(json.dumps(main(**json.loads(sys.argv[1]))))
