"""Dynamics with noise, the targets of their rollouts, and short histories."""

import itertools

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import Corridor, assert_same_learning

import madqn
from madqn.agents.deep import history
from madqn.core.experience import Transition
from madqn.nn.regression import ridge
from madqn.training.evaluation.sampled import Policies

QUICK = {"hidden": (32, 32), "prototypes": 64, "eval_episodes": 0, "gamma": 0.8, "compile": "off"}


class Gusts(gymnasium.Env):
    """A push of 0.5 left or right, with half the place kept, and a gust of 1 either way.

    The next place is paid, so with gamma g, Q is (x / 2 + push + g / (2 - 2 g)) / (1 - g / 2).
    """

    observation_space, action_space = spaces.Box(-9, 9, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.normal(size=1)
        return self.place.astype("f"), {}

    def step(self, action):
        self.place = self.place / 2 + action - 0.5 + self.np_random.choice([-1, 1])
        return self.place.astype("f"), self.place[0], False, False, {}


class Cliff(Gusts):
    """The distance from 0 is a cost, which mean next places understate."""

    def step(self, action):
        seen, *_ = super().step(action)
        return seen, -abs(float(seen[0])), False, False, {}


class Coasting(gymnasium.Env):
    """Only the place is shown. The speed keeps 0.8 of itself, and nearness to 0 is paid."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.speed = self.np_random.uniform(-2, 2, 1), 0.0
        return self.place.astype("f"), {}

    def step(self, action):
        self.speed = 0.8 * self.speed + 0.2 * action - 0.1
        self.place = self.place + self.speed
        return self.place.astype("f"), -abs(self.place[0]), False, False, {}


def dynamics_of(run):
    model = run.trainer.agent.assist.model
    return getattr(model, "other", model)


@pytest.fixture(scope="module")
def gusty():
    return madqn.train(Cliff, steps=1_000, time_limit=50, model="dynamics", **QUICK)


@pytest.fixture(scope="module")
def coasting():
    return madqn.train(Coasting, steps=1_500, time_limit=30, **QUICK | {"gamma": 0.9})


def test_draws_have_the_two_modes_of_the_noise(gusty):
    model = dynamics_of(gusty)
    state = model.moments.standardised(torch.full((1, 2_000, 1), 1.0))
    luck = torch.randint(2**32, (1, 2_000), generator=torch.Generator().manual_seed(0))
    drawn = model.moments.restored(model.ensemble.sampled(state, luck * 0 + 1, luck).next_state)
    gust = (drawn - 1).flatten()
    assert (gust > 0).float().mean() == pytest.approx(0.5, abs=0.15)
    assert (gust.abs() - 1).abs().median() < 0.1


def test_doubt_grows_away_from_the_data():
    model = dynamics_of(madqn.train("Pendulum-v1", steps=250, memory=0, **QUICK))
    seen = model.moments.standardised(model.experience.replay.observation[:, :250, 0])
    near, far = (
        model.ensemble.every_action(state, torch.arange(250)[None])[1].median()
        for state in (seen, 4 * seen)
    )
    assert far > 5 * near


def test_a_plan_on_mean_states_is_refused_where_noise_matters(gusty):
    """The plan would keep within 0.5 of 0, but a gust costs about 1 at every step."""
    assert gusty.model() == "dynamics, by imagined states"
    assert gusty.q_values([[0.0]]).max() == pytest.approx(-1 / 0.2, abs=0.6)


def test_rollouts_give_the_values_and_their_gaps_under_noise():
    """No plan is made, and one real target's noise is as large as the gap."""

    def no_plan(q, model, pricing, gamma):
        return madqn.Targets(q, torch.zeros_like(model.visited))

    given = {"mb_update": no_plan, "imagined": 128, "model": "dynamics", "time_limit": 50}
    run = madqn.train(Gusts, steps=1_500, **QUICK | given)
    places = np.array([[-0.5], [0.5], [1.5], [2.0]])
    q = run.q_values(places)[0]
    np.testing.assert_allclose(q, (places / 2 + [-0.5, 0.5] + 2) / 0.6, atol=0.9)
    np.testing.assert_allclose(np.diff(q), 1 / 0.6, rtol=0.35)


def test_a_change_of_units_leaves_q_as_it_is(gusty):
    learner = madqn.train(resume=gusty, steps=1_001).trainer.learner
    kept, places = learner.state.imagined, torch.tensor([[0.3], [-1.0]]).double()
    before, scale = learner.q_values(places), learner.state.units.scale.clone()
    learner.imagine(torch.tensor([True]), kept._replace(target=50 * kept.target + 7))
    assert learner.state.units.scale > 20 * scale
    torch.testing.assert_close(learner.q_values(places), before, atol=1e-3, rtol=0)


def test_a_history_is_read_only_where_the_state_is_hidden(coasting, gusty):
    assert "with memory" in coasting.model() and "with memory" not in gusty.model()
    forgetful = madqn.train(Coasting, steps=300, time_limit=30, memory=0, **QUICK)
    assert "with memory" not in forgetful.model()


def played(choose, seed):
    env, seen, total = Coasting(), [], 0.0
    seen.append(env.reset(seed=seed)[0])
    for _ in range(30):
        observation, reward, *_ = env.step(int(choose(seen)))
        seen, total = [*seen, observation], total + reward
    return total


def test_every_way_to_act_reads_the_same_history(coasting):
    policy = coasting.policy()

    def from_earlier(seen):
        return policy(seen[-1][None], earlier=np.array(seen)[None, :-1])

    def forgetting(seen):
        return coasting.q_values(seen[-1:])[0, 0].argmax()

    returns = []
    for seed in range(4):
        coasting.reset(), policy.reset()
        ways = (lambda s: coasting.act(s[-1]), lambda s: policy(s[-1][None]), from_earlier)
        returns.append([played(way, seed) for way in (*ways, forgetting)])
    acted, called, replayed, forgetful = np.mean(returns, 0)
    assert acted == pytest.approx(called) == pytest.approx(replayed)
    assert acted > 0.85 * forgetful
    values = Policies.of(coasting.trainer.agent, []).for_new_episodes()
    evaluated = played(lambda seen: values(seen[-1].astype(float)[None, None]).argmax(), 3)
    assert evaluated == pytest.approx(returns[3][0])


def test_an_exported_policy_takes_the_earlier_observations(coasting):
    policy, steps = (
        coasting.policy(),
        torch.tensor([[[0.9], [0.7], [0.4]], [[-0.7], [-0.5], [-0.2]]]),
    )
    latest = torch.tensor([[0.1], [0.1]])
    program = torch.export.export(policy, (latest, None, steps)).module()
    assert program(latest, None, steps).tolist() == policy(latest, earlier=steps).tolist() == [1, 0]


def test_an_agent_acts_greedily_on_the_steps_that_it_observed(coasting, tmp_path):
    coasting.save(tmp_path)
    for places, action, expected in (
        ([0.9, 0.8, 0.6, 0.35, 0.05], 0, 1),
        ([-0.8, -0.7, -0.5, -0.25, 0.05], 1, 0),
    ):
        agent = madqn.Agent.load(tmp_path)
        for here, there in itertools.pairwise(places):
            agent.observe([here], action, -abs(there), [there])
        assert agent.act([0.05], greedy=True) == expected
        agent.close()


def test_a_run_with_imagined_states_and_memory_resumes_exactly(tmp_path):
    given = QUICK | {"time_limit": 30, "buffer_size": 300, "seeds": 2}
    whole = madqn.train(Coasting, steps=420, **given)
    madqn.train(Coasting, steps=330, out=tmp_path, **given)
    assert whole.model() == "dynamics, by imagined states, with memory"
    assert_same_learning(madqn.train(Coasting, resume=tmp_path, steps=420), whole)


@pytest.mark.slow
def test_the_compiled_step_imagines_and_remembers_as_the_eager_one_does():
    given = QUICK | {"time_limit": 30, "steps": 320}
    eager, compiled = (madqn.train(Coasting, **given | {"compile": mode}) for mode in ("off", "on"))
    assert_same_learning(compiled, eager)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 999), st.integers(1, 30))
def test_a_stored_history_is_the_last_steps_of_its_episode(seed, steps):
    generator, size = np.random.default_rng(seed), 12
    places, actions = generator.normal(size=(steps + 1, 1)), generator.integers(2, size=steps)
    ended = generator.random(steps) < 0.25
    ring = Transition(
        *(torch.zeros(1, size + 1, 1, *shape, dtype=dtype) for shape, dtype in
          (((1,), float), ((), int), ((), float), ((1,), float), ((), bool), ((), bool)))
    )  # fmt: skip
    for step in range(steps):
        own = places[step], actions[step], 0, places[step + 1], False, ended[step]
        for column, value in zip(ring, own, strict=True):
            column[0, step % size, 0] = torch.tensor(value)
    for step in range(max(steps - size, 0), steps + 1):
        expected = []
        for back in range(step - 1, max(step - 4, steps - size - 1, -1), -1):
            if ended[back]:
                break
            expected += [places[back + 1, 0] - places[back, 0], 1 - actions[back], actions[back]]
        at, here = torch.tensor([[step]]), torch.tensor(places[step]).view(1, 1, 1)
        found = history.history_before(ring, at * 0, at, here, torch.tensor([steps]), 3, 2)
        assert found.flatten().tolist() == pytest.approx(expected + [0] * (9 - len(expected)))


def test_ridge_leaves_each_item_out():
    generator = torch.Generator().manual_seed(0)
    inputs, goals = torch.randn(2, 1, 12, 3, generator=generator)
    _, left = ridge(inputs, goals, torch.ones(1, 12, dtype=bool), leave_one_out=True)
    for item in range(12):
        _, without = ridge(inputs, goals, torch.arange(12)[None] != item)
        torch.testing.assert_close(left[0, item], without[0, item])


class Throttle(Corridor):
    """Any push costs, and nothing else is paid until the far end."""

    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, **options):
        super().reset(**options)
        self.place = 0.0
        return self.seen(), {}

    def step(self, action):
        self.place = max(self.place + 0.1 * float(action[0]) - 0.025, 0)
        ended = self.place > 1
        return self.seen(), 10.0 * ended - 0.01 * float(action[0]) ** 2, ended, False, {}


def test_costs_of_actions_alone_do_not_stop_the_search_for_news():
    given = {"gamma": 0.99, "time_limit": 100, "prototypes": 512}
    run = madqn.train(Throttle, steps=1_500, model="dynamics", **QUICK | given)
    assert run.evaluate(episodes=1)["return"][0] > 9
