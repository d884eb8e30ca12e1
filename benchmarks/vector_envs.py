"""Environments with vector observations that are hard on a model, each in its own way."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Distracted(gymnasium.ObservationWrapper):
    """Appends `count` standard normal numbers that mean nothing."""

    def __init__(self, env, count):
        super().__init__(env)
        self.count = count
        self.observation_space = _vectors(env.observation_space.shape[0] + count)

    def observation(self, observation):
        return np.append(observation, self.np_random.normal(size=self.count)).astype(np.float32)


class Blurred(gymnasium.ObservationWrapper):
    """Adds normal noise with the standard deviations `spread`."""

    def __init__(self, env, spread):
        super().__init__(env)
        self.spread = np.array(spread)
        self.observation_space = _vectors(len(spread))

    def observation(self, observation):
        return self.np_random.normal(observation, self.spread).astype(np.float32)


class Docking(gymnasium.Env):
    """A mass with a thruster each way along each axis must come to rest at the origin.

    Progress is paid as it is made. Docking pays 100, and straying costs as much.
    """

    def __init__(self, axes):
        self.observation_space = _vectors(2 * axes)
        self.action_space = spaces.Discrete(2 * axes + 1)
        self.thrusts = np.vstack([np.zeros(axes), np.eye(axes), -np.eye(axes)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.speed = self.np_random.uniform(-1, 1, (2, self.thrusts.shape[1]))
        self.speed *= 0.3
        return self._seen(), {}

    def step(self, action):
        before = self._left()
        self.speed += 0.04 * self.thrusts[action] * self.np_random.uniform(0.7, 1.3)
        self.place += 0.05 * self.speed
        docked, strayed = self._left() < 0.25, abs(self.place).max() > 2
        reward = 50 * (before - self._left()) - 0.1 * (action > 0) + 100 * docked - 100 * strayed
        return self._seen(), reward, docked or strayed, False, {}

    def _left(self):
        return np.linalg.norm(self.place) + np.linalg.norm(self.speed)

    def _seen(self):
        return np.concatenate([self.place, self.speed], dtype=np.float32)


def _vectors(width):
    return spaces.Box(-np.inf, np.inf, (width,), np.float32)


def distracted(name, count):
    return lambda: Distracted(gymnasium.make(name), count)


def blurred_cart_pole():
    return Blurred(gymnasium.make("CartPole-v1"), [0.1, 0.2, 0.03, 0.3])


def docking(axes):
    return lambda: gymnasium.wrappers.TimeLimit(Docking(axes), 300)
