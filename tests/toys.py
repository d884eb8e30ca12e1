"""Tiny environments with known values, and answers that share no code with madqn."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from scipy.optimize import linprog


class Chain(gymnasium.Env):
    """Every action moves one state on, and the last state stays. Each step pays 1."""

    def __init__(self, length=1, actions=2):
        self.observation_space, self.action_space = (
            spaces.Discrete(length),
            spaces.Discrete(actions),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        self.state = min(self.state + 1, self.observation_space.n - 1)
        return self.state, 1.0, False, False, {}


class Guess(gymnasium.Env):
    """One step: a random observation, and a reward of 1 for the one right action."""

    def __init__(self, observations, actions, right):
        self.observation_space, self.action_space, self.right = observations, actions, right

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        reward = float(np.array_equal(action, self.right))
        return self.observation_space.sample(), reward, True, False, {}


class Tabled(gymnasium.Env):
    """Samples its own `P`, written as Gymnasium's toy environments write theirs."""

    def __init__(self, P):
        self.P = P
        self.observation_space, self.action_space = (
            spaces.Discrete(len(P)),
            spaces.Discrete(len(P[0])),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        entries = self.P[self.state][action]
        chosen = self.np_random.choice(len(entries), p=[entry[0] for entry in entries])
        _, self.state, reward, terminated = entries[chosen]
        return self.state, reward, terminated, False, {}


def random_arrays(seed, states, actions):
    generator = np.random.default_rng(seed)
    P = generator.random((states, actions, states)) * (
        generator.random((states, actions, states)) < 0.4
    )
    P[..., generator.integers(states)] += 0.05
    return P / P.sum(2, keepdims=True), generator.normal(size=(states, actions))


def values_by_linear_program(P, R, gamma):
    states = len(P)
    constraints = (gamma * P - np.eye(states)[:, None]).reshape(-1, states)
    return linprog(np.ones(states), constraints, -R.ravel(), bounds=(None, None)).x


def learned(run):
    """Every tensor that shapes what is learned next."""
    tensors = run.trainer.learner.saved()
    return {key: t for key, t in tensors.items() if not key.startswith(("totals.", "replay."))}


def assert_same_learning(first, second):
    torch.testing.assert_close(learned(first), learned(second), rtol=0, atol=0, equal_nan=True)


class Corridor(gymnasium.Env):
    """A step of 0.1 left or right costs 1, and passing 1 ends the episode."""

    observation_space, action_space = spaces.Box(0, 1.1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.random()
        return self.seen(), {}

    def step(self, action):
        self.place = max(self.place + (0.1 if action else -0.1), 0)
        return self.seen(), -1.0, self.place > 1, False, {}

    def seen(self):
        return np.array([self.place], np.float32)
