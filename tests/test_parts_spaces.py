"""The model of parts under each kind of space, setting and loop."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from toys import assert_same_learning

import madqn

DIALS = {
    "tuple": (spaces.Tuple([spaces.Discrete(9, start=-4)] * 2), tuple),
    "box": (spaces.Box(-4, 4, (2, 1), int), lambda dials: dials[:, None]),
    "dict": (
        spaces.Dict(a=spaces.Discrete(9, start=-4), b=spaces.Box(-4, 4, (), int)),
        lambda dials: {"a": dials[0], "b": np.array(dials[1])},
    ),
    "floats": (spaces.Box(-np.inf, np.inf, (2,)), np.float32),
}


class Dials(gymnasium.Env):
    """Two dials drift, and each is to be turned to 0. One may not be turned past its end."""

    action_space = spaces.MultiDiscrete([3, 3], start=[-1, -1])

    def __init__(self, kind="tuple", masked=False):
        (self.observation_space, self.shown), self.masked = DIALS[kind], masked

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.dials = self.np_random.integers(-4, 5, 2)
        return self.shown(self.dials), self.info()

    def step(self, action):
        assert not self.masked or (abs(self.dials + action) <= 4).all()
        reward = -float(abs(self.dials).sum())
        self.dials = (self.dials + action + self.np_random.integers(-1, 2, 2)).clip(-4, 4)
        return self.shown(self.dials), reward, False, False, self.info()

    def info(self):
        masks = tuple(np.int8(abs(dial + np.arange(-1, 2)) <= 4) for dial in self.dials)
        return {"action_mask": masks} if self.masked else {}


def assert_turns_to_0(act, env):
    for dials in ([3, -2], [-4, 4], [2, 3]):
        env.dials = np.array(dials)
        assert act(env.shown(env.dials), **env.info()).tolist() == (-np.sign(dials)).tolist()


@pytest.mark.parametrize(
    ("kind", "masked", "settings"),
    [
        ("tuple", False, {"gamma": 1}),
        ("box", True, {}),
        ("dict", False, {"k": 20, "assist_every_steps": 100}),
        pytest.param("floats", True, {"algo": "madqn"}, marks=pytest.mark.slow),
        pytest.param("box", True, {"algo": "madqn", "embedding": False}, marks=pytest.mark.slow),
    ],
)
def test_each_space_is_learned(kind, masked, settings):
    given = {"algo": "maql", "steps": 300, "gamma": 0.8, "time_limit": 10} | settings
    run = madqn.train(env := Dials(kind, masked), **given)
    assert run.model().startswith("parts")
    assert_turns_to_0(run.act, env)


def test_the_own_loop_learns_parts_and_keeps_them_when_saved(tmp_path):
    env = Dials()
    agent = madqn.Agent(env.observation_space, env.action_space, algo="maql", gamma=0.8)
    observation, _ = env.reset(seed=0)
    for _ in range(250):
        after, reward, *_ = env.step(action := agent.act(observation))
        agent.observe(observation, action, reward, after)
        observation = after
    agent.save(tmp_path)
    loaded = madqn.Agent.load(tmp_path).run
    assert loaded.model() == agent.run.model() and "action[1]" in loaded.model()
    assert_turns_to_0(loaded.act, env)


def test_an_mbupdate_of_the_user_s_gets_all_states_and_untried_pairs():
    shapes = []

    def update(q, model, pricing, gamma):
        shapes.append((model.states, bool(model.visited.all())))
        return madqn.Targets(madqn.backup(q, model, pricing, gamma), model.visited)

    madqn.train(Dials(), algo="maql", mb_update=update, steps=100, model="parts")
    assert shapes[-1] == (81, True)


@pytest.mark.parametrize("pay", [0.0, 2.5])
def test_episodes_of_one_step_that_all_pay_the_same(pay):
    class Once(Dials):
        def step(self, action):
            return self.shown(self.dials), pay, True, False, {}

    run = madqn.train(Once(), algo="maql", steps=60, model="parts")
    assert run.q_values() == pytest.approx(np.full((1, 81, 9), pay))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["floats", "tuple"])
def test_a_network_that_reads_parts_resumes_exactly(kind, tmp_path):
    given = {"time_limit": 10, "assist_gap": 60, "fit_epochs": 2, "seeds": 2, "eval_every": 70}
    given |= {"embedding": False} if kind == "tuple" else {}
    whole = madqn.train(Dials(kind), steps=200, **given)
    madqn.train(Dials(kind), steps=140, out=tmp_path, **given)
    assert whole.model().startswith("parts")
    assert_same_learning(madqn.train(Dials(kind), resume=tmp_path, steps=200), whole)
