"""The local rule of grids of cells, and the search on it."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import assert_same_learning

import madqn
from madqn.core.experience import Transition
from madqn.models.grids import cells, search
from madqn.models.grids.law import Law

QUICK = {"hidden": 32, "eval_episodes": 0, "gamma": 0.9, "buffer_size": 2_000, "time_limit": 50}


class Rain(gymnasium.Env):
    """Drops (1) fall a row a step on a bucket (2), which is paid for each that it catches."""

    observation_space, action_space = spaces.Box(0, 2, (1, 6, 7), np.uint8), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.drops, self.bucket = self.np_random.random((5, 7)) < 0.15, 3
        return self.seen(), {}

    def step(self, action):
        self.bucket = min(max(self.bucket + action - 1, 0), 6)
        caught = self.drops[-1, self.bucket]
        self.drops = np.vstack([self.np_random.random(7) < 0.15, self.drops[:-1]])
        return self.seen(), float(caught), False, False, {}

    def seen(self):
        return np.vstack([self.drops, 2 * (np.arange(7) == self.bucket)]).astype(np.uint8)[None]


def life(grids):
    """Conway's rule, with nothing beyond the edges."""
    padded = np.pad(grids, ((0, 0), (1, 1), (1, 1), (0, 0)))
    around = sum(padded[:, i : i + 6, j : j + 6] for i in range(3) for j in range(3)) - grids
    return ((around == 3) | ((around == 2) & (grids == 1))).astype(np.uint8)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(1, 200))
def test_packing_loses_nothing(count):
    flags = np.random.default_rng(count).random((count, 3, 2)) < 0.5
    assert np.array_equal(cells.unpacked(cells.packed(flags), count), flags)


def test_the_game_of_life_is_learned_with_rewards_and_ends_that_cells_cause():
    grids = (np.random.default_rng(0).random((9_000, 6, 6, 1)) < 0.2).astype(np.uint8)
    action, there = np.arange(len(grids)) % 2, life(grids)
    stacked = (there[:, 1:] & there[:, :-1]).any((1, 2, 3))
    reward, ended = 3.0 * (stacked & (action == 1)), there[:, -1].any((1, 2))
    law = Law.learned(
        Transition(*(c[:8_000] for c in (grids, action, reward, there, ended, ended))), 2
    )
    moved, paid, survival = law.step(grids[8_000:], action[8_000:], 2)
    assert (moved != there[8_000:]).sum() < 0.1 * there[8_000:].sum()
    assert np.mean(np.isclose(paid, reward[8_000:])) > 0.95
    assert np.mean(survival == 1 - ended[8_000:]) > 0.95


def test_the_search_finds_a_reward_that_needs_five_right_steps():
    def step(grids, action):
        moved = np.where(action == 1, grids[:, 0] + 1, 0)
        return moved[:, None], 1.0 * (moved == 5), 1.0 * (moved < 5)

    def unknown(grids):
        return 1e-9 * grids[:, 0]

    grids, q = search.searched_targets(step, unknown, np.zeros((1, 1), int), 2, 0.5, 0.0, 7)
    assert grids[0] == 0 and q[0].tolist() == pytest.approx([0.45**5, 0.45**4], abs=1e-6)
    _, slipping = search.searched_targets(step, unknown, np.full((1, 1), 4), 2, 0.0, 0.2, 7)
    assert slipping[0].tolist() == pytest.approx([0.1, 0.9])


def test_the_rule_teaches_faster_than_replay_alone():
    ours, plain = (madqn.train(Rain, steps=900, algo=algo, **QUICK) for algo in ("madqn", "dqn"))
    assert ours.model() == "rule, by imagined states"
    caught, baseline = (run.evaluate(episodes=10)["return"][0] for run in (ours, plain))
    assert caught > 1.5 * baseline


@pytest.mark.parametrize("levels", [2, 200])
def test_noise_and_photographs_get_no_rule(levels):
    def make():
        space, generator = spaces.Box(0, 255, (6, 7), np.uint8), np.random.default_rng(0)
        noise = lambda _: generator.integers(levels, size=(6, 7), dtype=np.uint8)  # noqa: E731
        return wrappers.TransformObservation(Rain(), noise, space)

    run = madqn.train(make, steps=300, **QUICK)
    assert run.model() == "rule, not trusted" and run.metrics.loss.iloc[-1] > 0


def test_a_rule_resumes_exactly(tmp_path):
    whole = madqn.train(Rain, steps=330, seeds=2, **QUICK)
    madqn.train(Rain, steps=280, seeds=2, out=tmp_path, **QUICK)
    assert_same_learning(madqn.train(Rain, resume=tmp_path, steps=330), whole)
