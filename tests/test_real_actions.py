"""Real-valued actions, on a grid."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import assert_same_learning

import madqn
from madqn.core.grid import Grid

LINE, PLANE = spaces.Box(-2, 2, (1,)), spaces.Box(np.float32([0, -1]), np.float32([1, 3]))
QUICK = {"algo": "maql", "steps": 60}


class Aim(gymnasium.Env):
    """One step, in which the best action is (0.5, 1) in state 0, and (1, 3) in state 1."""

    observation_space, action_space = spaces.Discrete(2), PLANE

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(2))
        return self.state, {}

    def step(self, action):
        assert action in self.action_space
        return 0, -float(abs(action - [[0.5, 1], [1, 3]][self.state]).sum()), True, False, {}


def points(space, levels):
    agent = madqn.Agent(spaces.Discrete(1), space, algo="q", action_levels=levels)
    return agent.run.policy().actions.tolist()


@pytest.mark.parametrize(
    ("space", "levels", "expected"),
    [
        (LINE, None, [[-2], [-1], [0], [1], [2]]),
        (LINE, 2, [[-2], [2]]),
        (LINE, "1, -0.5", [[-0.5], [1]]),
        (LINE, np.linspace(0, 1, 3), [[0], [0.5], [1]]),
        (spaces.Box(0, 1, ()), 3, [0, 0.5, 1]),
        (spaces.Box(-np.inf, np.inf, (1,)), [[3, 9]], [[3], [9]]),
        (PLANE, "2,3", [[0, -1], [0, 1], [0, 3], [1, -1], [1, 1], [1, 3]]),
        (PLANE, "[[1], [0, 2]]", [[1, 0], [1, 2]]),
    ],
)
def test_the_ways_to_give_a_grid(space, levels, expected):
    assert points(space, levels) == expected


@pytest.mark.parametrize(
    ("space", "levels", "message"),
    [
        (spaces.Box(0, 1, (4,)), None, "4 real numbers.*grows as a power"),
        (spaces.Box(0, np.inf, (1,)), None, "no bounds"),
        (spaces.Tuple([LINE, spaces.Discrete(2)]), None, "one Box"),
        (LINE, 1, "from 2 up"),
        (LINE, 2.5, "whole number"),
        (LINE, [], "does not fit"),
        (LINE, [0, 3], "not within"),
        (LINE, "[0, ", "action_levels=.* is not valid"),
        (PLANE, [3, 3, 3], "does not fit"),
        (PLANE, 10**9, "the most is 10,000"),
    ],
)
def test_what_has_no_grid_is_refused_with_the_reason(space, levels, message):
    with pytest.raises(madqn.InputError, match=message):
        points(space, levels)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.floats(0, 1), st.floats(-1, 3), st.integers(2, 6), st.integers(2, 6))
def test_an_action_counts_as_its_nearest_point(x, y, across, down):
    grid = Grid(PLANE, [across, down])
    distances = np.linalg.norm(grid.decode_all(np.arange(grid.count)) - [x, y], axis=1)
    assert distances[grid.encode([x, y])] == pytest.approx(distances.min(), abs=1e-6)


def test_every_use_of_the_policy_gives_real_actions(tmp_path):
    madqn.train(Aim, out=tmp_path, **QUICK)
    run, best = madqn.load(tmp_path), [[0.5, 1], [1, 3]]
    assert [run.act(state).tolist() for state in (0, 1)] == best
    exported = torch.export.export(run.policy(), (torch.tensor([0, 0]),)).module()
    assert exported(torch.tensor([0, 1])).tolist() == best
    assert run.evaluate(5, env=Aim)["return"] == [0]


def test_a_grid_is_kept_on_resuming_and_may_differ_between_compared_runs(tmp_path):
    def trained(folder, steps, levels):
        return madqn.train(
            Aim, algo="maql", steps=steps, action_levels=levels, eval_episodes=2, out=folder
        )

    trained(tmp_path / "a", 25, [2, 5])
    resumed = madqn.train(Aim, resume=tmp_path / "a", steps=60)
    assert_same_learning(resumed, trained(None, 60, [2, 5]))
    trained(tmp_path / "b", 60, 3)
    madqn.compare(tmp_path / "a", tmp_path / "b")
    with pytest.raises(madqn.InputError, match=r"action_levels=\[\[0.0, 1.0\], "):
        madqn.train(Aim, data=resumed, **QUICK)


def test_actions_between_the_points_are_learned_from_but_not_those_outside():
    taken = np.random.default_rng(0).uniform(-2, 2, 300)
    zeros = np.zeros(300, int)
    data = {"observation": zeros, "next_observation": zeros, "terminated": zeros == 0}
    data |= {"action": taken, "reward": -abs(taken - 1)}
    assert madqn.train(data=data, steps=0, algo="maql").act(0) == pytest.approx([1], abs=0.05)
    taken[7] = np.nan
    with pytest.raises(madqn.InputError, match=r"row [78]\b"):
        madqn.train(data=data, steps=0)
    agent = madqn.Agent(spaces.Discrete(1), LINE, algo="q")
    with pytest.raises(madqn.InputError, match="outside"):
        agent.observe(0, [2.5], 0.0, 0)


def test_the_command_line_takes_a_grid(cli, tmp_path):
    flags = "--env Pendulum-v1 --algo dqn --steps 30 --eval-episodes 0 --action-levels 3 --out a"
    assert cli("train", *flags.split())[0] == 0
    assert madqn.load(tmp_path / "a").policy().actions.tolist() == [[-2], [0], [2]]
    again = madqn.train(config=tmp_path / "a" / "config.toml", steps=1)
    assert again.trainer.problem.action_count == 3
