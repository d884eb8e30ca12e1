"""n-step returns, prioritised replay, the dueling head, LayerNorm and the network for pictures."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from test_vectors import PLACES, QUICK
from toys import Chain, Corridor, assert_same_learning

import madqn
from madqn.agents import replay
from madqn.core import streams

SEEDS = torch.zeros(1, 1, dtype=torch.long)
LUCK = streams.draw(0, torch.arange(20_000))[None]


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 99), st.integers(1, 5), st.integers(1, 40))
def test_n_step_returns_stop_at_the_end_of_an_episode_or_of_the_record(seed, n, stored):
    generator, capacity = np.random.default_rng(seed), 16
    rewards, ends = generator.normal(size=stored), generator.choice(3, stored, p=[0.8, 0.1, 0.1])
    ring = madqn.Transition(
        *(
            torch.zeros(1, capacity + 1, 1, dtype=kind)
            for kind in (int, int, float, int, bool, bool)
        )
    )
    for t in range(stored):
        step = (t, 0, rewards[t], t + 1, ends[t] == 1, ends[t] == 2)
        replay.add(
            ring, SEEDS, torch.tensor([t]), [torch.tensor(x) for x in step], torch.tensor([True])
        )
    batch = replay.sample(
        ring,
        None,
        SEEDS,
        torch.tensor([stored]),
        LUCK[:, :200],
        0.9 ** torch.arange(n + 1).double(),
    )
    assert set(batch.observation[0].tolist()) == set(range(max(stored - capacity, 0), stored))
    for at, first in enumerate(batch.observation[0].tolist()):
        last = next(t for t in range(first, stored) if ends[t] or t in (first + n - 1, stored - 1))
        assert batch.reward[0, at] == pytest.approx(
            np.polyval(rewards[first : last + 1][::-1], 0.9)
        )
        assert batch.discount[0, at] == pytest.approx(0.9 ** (last + 1 - first) * (ends[last] != 1))
        assert batch.next_observation[0, at] == last + 1


def test_n_step_returns_carry_a_reward_back_with_the_target_held_still():
    class Late(Chain):
        def step(self, action):
            state, *_ = super().step(action)
            return state, float(state == 4), state == 4, False, {}

    given = {"algo": "dqn", "gamma": 0.9, "steps": 200, "target_every": 10**6, "lr": 3e-3}
    one, four = (madqn.train(Late(5, 1), n_step=n, **given).q_values()[0, 0, 0] for n in (1, 4))
    assert four == pytest.approx(0.9**3, abs=0.05) and one < 0.3


def test_priorities_draw_by_the_root_of_the_error_and_weigh_by_the_root_of_that():
    priorities, errors = replay.Priorities.blank(1, 10), torch.tensor([[1.0, 16, 4, 81]])
    priorities.update(SEEDS, torch.tensor([[0, 3, 4, 9]]), errors, torch.tensor(True))
    slots, weights = priorities.draw(SEEDS, LUCK)
    expected = np.array([1, 0, 0, 4, 2, 0, 0, 0, 0, 9]) / 16
    assert slots[0].bincount() / 20_000 == pytest.approx(expected, abs=0.01)
    assert weights[slots == 9].unique() == pytest.approx([1 / 3])


def test_prioritised_replay_follows_the_errors_and_resumes_exactly(tmp_path):
    class Surprise(Chain):
        def step(self, action):
            state, *_ = super().step(action)
            return state, self.np_random.normal() * (state == 4), state == 4, False, {}

    given = {"algo": "dqn", "prioritised": True, "gamma": 0, "buffer_size": 100, "lr": 3e-3}
    run = madqn.train(Surprise(5, 1), steps=160, **given)
    noisy = run.trainer.learner.state.priorities.blocks.view(25, 4).float().median(0).values
    assert noisy[3] > 3 * noisy[:3].max()
    madqn.train(Surprise(5, 1), steps=77, out=tmp_path, **given)
    assert_same_learning(madqn.train(Surprise(5, 1), resume=tmp_path, steps=160), run)


def test_a_dueling_head_adds_advantages_that_sum_to_0():
    run = madqn.train(Chain(actions=3), algo="dqn", dueling=True, steps=1)
    weight, bias = run.trainer.learner.state.online.layers[-1]
    weight.zero_(), bias.copy_(torch.tensor([10.0, 1, 2, 6]))
    assert run.q_values().ravel() == pytest.approx([8, 9, 13])


def test_layer_norm_makes_the_scale_of_a_layer_irrelevant():
    run = madqn.train(Corridor, algo="dqn", layer_norm=True, steps=30, **QUICK)
    before = run.q_values(PLACES)
    for part in run.trainer.learner.state.online.layers[0]:
        part *= 7
    np.testing.assert_allclose(run.q_values(PLACES), before, atol=1e-3)


def test_the_assist_fits_such_networks():
    given = {"dueling": True, "layer_norm": True}
    table, net = (
        madqn.train("gridworld", algo=algo, steps=20, **own).q_values()
        for algo, own in (("maql", {}), ("madqn", given))
    )
    np.testing.assert_allclose(net[table != 0], table[table != 0], atol=0.01 * np.ptp(table))
    q = madqn.train(Corridor, steps=500, **given, **QUICK).q_values(PLACES)[0]
    np.testing.assert_allclose(q[:, 1], -(1 - 0.9 ** np.arange(9, 0, -1)) / 0.1, atol=0.5)


class Strokes(gymnasium.Env):
    """Is the stroke, which may be anywhere, upright or level?"""

    action_space = spaces.Discrete(2)

    def __init__(self, shape=(9, 9, 2), ink=255):
        self.observation_space, self.ink = spaces.Box(0, ink, shape, np.uint8), ink

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        picture = np.zeros(self.observation_space.shape, np.uint8)
        self.upright, (row, column) = self.np_random.integers(2), self.np_random.integers(3, size=2)
        picture[row : row + 1 + 2 * self.upright, column : column + 3 - 2 * self.upright] = self.ink
        return picture, {}

    def step(self, action):
        return self.observation_space.low, float(action == self.upright), True, False, {}


@pytest.mark.parametrize("ink", [1, 255])
def test_pictures_get_a_convolutional_network_whatever_their_scale(ink, tmp_path):
    run = madqn.train(Strokes(ink=ink), steps=200, buffer_size=200, out=tmp_path)
    assert (run.config.algo, run.config.network) == ("madqn", "cnn")
    assert run.trainer.learner.experience.replay.observation.dtype == torch.uint8
    assert madqn.load(tmp_path, Strokes(ink=ink)).evaluate(episodes=20)["return"] == [1]


@pytest.mark.parametrize("shape", [(4, 84, 84), (84, 84, 3), (30, 40), (7, 7, 12), (3, 5, 210)])
def test_pictures_of_any_size_and_layout(shape):
    run = madqn.train(
        env := Strokes(shape), steps=2, buffer_size=2, learning_starts=0, batch_size=2
    )
    seen = [env.observation_space.sample() for _ in range(3)]
    np.testing.assert_allclose(
        run.policy().q_values(torch.tensor(np.array(seen))), run.q_values(seen)[0], atol=1e-4
    )
