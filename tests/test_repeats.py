import logging

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from minigrid.core.mission import MissionSpace

import madqn


class Told(gymnasium.Env):
    """One step, in which the action that a text names pays 1."""

    action_space = spaces.Discrete(2)

    def __init__(self, field, texts):
        self.observation_space, self.texts = spaces.Tuple([field, spaces.Discrete(2)]), texts

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.text = self.texts[self.np_random.integers(len(self.texts))]
        return (self.text, 0), {}

    def step(self, action):
        return (self.text, 1), float(self.text.endswith(["left", "right"][action])), True, False, {}


def test_a_text_that_never_changes_is_left_out(tmp_path, caplog):
    env = Told(spaces.Text(9), ["right"])
    with caplog.at_level(logging.INFO, "madqn"):
        run = madqn.train(env, algo="maql", steps=20, out=tmp_path)
    assert "field [0] cannot be encoded, and is left out" in caplog.text
    offline = madqn.train(env, algo="maql", data=tmp_path, steps=0)
    for each in (run, madqn.load(tmp_path, env), offline):
        assert each.q_values().shape == (1, 2, 2)
        assert each.act(("right", 0)) == each.policy()(np.array([[0]])) == 1


def test_a_text_that_changes_is_refused():
    with pytest.raises(madqn.InputError, match=r"field \[0\] .* has changed from '\w+t' to '\w+t'"):
        madqn.train(Told(spaces.Text(9), ["left", "right"]), algo="maql", steps=20)
    with pytest.raises(madqn.InputError, match="action's field"):
        madqn.Agent(spaces.Discrete(2), spaces.Tuple([spaces.Discrete(2), spaces.Text(3)]))


def test_a_mission_of_a_known_few_is_learned_from(tmp_path):
    missions = MissionSpace(lambda side: f"go {side}", [["right", "left"]])
    madqn.train(Told(missions, ["go left", "go right"]), algo="maql", steps=20, out=tmp_path)
    run = madqn.load(tmp_path)
    assert [run.act((text, 0)) for text in ("go left", "go right")] == [0, 1]
