"""The user's own model, network and exploration."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from test_vectors import PLACES, QUICK
from torch import nn
from toys import Chain, Corridor, Guess, assert_same_learning

import madqn


class Known:
    """It knows the gridworld, whatever it is shown."""

    def fit(self, transitions):
        assert len(transitions.reward) == 20 and transitions.observation[0] == 0

    def mdp(self):
        from madqn.problems.grids import gridworld

        return gridworld().mdp


@pytest.mark.parametrize("model", [Known, Known(), "test_plugins:Known"])
@pytest.mark.parametrize("algo", ["maql", "madqn"])
def test_an_own_model_of_numbered_states_is_solved(algo, model):
    run = madqn.train("gridworld", algo=algo, model=model, steps=20, seeds=2, tolerance=1e-6)
    assert max(run.evaluate()["q_error"]) < 0.2


class Straight:
    """Least squares for the step of each action."""

    def __init__(self, observation_space, action_space):
        self.actions = action_space.n

    def fit(self, transitions):
        moves = (transitions.next_observation - transitions.observation)[:, 0]
        self.step = np.array(
            [np.median(moves[transitions.action == a]) for a in range(self.actions)]
        )

    def predict(self, observation, action):
        there = (observation + self.step[action][:, None]).clip(min=0)
        return there, -1.0, there[:, 0] > 1


class Backwards(Straight):
    def predict(self, observation, action):
        return super().predict(observation, 1 - action)


def test_an_own_model_of_vectors_is_used_as_far_as_it_predicts(tmp_path):
    right, wrong = (
        madqn.train(Corridor, model=model, steps=250, **QUICK) for model in (Straight, Backwards)
    )
    assert (right.metrics.trust.iloc[-1], wrong.metrics.trust.iloc[-1]) == (1, 0)
    expected = -(1 - 0.9 ** np.arange(9, 0, -1)) / 0.1
    np.testing.assert_allclose(right.q_values(PLACES)[0, :, 1], expected, atol=0.5)
    right.save(tmp_path)
    with pytest.raises(madqn.InputError, match=r"its own model.*pass model="):
        madqn.train(Corridor, resume=tmp_path, steps=260)
    assert madqn.train(Corridor, resume=tmp_path, steps=260, model=Straight).config.steps == 260


class Noisy(nn.Linear):
    """With its noise in a buffer, as it is often written."""

    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.spread = nn.Parameter(torch.full((outputs,), 0.5))
        self.register_buffer("noise", torch.zeros(outputs))

    def forward(self, features):
        return super().forward(features) + (
            self.spread * self.noise.normal_() if self.training else 0
        )


def noisy(observation_space, action_space):
    return nn.Sequential(
        nn.Linear(spaces.flatdim(observation_space), 16), nn.ReLU(), Noisy(16, action_space.n)
    )


def test_noisy_layers_explore_repeat_and_leave_torchs_generator_alone(tmp_path):
    env = Guess(spaces.MultiDiscrete([2, 3]), spaces.Discrete(3), 2)
    given = {"algo": "dqn", "network": noisy, "epsilon": 0, "lr": 0.02, "seeds": 2}
    before = torch.get_rng_state()
    whole = madqn.train(env, steps=120, **given)
    assert torch.get_rng_state().equal(before)
    assert whole.trainer.learner.experience.visitation.visits.sum(1).min() > 0
    assert whole.evaluate(episodes=5)["return"] == [1, 1]
    assert np.array_equal(whole.q_values(), whole.q_values())
    madqn.train(env, steps=50, out=tmp_path, **given)
    assert_same_learning(madqn.train(env, resume=tmp_path, steps=120, network=noisy), whole)
    alone = madqn.train(env, steps=120, **given | {"seeds": 1, "seed": 1})
    np.testing.assert_allclose(alone.q_values()[0], whole.q_values()[1], atol=1e-3)
    with pytest.raises(madqn.InputError, match="its own network"):
        madqn.load(tmp_path)


def test_numbered_states_reach_an_own_network_as_gymnasium_flattens_them():
    space = spaces.Dict(
        a=spaces.Discrete(3, start=1), b=spaces.MultiBinary(2), c=spaces.Box(-1, 1, (1,), int)
    )
    module = nn.Linear(6, 2)
    run = madqn.train(Guess(space, spaces.Discrete(2), 0), algo="dqn", network=module, steps=1)
    seen = [space.sample() for _ in range(9)]
    flat = torch.tensor(np.array([spaces.flatten(space, each) for each in seen])).float()
    np.testing.assert_allclose(run.q_values(seen)[0], module(flat).detach(), atol=1e-6)


def test_the_assist_fits_an_own_network():
    assert (
        madqn.train("gridworld", network=noisy, steps=200, assist_gap=50).evaluate()["score"][0]
        > 0.9
    )
    run = madqn.train(Corridor, network=noisy, steps=250, **QUICK)
    assert run.policy()(torch.tensor(PLACES)).tolist() == [run.act(p) for p in PLACES] == [1] * 9


def least_tried(q, situation):
    return -situation.visits


@pytest.mark.parametrize("algo", ["q", "maql", "dqn"])
@pytest.mark.parametrize(
    "env", [madqn.MDP.from_arrays(np.ones((1, 3, 1)), [[0, 1, 2]]), Chain(actions=3)]
)
def test_an_own_exploration_rule_chooses(env, algo):
    run = madqn.train(env, algo=algo, exploration="test_plugins:least_tried", steps=30, seeds=2)
    assert run.trainer.learner.experience.visitation.visits.flatten().tolist() == [10] * 6


def test_a_rule_sees_q_the_model_and_random_numbers_of_its_own():
    def spy(q, situation):
        assert situation.model.visits.sum((1, 2)).equal(situation.step[:, 0].double())
        drawn.append(situation.uniform(4))
        seen.append((q, situation.observation.clone()))
        return drawn[-1]

    drawn, seen = [], []
    run = madqn.train("gridworld", algo="maql", exploration=spy, steps=50, seeds=2)
    assert (
        torch.stack(drawn).mean() == pytest.approx(0.5, abs=0.05)
        and len(torch.stack(drawn).unique()) == 400
    )
    q, states = seen[-1]
    assert q.abs().sum() > 0 and (q.numpy() == run.q_values()[[0, 1], states]).sum() >= 6


@pytest.mark.parametrize(
    ("env", "given", "message"),
    [
        ("gridworld", {"exploration": lambda q: q}, "must take q and situation"),
        ("gridworld", {"exploration": lambda q, _: q[0]}, "for each entry of q"),
        ("gridworld", {"exploration": "greedy"}, "model, epsilon, module:name"),
        ("gridworld", {"network": nn.Linear(24, 3)}, "each of the 4 actions"),
        ("gridworld", {"network": "cnn"}, "is for pictures"),
        ("gridworld", {"model": Straight}, r"needs the methods fit\(transitions\) and mdp"),
        ("windy", {"model": Known}, "100 states"),
        ("circular", {"network": noisy}, "is for one MDP"),
    ],
)
def test_faulty_code_is_named(env, given, message):
    with pytest.raises(madqn.InputError, match=message):
        madqn.train(env, steps=20, **given)
