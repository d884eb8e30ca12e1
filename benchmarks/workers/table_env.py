"""A Gymnasium environment over an exported model, for peers that do not have madqn installed."""

import bisect

import gymnasium
import numpy as np


class TableEnv(gymnasium.Env):
    """Plain lists keep a step near a microsecond, so that the learner is what gets timed."""

    def __init__(self, path):
        model = np.load(path)
        self.states = len(model["start"])
        self.actions = (len(model["offsets"]) - 1) // self.states
        self.observation_space = gymnasium.spaces.Discrete(self.states)
        self.action_space = gymnasium.spaces.Discrete(self.actions)
        self.limit, self.start = int(model["time_limit"]), model["start"].cumsum().tolist()
        split = (np.split(model[name], model["offsets"][1:-1]) for name in _COLUMNS)
        self.pairs = [
            (
                chance.cumsum()[:-1].tolist(),
                list(zip(*(part.tolist() for part in rest), strict=True)),
            )
            for chance, *rest in zip(*split, strict=True)
        ]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = bisect.bisect(self.start[:-1], self.np_random.random()), 0
        return self.state, {}

    def step(self, action):
        cuts, outcomes = self.pairs[self.state * self.actions + int(action)]
        self.state, reward, terminated = outcomes[bisect.bisect(cuts, self.np_random.random())]
        self.steps += 1
        return self.state, reward, terminated, self.steps == self.limit, {}


_COLUMNS = ("probability", "next_state", "reward", "terminated")


def export(problem, path):
    columns = {name: getattr(problem.outcomes, name) for name in (*_COLUMNS, "offsets", "start")}
    np.savez(path, time_limit=problem.time_limit, **columns)
    return str(path)
