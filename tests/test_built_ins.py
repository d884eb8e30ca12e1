"""The built-in problems with parts or far rewards, and masks from a function."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

import madqn
from madqn.planning import policy_values
from madqn.problems import dynamics
from madqn.problems.builtin import built_in
from madqn.problems.catalog import open_problem
from madqn.problems.masks import with_mask
from madqn.problems.stepped import SteppedEnv


def measures(env, **settings):
    return madqn.train(env, algo="q", steps=10, eval_every=10, **settings).evaluate()


@pytest.mark.parametrize(
    ("name", "optimal", "random"),
    [
        ("lost-sales", -84.644, -157.740),
        ("queues", -289.457, -369.314),
        pytest.param("sysadmin", 171.966, 115.239, marks=pytest.mark.slow),
    ],
)
def test_values_are_those_of_dense_dynamic_programming(name, optimal, random):
    found = measures(name)
    assert found["optimal_value"] == pytest.approx(optimal, abs=1e-3)
    assert found["random_value"] == pytest.approx(random, abs=1e-3)


def best_return(name, **options):
    problem = built_in(name, options)
    policy = madqn.solve(problem).policy
    chain, _ = policy_values.following(problem.outcomes, np.eye(2)[policy])
    return policy, policy_values.exact_episodes(chain, chain.terminated, problem.time_limit).total


def test_the_best_way_is_up_the_river_and_down_to_the_treasure():
    policy, total = best_return("riverswim")
    right = 0.05 * np.eye(6, k=-1) + 0.6 * np.eye(6) + 0.35 * np.eye(6, k=1)
    right[0, :2], right[5, 4] = (0.4, 0.6), 0.4
    at_the_top = sum(np.linalg.matrix_power(right, step)[0, 5] for step in range(100))
    assert policy.all() and total == pytest.approx(0.6 * at_the_top)
    seas = [best_return("deepsea", size=20, seed=seed) for seed in (0, 1)]
    assert [total for _, total in seas] == pytest.approx([0.99, 0.99])
    diagonals = [policy[::21].tolist() for policy, _ in seas]
    assert diagonals[0] != diagonals[1] and set(diagonals[0]) == {0, 1}


@pytest.mark.parametrize(
    ("name", "options", "state", "action"),
    [
        ("lost-sales", {}, [3, 1, 7], 5),
        ("queues", {}, [0, 12, 3], 1),
        ("sysadmin", {"machines": 4}, [1, 0, 1, 0], 3),
    ],
)
def test_stepping_follows_the_listed_model(name, options, state, action, monkeypatch):
    listed = built_in(name, options)
    monkeypatch.setattr(dynamics, "_MOST_LISTED", 0)
    rules, count = built_in(name, options).make_env().dynamics, 50_000
    following, reward = rules.step(
        np.tile(state, (count, 1)), np.full(count, action), np.random.default_rng(0)
    )
    outcomes, pair = listed.outcomes, listed.observations.encode(state) * rules.actions + action
    own = slice(*outcomes.offsets[pair : pair + 2])
    law = np.bincount(outcomes.next_state[own], outcomes.probability[own], outcomes.states)
    seen = np.bincount(np.ravel_multi_index(following.T, rules.sizes), minlength=outcomes.states)
    assert seen / count == pytest.approx(law, abs=0.01)
    expected = outcomes.reward[own] @ outcomes.probability[own]
    assert reward.mean() == pytest.approx(expected, rel=0.02)


def test_orders_move_up_and_join_the_stock():
    env = gymnasium.make("madqn/LostSales-v0", lead=4, demand=1e-9)
    assert env.observation_space == spaces.MultiDiscrete([21, 9, 9, 9, 9])
    env.reset(seed=0)
    steps = [env.step(order) for order in (8, 7, 6, 5, 0, 0, 0, 0)]
    assert steps[3][0].tolist() == [0, 8, 7, 6, 5]
    assert [(int(seen[0]), reward) for seen, reward, *_ in steps[4:]] == [
        (8, 0),
        (15, -8),
        (20, -15),
        (20, -20),
    ]


@pytest.mark.parametrize(
    ("name", "options"), [("LostSales", {"lead": 4}), ("Sysadmin", {"machines": 30})]
)
def test_a_model_too_large_to_list_is_a_stock_environment(name, options):
    env = gymnasium.make(f"madqn/{name}-v0", **options)
    check_env(env.unwrapped)
    problem = open_problem(env, {})
    assert problem.stock and problem.outcomes is None
    assert (problem.gamma, problem.time_limit) == (0.95, 100)


@pytest.mark.parametrize("lead", [1, 4])
def test_parts_survive_saving(lead, tmp_path):
    settings = {"env_kwargs": {"lead": lead}, "algo": "q", "eval_episodes": 0}
    madqn.train("lost-sales", steps=150, **settings).save(tmp_path / "run")
    resumed = madqn.train(resume=madqn.load(tmp_path / "run"), steps=300)
    assert resumed.trainer.problem.observations.space == spaces.MultiDiscrete([21] + [9] * lead)
    whole = madqn.train("lost-sales", steps=300, **settings)
    assert np.array_equal(resumed.q_values(), whole.q_values())


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("queues", {"costs": [1, 2]}, "one entry each"),
        ("lost-sales", {"lead": -1}, "lead=-1"),
        ("sysadmin", {"failure": 2}, "failure=2"),
    ],
)
def test_bad_options_are_named(name, options, cause):
    with pytest.raises(madqn.InputError, match=cause):
        built_in(name, options)


def test_a_masked_model_keeps_exact_figures():
    """With only left allowed, the river pays 0.005 a step. No other state is asked about."""
    asked = []
    problem = with_mask(built_in("riverswim", {}), lambda state: asked.append(state) or [1, 0])
    assert asked == [0] and problem.simulated
    found = measures(problem)
    assert [found["optimal_value"], found["random_value"]] == pytest.approx([0.5, 0.5])


def small_orders(observation):
    return np.arange(9) <= max(16 - observation.sum(), 0)


@pytest.mark.parametrize("lead", [2, 4])
def test_a_mask_function_binds_training(lead):
    problem = with_mask(built_in("lost-sales", {"lead": lead}), small_orders)
    run = madqn.train(problem, algo="q", steps=300, eval_every=300, eval_episodes=0)
    replay = run.trainer.learner.experience.replay
    states, actions = (part[0, :300, 0].numpy() for part in (replay.observation, replay.action))
    masks = np.array([small_orders(seen) for seen in problem.observations.decode_all(states)])
    assert masks[np.arange(300), actions].all() and not masks.all() and actions.max() > 4


def test_a_mask_function_that_allows_nothing_is_refused():
    with pytest.raises(madqn.InputError, match=r"observation 1.*must allow an action"):
        with_mask(built_in("riverswim", {}), lambda state: [state == 0] * 2)
    with pytest.raises(madqn.InputError, match="gave None"):
        SteppedEnv(with_mask(built_in("lost-sales", {"lead": 4}), lambda _: None)).reset(0, 0)
