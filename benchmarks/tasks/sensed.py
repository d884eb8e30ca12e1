"""Problems whose observations are vectors or pictures."""

import gymnasium
import numpy as np
from gymnasium import spaces

_LONGEST_GAME = 2_500


class Sensors(gymnasium.ObservationWrapper):
    """Normal noise with the standard deviations `spread`, and `useless` numbers of pure noise."""

    def __init__(self, env, spread=0.0, useless=0):
        super().__init__(env)
        self.spread, self.useless = spread, useless
        self.observation_space = _vectors(env.observation_space.shape[0] + useless)

    def observation(self, observation):
        blurred = self.np_random.normal(observation, self.spread)
        return np.append(blurred, self.np_random.normal(size=self.useless)).astype(np.float32)


class Inventory(gymnasium.Env):
    """The built-in lost-sales problem, as a simulator that gives floats."""

    observation_space, action_space = spaces.Box(0, 20, (3,)), spaces.Discrete(9)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([8, 4, 4], np.float32)
        return self.state, {}

    def step(self, action):
        while (demand := self.np_random.poisson(4)) > 14:
            pass
        stock, first, second = self.state
        left, short = max(stock - demand, 0), max(demand - stock, 0)
        self.state = np.array([min(left + first, 20), second, action], np.float32)
        return self.state, -float(left + 4 * short), False, False, {}


class Puddles(gymnasium.Env):
    """Boyan and Moore's puddle world: noisy steps to a corner, around two costly puddles."""

    observation_space, action_space = spaces.Box(0, 1, (2,)), spaces.Discrete(4)
    moves = 0.05 * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
    puddles = np.array([[[0.1, 0.75], [0.45, 0.75]], [[0.45, 0.4], [0.45, 0.8]]])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(0.05, 0.3, 2)
        return self.place.astype(np.float32), {}

    def step(self, action):
        self.place = self.np_random.normal(self.place + self.moves[action], 0.01).clip(0, 1)
        nearest = self.place.clip(self.puddles[:, 0], self.puddles[:, 1])
        depth = (0.1 - np.linalg.norm(self.place - nearest, axis=1)).clip(min=0).sum()
        return self.place.astype(np.float32), -1 - 400 * depth, self.place.sum() > 1.9, False, {}


def noisy(name, spread=0.0, useless=0):
    return lambda: Sensors(gymnasium.make(name), spread, useless)


def limited(kind, steps):
    return lambda: gymnasium.wrappers.TimeLimit(kind(), steps)


def minatar(game):
    """With its minimal actions, which stick one time in ten."""
    from minatar.gym import BaseEnv

    return limited(lambda: BaseEnv(game, use_minimal_action_set=True), _LONGEST_GAME)


def _vectors(width):
    return spaces.Box(-np.inf, np.inf, (width,), np.float32)
