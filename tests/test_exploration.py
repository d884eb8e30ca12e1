"""Exploring by the model's posterior, and forgetting when the world changes."""

import gymnasium
import numpy as np
import pytest
import torch

import madqn
from madqn.core.outcomes import Outcomes


@pytest.mark.parametrize(("epsilon", "distinct"), [(0, 1), (1, 3)])
def test_a_state_with_no_plan_is_left_to_the_network(epsilon, distinct):
    spaces = gymnasium.spaces.MultiDiscrete([2, 2]), gymnasium.spaces.Discrete(3)
    given = {"epsilon_start": epsilon, "epsilon_end": epsilon, "learning_starts": 99}
    agent = madqn.Agent(*spaces, exploration="model", embedding=False, hidden=4, **given)
    known = agent.run.trainer.learner.experience.visitation
    known.quota[:], known.sampled_q[:] = 0, torch.nan
    known.sampled_q[0, 0] = torch.tensor([1.0, 3.0, 2.0])
    planned, unplanned, taken = np.array([0, 0]), np.array([1, 1]), set()
    for _ in range(8):
        taken.add(action := agent.act(unplanned))
        agent.observe(unplanned, action, 0.0, unplanned, False, False)
    assert len(taken) == distinct and agent.act(planned) == 1
    agent.observe(planned, 1, 0.0, unplanned, False, False)
    assert known.sampled_q[0, 0].tolist() == [1, 3, 2]


def trained(env, steps, **settings):
    given = {"algo": "maql", "model": "counts", "seed": 1_000, "eval_every": steps}
    return madqn.train(env, steps=steps, **given, **settings)


def counts_of(run):
    return run.trainer.agent.assist.model


@pytest.mark.parametrize(("env", "size"), [("riverswim", 6), ("deepsea", 20)])
def test_a_small_reward_near_the_start_does_not_end_the_search(env, size):
    run = trained(env, 3_000, env_kwargs={"size": size}, seeds=4)
    assert min(run.evaluate()["score"]) > 0.95


def test_an_action_that_does_nothing_is_tried_last_but_everywhere():
    """In a corridor only action 0 moves on, and only action 3 in state 10 pays."""
    state, action = np.indices((40, 4))
    pays = (state == 10) & (action == 3)
    outcomes = Outcomes.collect((40, 4), state, action, (state + (action == 0)) % 40, 1, pays)
    run = trained(madqn.MDP.from_outcomes(outcomes), 400, seeds=3)
    replay = run.trainer.learner.experience.replay
    assert (replay.observation[:, :80] == 39).any(1).all()
    assert min(run.evaluate()["score"]) > 0.99


class Maze(gymnasium.Env):
    """Sutton and Barto's: a wall across a 6 x 9 grid, whose gaps move at a given step."""

    observation_space, action_space = gymnasium.spaces.Discrete(54), gymnasium.spaces.Discrete(4)

    def __init__(self, before=(8,), after=(0,), when=1_000):
        self.before, self.after, self.when, self.time, self.arrivals = before, after, when, 0, []

    def reset(self, **options):
        super().reset(**options)
        self.place = 5, 3
        return 48, {}

    def step(self, action):
        self.time += 1
        row, column = np.add(self.place, [(-1, 0), (0, 1), (1, 0), (0, -1)][action]).tolist()
        gaps = self.before if self.time <= self.when else self.after
        if 0 <= row < 6 and 0 <= column < 9 and (row != 3 or column in gaps):
            self.place = row, column
        there = self.place == (0, 8)
        self.arrivals += [self.time] * there
        return self.place[0] * 9 + self.place[1], float(there), there, False, {}


def test_a_blocked_path_is_forgotten_and_the_new_one_found():
    run = trained(maze := Maze(), 2_500, gamma=0.95)
    assert np.median(np.diff(maze.arrivals[-10:])) == 16
    assert counts_of(run).changes == 1 and 1_000 <= counts_of(run).changed_at < 1_020


@pytest.mark.slow
def test_a_shortcut_out_of_sight_is_found_in_the_end():
    trained(maze := Maze((0,), (0, 8), 3_000), 20_000, gamma=0.95)
    assert np.median(np.diff(maze.arrivals[-20:])) == 10


class Levers(gymnasium.Env):
    """One state, in which `pay(env, action)` is the reward."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(3)

    def __init__(self, pay):
        self.pay, self.time = pay, 0

    def reset(self, **options):
        super().reset(**options)
        return 0, {}

    def step(self, action):
        self.time += 1
        return 0, float(self.pay(self, action)), True, False, {}


@pytest.mark.parametrize("exploration", ["model", "epsilon"])
def test_rewards_that_swap_are_forgotten(exploration):
    def pay(env, action):
        return env.np_random.random() < (0.8 if action == 2 * (env.time > 600) else 0.2)

    run = trained(Levers(pay), 800, exploration=exploration)
    assert run.act(0) == 2
    worse, _, better = counts_of(run).counted_mdp(False).rewards[0, 0]
    assert worse < 0.4 and better == pytest.approx(0.8, abs=0.1)


def test_a_small_drift_is_no_change():
    run = trained(
        Levers(lambda env, action: (action == 0) * (0.9 + 0.08 * (env.time > 900))), 2_000
    )
    assert counts_of(run).changes == 0


@pytest.mark.slow
def test_a_hidden_state_raises_few_alarms():
    run = trained(Levers(lambda env, action: (action == 0) * (env.time // 60 % 2)), 2_000)
    assert counts_of(run).changes <= 3 and run.act(0) == 0


@pytest.mark.slow
def test_a_noisy_world_that_stays_raises_no_alarm():
    assert not counts_of(trained("garnet", 3_000, seeds=10)).changes.any()


def test_forgetting_resumes_exactly(tmp_path):
    def go_on(agent, steps):
        for _ in range(steps):
            action = agent.act(0)
            agent.observe(0, action, float(action == 2 * (agent.steps > 150)), 0, True, False)
        return counts_of(agent.run)

    agent = madqn.Agent(Levers.observation_space, Levers.action_space, algo="maql", model="counts")
    go_on(agent, 153)
    agent.save(tmp_path / "agent")
    whole, resumed = go_on(agent, 50), go_on(madqn.Agent.load(tmp_path / "agent"), 50)
    assert whole.changes == 1
    torch.testing.assert_close(whole.saved(), resumed.saved(), rtol=0, atol=0)


def test_a_gamble_is_retried_while_nothing_else_pays():
    """It loses the first four times, and then always wins."""
    gambles = []

    def pay(env, action):
        gambles.extend([action] * (action == 0))
        return (action == 0) * (1 if len(gambles) > 4 else -1)

    assert trained(Levers(pay), 100).act(0) == 0


@pytest.mark.slow
def test_few_seeds_keep_to_the_worse_way_over_a_slippery_lake():
    run = madqn.train("FrozenLake8x8-v1", algo="maql", steps=32_000, seeds=60, seed=1_000)
    assert (run.metrics.groupby("seed").score.max() < 0.95).sum() <= 6


def test_early_bad_luck_does_not_fix_the_choice_between_two_coins():
    P, R = np.zeros((2, 3, 2, 3))
    P[0], P[1:, :, 1], R[0, :, 1] = [[0, 0.42, 0.58], [0, 0.46, 0.54]], 1, 1
    coins = madqn.MDP.from_arrays(P, R, terminal=np.arange(3) > 0)
    run = madqn.train(coins, algo="maql", steps=20_000, seeds=20, eval_every=20_000)
    assert run.trainer.learner.experience.visitation.visits[:, 0, 0].median() > 500
    assert min(run.evaluate()["score"]) == pytest.approx(1)
