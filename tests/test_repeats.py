import logging
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from minigrid.core.mission import MissionSpace
from toys import Corridor, assert_same_learning

import madqn
from madqn.core.experience import Transition
from madqn.models.memory import ambiguous_contexts, trails_of
from madqn.models.repeats import fingerprints, foresight

QUICK = {"hidden": 16, "fit_epochs": 1, "eval_episodes": 0, "gamma": 0.9, "time_limit": 20}
QUICK |= {"assist_gap": 50, "compile": "off"}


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


class TMaze(gymnasium.Env):
    """The first cell shows which way pays 1 at the junction, where the other costs 1. Action 0
    moves on, and 1 and 2 turn. Cells show 0 and 1 (the cue), 2 (the corridor) and 3."""

    action_space = spaces.Discrete(3)

    def __init__(self, numbered=False, masked=False):
        self.observation_space = spaces.Discrete(4) if numbered else spaces.Box(0, 1, (1,))
        self.numbered, self.masked = numbered, masked

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.place = int(self.np_random.integers(2)), 0
        return self.shown(self.cue), self.info()

    def step(self, action):
        assert not self.masked or self.info()["action_mask"][action]
        reward = 0.0 if self.place < 3 or not action else 1.0 if action == 1 + self.cue else -1.0
        self.place = min(self.place + (action == 0), 3)
        cell = [self.cue, 2, 2, 3][self.place]
        return self.shown(cell), reward, bool(reward), False, self.info()

    def shown(self, cell):
        return cell if self.numbered else np.array([cell / 3], np.float32)

    def info(self):
        return {"action_mask": [self.place < 3, 1, self.place == 3]} if self.masked else {}


def mean_return(act, env, episodes=20):
    """A user's own loop, which never says that an episode starts."""
    total = 0.0
    for episode in range(episodes):
        (observation, _), ended = env.reset(seed=episode), False
        while not ended:
            observation, reward, *ends, _ = env.step(act(observation))
            total, ended = total + reward, any(ends)
    return total / episodes


def counts_of(run, seed=0):
    return run.trainer.agent.repeats.tallies[seed].saved()


@pytest.fixture(scope="module")
def maze():
    return madqn.train(TMaze, steps=300, **QUICK)


def test_memory_serves_every_use_of_the_policy(maze):
    env, policy = wrappers.TimeLimit(TMaze(), 20), maze.policy()
    assert maze.model().startswith("counts over 4 repeating observations, ")
    assert maze.evaluate(episodes=20)["return"] == [1]
    assert mean_return(maze.act, env) == mean_return(lambda seen: int(policy(seen)), env) == 1
    junction, earlier = torch.ones(2, 1), torch.tensor([[0, 2, 2], [1, 2, 2]])[..., None] / 3
    exported = torch.export.export(policy, (junction, None, earlier * 0)).module()
    assert exported(junction, None, earlier).tolist() == [1, 2]


def test_a_reset_forgets_the_cue(maze):
    def turn(cue, reset):
        for cell in (cue, 2):
            maze.act(TMaze().shown(cell))
        if reset:
            maze.reset()
        return maze.act([1.0])

    assert [turn(cue, False) for cue in (0, 1)] == [1, 2]
    assert turn(0, True) == turn(1, True) == maze.q_values([[1.0]]).argmax()


def test_a_new_context_inherits_the_actions_that_did_nothing(maze, tmp_path):
    maze.save(tmp_path)
    agent, (cue, corridor, junction) = madqn.Agent.load(tmp_path), np.float32([[9], [2], [3]]) / 3
    agent.observe(cue, 0, 0.0, corridor, False, False)
    agent.observe(corridor, 0, 0.0, junction, False, False)
    counts = counts_of(agent.run)
    assert counts["table.pairs.visits"][0, len(counts["states"]) - 1].tolist() == [1, 0, 0]


def test_numbered_observations_get_memory_too():
    given = {"algo": "maql", "steps": 300, "gamma": 0.9, "time_limit": 20}
    runs = [madqn.train(TMaze(numbered=True), memory=memory, **given) for memory in (2, 1)]
    enough, too_little = (run.evaluate(episodes=40)["return"][0] for run in runs)
    assert enough == 1 and too_little < 0.8


def test_counts_obey_masks():
    run = madqn.train(TMaze(masked=True), steps=500, **QUICK)
    assert run.evaluate(episodes=20)["return"] == [1]


def test_counts_resume_exactly_and_alone_as_in_a_batch(maze, tmp_path):
    madqn.train(TMaze, steps=233, out=tmp_path, **QUICK)
    resumed = madqn.train(TMaze, resume=tmp_path, steps=300)
    assert_same_learning(resumed, maze)
    for other in (resumed, madqn.train(TMaze, steps=300, seeds=2, **QUICK)):
        torch.testing.assert_close(
            counts_of(other), counts_of(maze), rtol=0, atol=0, equal_nan=True
        )


def test_an_agent_counts_as_train_does(maze):
    env = TMaze()
    agent = madqn.Agent(env.observation_space, env.action_space, **QUICK)
    for step in zip(
        *(column[0, :300, 0].numpy() for column in maze.trainer.learner.experience.replay),
        strict=True,
    ):
        assert agent.act(step[0]) == step[1]
        agent.observe(*step)
    agent.observe(env.shown(1), 0, 0, env.shown(2))
    assert agent.act([1.0], greedy=True) == 2


def test_memory_is_found_in_stored_data(maze):
    run = madqn.train(TMaze, data=maze, steps=0, **QUICK)
    assert run.evaluate(episodes=20)["return"] == [1]


def test_the_network_stands_in_where_an_observation_is_new():
    def rounded():
        return wrappers.TransformObservation(Corridor(), lambda x: x.round(1), None)

    run = madqn.train(
        rounded, steps=200, **QUICK | {"fit_epochs": 10, "assist_gap": 100, "model": "counts"}
    )
    between = run.q_values([[0.55], [0.75]])[0, :, 1]
    assert between == pytest.approx([-(1 - 0.9**n) / 0.1 for n in (5, 3)], abs=0.6)


def test_trusted_dynamics_keep_a_walk_that_repeats_only_within_episodes():
    run = madqn.train(Corridor, steps=250, hidden=16, prototypes=256, seed=2)
    assert run.model().startswith("dynamics") and foresight(run.trainer.agent.repeats._log(0)) > 0.5


def test_pictures_that_never_repeat_are_learned_as_by_dqn():
    def noisy():
        space, random = spaces.Box(0, 3, (5, 5, 1)), np.random.default_rng(0).random
        return wrappers.TransformObservation(Corridor(), lambda x: x + random(space.shape), space)

    given = {"steps": 60, "hidden": 8, "eval_episodes": 0, "batch_size": 4}
    given |= {"tau": 0.01, "epsilon_end": 0.01, "convolutions": 2}
    run, plain = madqn.train(noisy, assist_gap=30, **given), madqn.train(noisy, algo="dqn", **given)
    assert (run.config.algo, run.config.network, run.model()) == (
        "madqn",
        "cnn",
        "rule, not trusted",
    )
    assert run.trainer.learner.state.online.module.equal(plain.trainer.learner.state.online.module)
    assert madqn.train(noisy, model="counts", assist_gap=30, **given).model().startswith("counts")


def test_the_command_line_says_which_model_is_believed(cli):
    out = cli("train", "--env", "gridworld", "--algo", "maql", "--steps", 20, "--seeds", 2)[1]
    assert "Model: counts for 2 of 2 seeds. Seed 0: counts" in out


def log_of(states, rewards=0.0):
    here, there = np.array(states[:-1]), np.array(states[1:])
    zeros = np.zeros_like(here)
    return Transition(here, zeros, zeros + rewards, there, zeros > 0, zeros > 0)


def test_foresight_is_the_share_of_known_arrivals_times_that_of_repeated_outcomes():
    # The later steps are 3>1, 1>2, 2>4 and 4>1, of which 1>2 and 2>4 try a pair again.
    assert foresight(log_of([5, 6, 1, 2, 3, 1, 2, 4, 1])) == pytest.approx((4 / 5) * (1 / 3))
    assert fingerprints(torch.tensor([[0.0, 1], [-0.0, 1], [1, 0]])).unique().numel() == 2
    # Each of 10 episodes goes to and fro between two observations of its own.
    ends = np.arange(40) % 4 == 3
    walks = np.arange(40) // 4 * 2 + 1 + np.arange(40) % 2
    anew = log_of([*walks, 0])._replace(terminated=ends)
    assert foresight(anew) == pytest.approx((8 / 13) * (11 / 16) * (5 / 11))


def test_memory_is_not_mistaken_for_noise_or_for_a_change():
    def splits(log):
        return ambiguous_contexts(log, trails_of(log, 6)[0], 6)

    generator = np.random.default_rng(0)
    walk = 1 + generator.choice([-1, 1, 2], 3_000).cumsum() % 30
    assert not splits(log_of(walk, generator.normal(size=2_999)))
    assert not splits(log_of([1, 2, 3] * 50 + [1, 3, 2] * 50))
    assert splits(log_of([1, 2, 1, 3] * 20)) == {(1,)}


@pytest.mark.gpu
def test_counts_serve_a_network_on_a_gpu(cuda):
    run = madqn.train(TMaze(masked=True), steps=500, device="cuda", **QUICK)
    assert run.evaluate(episodes=10)["return"] == [1]
    assert run.act([0.0], action_mask=[1, 1, 0]) == run.q_values([[0.0]]).argmax() == 0
    assert madqn.train(resume=run, steps=510).policy()(torch.zeros(1, 1), [1, 1, 0]) == 0


@pytest.mark.slow
@pytest.mark.parametrize(("level", "steps"), [("DoorKey-5x5", 5_000), ("Empty-8x8", 3_000)])
def test_minigrid_is_solved_with_no_wrapper(level, steps):
    run = madqn.train(name := f"minigrid:MiniGrid-{level}-v0", steps=steps, seed=1000, seeds=4)
    acts = (partial(run.act, seed=seed) for seed in run.config.seed_range)
    assert sum(mean_return(act, gymnasium.make(name)) > 0.9 for act in acts) >= 3
