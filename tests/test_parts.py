"""The model of states with parts: what it finds, when it is believed, and what it plans."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import assert_same_learning

import madqn
from madqn.agents import optimism
from madqn.core.spaces import Codec
from madqn.models.parts import batch, plan, trees
from madqn.models.parts.columns import Columns
from madqn.models.parts.data import Data
from madqn.models.parts.description import described
from madqn.models.parts.legality import legal_actions
from madqn.models.parts.novelty import novelty
from madqn.models.parts.splines import Factor, fit_spline, values_of
from madqn.models.parts.structure import find_structure
from madqn.models.parts.validation import Verdict, validate
from madqn.problems.catalog import open_problem

PARTS_ALONE = Verdict(0, 0, 0, 0, 0, 1e12, 1e12)


def sampled(step, sizes, actions=2, count=1_500, seed=0):
    """Transitions from uniform states and actions. `step` gives the next states and rewards."""
    random = np.random.default_rng(seed)
    state, action = (
        random.integers(sizes, size=(count, len(sizes))),
        random.integers(actions, size=count),
    )
    after, reward = step(state.T, action, random)
    columns = Columns(np.zeros(len(sizes), int), np.array(sizes) - 1, np.arange(actions)[:, None])
    rows = columns.rows(state, action, np.array(after, int).T, np.zeros(count, int))
    return Data(
        columns,
        rows,
        action,
        np.broadcast_to(reward, count).astype(float),
        np.ones((count, actions), bool),
    )


def row(mdp, state, action):
    """The chance of each next state, and the reward."""
    place = mdp.states.tolist().index(list(state))
    entries = mdp.transitions[[place * mdp.rewards.shape[1] + action]]
    chances = dict(zip(map(tuple, mdp.states[entries.indices].tolist()), entries.data, strict=True))
    return chances, mdp.rewards[place, action]


def in_parts(name, sizes, **options):
    return replace(open_problem(name, options), observations=Codec(spaces.MultiDiscrete(sizes)))


def store(state, action, random):
    stock, coming, _ = state
    demand = random.integers(3, size=len(action))
    after = [
        (stock + 2 * coming - demand).clip(0, 39),
        action,
        random.integers(4, size=len(action)),
    ]
    return after, -0.5 * stock - 3 * (action == 2)


def test_the_structure_is_found_and_noise_is_left_out():
    data = sampled(store, [40, 3, 4], actions=3)
    found = find_structure(data.columns, data.rows, data.rewards)
    parts = ["stock", "coming", "sky"]
    lines = list(described(found, [*parts, "order", "time", *(f"{p}'" for p in parts), "ended"]))
    assert lines[0].startswith("stock' = stock + 2 coming + a random step")
    assert "sky" not in lines[0] and "order" not in lines[0]
    assert lines[1:3] == ["coming' = order", "sky' = a random value"]
    assert lines[3] == "reward = -0.5 stock - 3 max(order - 1, 0) + a fixed amount"


def test_a_pair_that_was_never_tried_gets_the_true_law():
    data = sampled(store, [40, 3, 4], actions=3, count=600)
    tried = {tuple(own) for own in data.rows[:, :4].tolist()}
    pair = next((stock, 1, 2, 2) for stock in range(10, 30) if (stock, 1, 2, 2) not in tried)
    chances, reward = row(plan.parts_mdp(data, PARTS_ALONE, 0), pair[:3], 2)
    assert chances.keys() == {(pair[0] + step, 2, sky) for step in range(3) for sky in range(4)}
    assert list(chances.values()) == pytest.approx([1 / 12] * 12, abs=0.02)
    assert reward == pytest.approx(-0.5 * pair[0] - 3)


def test_parts_that_move_together_and_a_reward_for_the_next_state():
    def step(state, action, random):
        coin = random.integers(2, size=len(action))
        return [coin, 1 - coin], 10.0 * coin

    chances, reward = row(plan.parts_mdp(sampled(step, [2, 2]), PARTS_ALONE, 0), (0, 0), 0)
    assert chances.keys() == {(0, 1), (1, 0)}
    assert reward == pytest.approx(10 * chances[1, 0])


def test_one_exception_counts_where_all_is_certain():
    def step(state, action, random):
        state[:, 0], action[0] = (6, 4, 0), 1
        state[1, 1:][(state[0, 1:] == 6) & (state[1, 1:] == 4)] = 5
        return [*state[:2], state[2] | (state[0] == 6) & (state[1] == 4) & (action == 1)], 0

    mdp = plan.parts_mdp(sampled(step, [10, 10, 2]), PARTS_ALONE, 0)
    assert row(mdp, (6, 4, 0), 1)[0] == pytest.approx({(6, 4, 1): 1})
    assert row(mdp, (3, 4, 0), 1)[0] == pytest.approx({(3, 4, 0): 1})


def test_a_certain_leaf_costs_one_label_however_many_samples_it_has():
    def nats(samples):
        sides = np.arange(2 * samples).reshape(2, -1)
        tree = trees.Split((), 0, False, *map(trees.Leaf, sides))
        return -trees.evidence(tree, np.repeat([0, 1], samples), certain=True)

    # Under a Dirichlet prior of 1/4 each, the first label has 1/2, and the other 0.25 / 1.5.
    assert [nats(3), nats(300)] == pytest.approx([np.log(2 * 6)] * 2)


def test_noise_that_is_uneven_is_not_taken_for_structure():
    def step(state, action, random):
        return state, random.exponential(size=len(action)) * np.where(state[0] == 0, -20, -0.1)

    for seed in range(4):
        data = sampled(step, [20, 9, 9, 9], count=1_000, seed=seed)
        rewards = plan.parts_mdp(data, PARTS_ALONE, 0)
        empty = rewards.rewards[rewards.states[:, 0] == 0]
        assert np.ptp(empty) < 1


def test_a_slope_that_rests_on_one_wild_reward_is_dropped():
    random, beyond_9 = np.random.default_rng(0), [Factor(((0, 1),), 9)]
    stock, rewards = random.integers(10, size=(300, 1)), random.normal(size=300)
    stock[:3], rewards[:3] = 19, (40, 0, 0)
    assert not fit_spline(stock, rewards, beyond_9, [])[0]
    rewards[:3] = 40
    assert fit_spline(stock, rewards, beyond_9, [])[0]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 999))
def test_a_polynomial_is_recovered_beyond_the_samples(seed):
    random, plain = np.random.default_rng(seed), [((column, 1),) for column in range(3)]
    rows, weights = random.integers(9, size=(200, 3)), random.uniform(0.5, 2, 3)

    def truth(x, y, z):
        return weights @ [x * y, -(z**2), y]

    spline, _ = fit_spline(rows, truth(*rows.T), [*map(Factor, plain)], plain)
    assert np.ptp(values_of(spline, 3 * rows) - truth(*3 * rows.T)) < 1e-6


def test_a_catch_times_its_price_is_known_where_it_was_not_seen():
    def step(state, action, random):
        return state, action * state[0] * state[1] / 10

    mdp = plan.parts_mdp(sampled(step, [30, 9], actions=5, count=300), PARTS_ALONE, 0)
    assert mdp.rewards == pytest.approx(np.outer(mdp.states.prod(1), range(5)) / 10)


def test_a_wide_law_drifts_with_a_share_of_the_state():
    def step(state, action, random):
        return [random.binomial(state[0], 0.7 - 0.2 * action) + 5, state[1]], 0

    mdp = plan.parts_mdp(sampled(step, [60, 2], actions=4, count=500), PARTS_ALONE, 0)
    pairs = [(stock, action) for stock in range(60) for action in range(4)]
    means = [sum(p * s[0] for s, p in row(mdp, (stock, 0), a)[0].items()) for stock, a in pairs]
    errors = np.array(means) - [5 + stock * (0.7 - 0.2 * a) for stock, a in pairs]
    assert abs(errors).mean() < 0.5


def test_a_change_of_the_world_replaces_only_the_law_that_changed():
    def step(state, action, random):
        late = np.arange(len(action)) > 1_200
        return [random.random(len(action)) < np.where(late, 0.9, 0.1), (state[1] + action) % 5], 0

    chances, _ = row(plan.parts_mdp(sampled(step, [2, 5]), PARTS_ALONE, 0), (0, 4), 1)
    assert chances == pytest.approx({(1, 0): 0.9, (0, 0): 0.1}, abs=0.06)


def test_counts_take_over_where_each_pair_goes_its_own_way():
    bias = np.random.default_rng(1).uniform(0.3, 0.7, (6, 6, 6, 2))

    def step(state, action, random):
        return state, bias[*state, action] + random.normal(0, 0.3, len(action))

    data = sampled(step, [6, 6, 6], count=8_000)
    blended, alone = (plan.parts_mdp(data, v, 0) for v in (validate(data), PARTS_ALONE))
    errors = [abs(own.rewards - bias[*own.states.T]).mean() for own in (blended, alone)]
    assert errors[0] < 0.7 * errors[1]


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.integers(2, 5), min_size=2, max_size=12), st.integers(0, 99))
def test_every_row_is_a_distribution_within_the_space(sizes, seed):
    def step(state, action, random):
        moved = state + random.integers(-1, 2, state.shape) * action
        return moved.clip(0, np.array(sizes)[:, None] - 1), state.sum(0)

    data = sampled(step, sizes, count=60, seed=seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "_MOST_PAIRS", 512)
        mdp = plan.parts_mdp(data, validate(data), seed)
    assert mdp.transitions.sum(1) == pytest.approx(1)
    assert ((mdp.states >= 0) & (mdp.states < sizes)).all()
    assert len(np.unique(mdp.states, axis=0)) == len(mdp.states)


def test_sampled_outcomes_keep_each_part_s_law_and_are_shared_by_the_actions(monkeypatch):
    def step(state, action, random):
        after = random.random(state.shape) < 0.25
        after[0] = action
        return after, 0

    monkeypatch.setattr(plan, "_MOST_PAIRS", 512)
    monkeypatch.setattr(plan, "_USUAL_ENTRIES", 0)
    data = sampled(step, [2] * 16, count=3_000, seed=1)
    first, second = (
        row(plan.parts_mdp(data, PARTS_ALONE, 0), data.states[-1], a)[0] for a in (0, 1)
    )
    assert len({state[1:] for state in first} & {state[1:] for state in second}) >= 12
    means = np.array(list(first.values())) @ np.array(list(first))
    assert means[1:] == pytest.approx(0.25, abs=0.07)


def test_masks_carry_over_to_states_that_were_not_seen():
    data = sampled(lambda state, action, random: (state, 0), [30, 30], actions=6, count=80)
    data = replace(data, legal=data.states[:, :1] + np.arange(6) < 30)
    states = np.array([(stock, 7) for stock in range(30)])
    assert (legal_actions(data, states) == (states[:, :1] + np.arange(6) < 30)).all()


def test_novelty_falls_with_tries_at_like_values_and_is_higher_for_an_idle_action():
    def step(state, action, random):
        state[0] %= 9
        return [state[0], (state[1] + action) % 10], 0

    data, states = sampled(step, [10, 10], count=400), np.array([[3, 5], [9, 5]])
    (usual_idle, usual_move), (new_idle, new_move) = novelty(data, states, PARTS_ALONE)
    assert new_idle > 100 * usual_idle and new_move > 10 * usual_move
    assert new_idle > 10 * new_move
    assert novelty(data, states, PARTS_ALONE._replace(noise=1))[0, 0] > 10 * usual_idle


def test_an_episode_is_ended_to_reach_what_only_a_new_one_leads_to():
    """From the start 0, state 1 has something new. State 2 pays a little, or ends at a cost."""
    P, R = np.zeros((4, 2, 4)), np.array([[0, 0], [0, 0], [0.01, -1], [0, 0]])
    P[0, 0, 1] = P[0, 1, 2] = P[1, :, 3] = P[2, 0, 2] = P[2, 1, 3] = 1
    mdp = madqn.MDP.from_arrays(P, R, terminal=np.arange(4) == 3)
    chance, starts = torch.zeros_like(mdp.rewards), torch.eye(4).double()[:1]
    chance[0, 1] = 0.5
    start, hope = torch.zeros_like(mdp.rewards)[:, None], torch.tensor([100.0]).double()
    q = optimism._hopeful_q(mdp, start, 0.9, chance, hope, starts)
    assert q[0, 2].argmax() == 1


def test_a_network_s_values_beyond_the_plan_are_put_at_the_right_level(monkeypatch):
    def step(state, action, random):
        return random.integers(2, size=state.shape), 1 + state[0]

    monkeypatch.setattr(plan, "_MOST_PAIRS", 512)
    mdp = plan.parts_mdp(sampled(step, [2] * 12), PARTS_ALONE, 0)
    values = batch._levelled(mdp, mdp.states[:, 0] - 70.0, gamma=0.9)
    assert not mdp.is_closed
    assert values == pytest.approx(1 + mdp.states[:, 0] + 0.9 * 1.5 / 0.1, abs=0.5)


def test_parts_are_believed_only_where_they_predict():
    settings = {"algo": "maql", "steps": 300, "eval_every": 300}
    queues = madqn.train("queues", **settings)
    assert queues.model().startswith("parts") and queues.evaluate()["score"][0] > 0.9
    assert "reward = -state[0] - 2.5 state[1] - 1.5 state[2]" in queues.model()
    assert queues.metrics.parts_gain.iloc[-1] > 1
    assert madqn.train("queues", model="counts", **settings).evaluate()["score"][0] < 0.5
    assert madqn.train(in_parts("garnet", [5, 10]), **settings).model() == "counts"


def test_spells_of_following_the_plan_earn_more_while_learning(monkeypatch):
    def earned():
        run = madqn.train("queues", algo="maql", steps=600, seeds=4, eval_every=600)
        return run.metrics.train_return.mean()

    with_spells = earned()
    monkeypatch.setattr(optimism, "_GREEDY_SHARE", 0)
    assert with_spells > earned() + 50


def test_a_seed_learns_the_same_alone_in_a_batch_and_resumed(tmp_path):
    small = {"env": "sysadmin", "env_kwargs": {"machines": 4}, "algo": "maql", "eval_every": 50}
    whole = madqn.train(**small, steps=150, seeds=2)
    assert whole.model(1).startswith("parts")
    assert (madqn.train(**small, steps=150, seed=1).q_values()[0] == whole.q_values()[1]).all()
    madqn.train(**small, steps=95, seeds=2, out=tmp_path)
    assert_same_learning(madqn.train(resume=tmp_path, steps=150), whole)


@pytest.mark.parametrize(
    ("env", "message"), [("windy", "no parts"), ("CartPole-v1", "whole numbers")]
)
def test_parts_cannot_be_forced_on_what_has_none(env, message):
    with pytest.raises(madqn.InputError, match=message):
        madqn.train(env, model="parts", steps=300, eval_episodes=0)


class Counter(gymnasium.Env):
    """A stock that is to be kept at 5, beside a clock and some weather, all as floats."""

    action_space = spaces.Discrete(3)
    observation_space = spaces.Dict(
        stock=spaces.Box(0, 10, (1,)), weather=spaces.MultiDiscrete([9] * 3)
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock = int(self.np_random.integers(11))
        return self.seen(), {}

    def step(self, action):
        reward = -abs(self.stock - 5)
        self.stock = min(max(self.stock + action - 1, 0), 10)
        return self.seen(), reward, False, False, {}

    def seen(self):
        return {"stock": np.float32([self.stock]), "weather": self.np_random.integers(9, size=3)}


@pytest.mark.slow
def test_whole_numbers_among_floats_are_parts_and_the_network_generalises():
    run = madqn.train(Counter(), steps=500, time_limit=20, gamma=0.9)
    assert "stock' = stock + action" in run.model()
    for stock in range(11):
        action = run.act({"stock": np.float32([stock]), "weather": np.array([8, 0, 3])})
        assert action == 1 + np.sign(5 - stock)


@pytest.mark.slow
def test_a_network_values_the_states_beyond_the_plan(monkeypatch):
    monkeypatch.setattr(plan, "_MOST_PAIRS", 4_096)
    given = {"embedding": False, "assist_gap": 100, "fit_epochs": 15, "eval_every": 800}
    assert madqn.train("lost-sales", steps=800, **given).evaluate()["score"][0] > 0.85


@pytest.mark.slow
def test_taxi_in_parts_is_explored_through_its_penalties():
    level = {"stop_at": 0.999, "monitor": "success_rate", "eval_every": 100}
    run = madqn.train(in_parts("Taxi-v4", [5, 5, 5, 4]), algo="maql", steps=2_500, **level)
    assert run.metrics.success_rate.max() > 0.999


@pytest.mark.slow
def test_two_years_of_records_are_enough_with_no_further_steps():
    records = (madqn.train("lost-sales", algo="q", epsilon=1, steps=730, seed=s) for s in range(3))
    runs = (madqn.train("lost-sales", data=own, steps=0) for own in records)
    assert np.median([run.evaluate()["score"] for run in runs]) > 0.9


def test_a_shared_capacity_is_found_from_few_samples():
    def step(state, action, random):
        return state, action * (state.sum(0) < 15)

    mdp = plan.parts_mdp(sampled(step, [11] * 3, count=600), PARTS_ALONE, 0)
    assert mdp.rewards[:, 1] == pytest.approx(1.0 * (mdp.states.sum(1) < 15), abs=1e-9)


def test_a_small_shift_of_a_wide_law_is_found():
    def step(state, action, random):
        return [random.poisson(25 + 2 * action).clip(0, 59), state[1]], 0

    mdp = plan.parts_mdp(sampled(step, [60, 2], count=500), PARTS_ALONE, 0)
    means = [sum(p * state[0] for state, p in row(mdp, (9, 0), a)[0].items()) for a in (0, 1)]
    assert means == pytest.approx([25, 27], abs=0.5)
