"""Policies as torch modules, and videos."""

from itertools import pairwise

import gymnasium
import imageio.v2 as imageio
import numpy as np
import pytest
import torch
from gymnasium import spaces
from test_encoder import convolution
from test_environments import MaskedVectors
from toys import Guess

import madqn

QUICK = {"steps": 60, "seeds": 2, "hidden": 16, "eval_episodes": 0, "buffer_size": 100}
GRID = spaces.MultiDiscrete([[2, 3]], start=[[1, -1]])
MIXED = spaces.Dict({"kind": spaces.Discrete(2), "place": spaces.Box(0, 1, (2,))})


@pytest.mark.parametrize(
    ("observations", "actions", "given"),
    [
        (spaces.Discrete(5, start=2), spaces.Discrete(3, start=-1), {"algo": "q"}),
        (spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]), GRID, {"algo": "dqn"}),
        (spaces.Box(0, 9, (2, 2)), GRID, {"assist_gap": 50, "fit_epochs": 1, "trust": 1}),
        (MIXED, spaces.MultiBinary(2), {"algo": "dqn"}),
        (spaces.Box(0, 1, (1, 3, 4)), spaces.Discrete(4), {"algo": "dqn", "encoder": convolution}),
    ],
)
def test_an_exported_policy_acts_as_the_run_does(observations, actions, given, tmp_path):
    run = madqn.train(Guess(observations, actions, actions.sample()), **QUICK, **given)
    observations.seed(0)
    seen = [observations.sample() for _ in range(20)]
    rows = [spaces.flatten(MIXED, each) for each in seen] if observations is MIXED else seen
    batch, policy = torch.tensor(np.array(rows)), run.policy(seed=1)
    np.testing.assert_allclose(policy.q_values(batch), run.q_values(seen)[1], atol=1e-5)
    program = torch.export.export(policy, (batch[:3],), dynamic_shapes=[{0: torch.export.Dim.AUTO}])
    torch.export.save(program, tmp_path / "policy.pt2")
    loaded = torch.export.load(tmp_path / "policy.pt2").module()
    np.testing.assert_array_equal(loaded(batch), [run.act(each, seed=1) for each in seen])


def test_a_policy_obeys_a_mask():
    policy = madqn.train(MaskedVectors, action_mask=True, **QUICK).policy()
    assert policy(torch.ones(2, 1), torch.eye(2)).tolist() == [0, 1]


def test_arms_have_no_policy_module():
    with pytest.raises(madqn.InputError, match="use act or indices"):
        madqn.train("circular", algo="qwi", steps=5).policy()


@pytest.mark.parametrize("words", [[], ["film.gif"]])
def test_a_video_shows_the_greedy_episode(words, cli, tmp_path):
    run = madqn.train("CartPole-v1", algo="dqn", out="run", **QUICK)
    assert cli("evaluate", "run", "--seed", 1, "--video", *words)[0] == 0
    env, frames, ended = gymnasium.make("CartPole-v1", render_mode="rgb_array"), [], False
    seen, _ = env.reset(seed=0)
    frames.append(env.render())
    while not ended:
        seen, _, ended, _, _ = env.step(run.act(seen, seed=1))
        frames.append(env.render())
    film = imageio.mimread(tmp_path / (words[0] if words else "run/video.mp4"))
    assert film[0].shape[:2] == (400, 600) and (film[0] != film[-1]).any()
    distinct = 1 + sum((old != new).any() for old, new in pairwise(frames))
    assert len(film) == (distinct if words else len(frames))  # A GIF merges equal frames.


@pytest.mark.parametrize(
    ("env", "name", "message"),
    [
        ("gridworld", "a.mp4", "no pictures"),
        ("FrozenLake-v1", "a.avi", "must end in"),
        ("FrozenLake-v1", "b/a.gif", "no folder"),
        (gymnasium.make("FrozenLake-v1"), "a.gif", "render_mode"),
    ],
)
def test_what_cannot_be_filmed(env, name, message, tmp_path):
    with pytest.raises(madqn.InputError, match=message):
        madqn.train(env, algo="q", steps=5).video(tmp_path / name)
    assert not any(tmp_path.iterdir())
