"""Bounds against a linear program, joint values against brute force, simulation against both."""

import itertools
import json
from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize
from scipy.linalg import block_diag

from madqn.arms import joint, rollouts
from madqn.arms.dual import price_grid
from madqn.arms.oracle import ArmsOracle
from madqn.problems.builtin import built_in
from madqn.problems.own_arms import Arm, coupled, rested, restless


@pytest.fixture(autouse=True)
def shorter_simulations(monkeypatch):
    plan = rollouts._EFFORTS["high"]._replace(arm_steps=2_000_000)
    monkeypatch.setitem(rollouts._EFFORTS, "high", plan)


def random_problem(seed, coupling):
    """The problem, and (P, R, cost, start) for each of its three arms."""
    generator, kinds, arms = np.random.default_rng(seed), [], []
    for count in (2, 1):
        size = generator.integers(1, 4)
        actions = generator.integers(2, 4) if coupling == "budget" else 2
        P = generator.dirichlet(np.full(size, 0.5), (size, actions))
        R, start = generator.normal(size=(size, actions)), generator.dirichlet(np.ones(size))
        cost = generator.integers(1, 5, actions) / 10 if coupling == "budget" else np.arange(2)
        if coupling == "rested":
            P[:, 0], R[:, 0] = np.eye(size), 0
        kinds.append(Arm.from_arrays(P, R, cost, start=start, count=count))
        arms += [(P, R, cost, start)] * count
    if coupling == "budget":
        spare = generator.integers(4) / 10
        return coupled(kinds, round(sum(arm[2].min() for arm in arms) + spare, 1)), arms
    return (rested if coupling == "rested" else restless)(kinds, generator.integers(1, 4)), arms


def linear_program(arms, budget, gamma, equality):
    """Over each arm's shares of time in each state and action."""
    flows = []
    for P, R, _, _ in arms:
        leaving = np.eye(len(P)).repeat(R.shape[1], 1)
        flows.append(np.vstack([leaving - gamma * P.reshape(R.size, -1).T, np.ones(R.size)]))
    sources = np.concatenate([np.append((1 - gamma) * start, 1) for *_, start in arms])
    spending = np.concatenate([np.tile(cost, len(P)) for P, _, cost, _ in arms])
    rows = [(block_diag(*flows), sources, sources), (spending, budget * equality, budget)]
    best = optimize.milp(-np.concatenate([arm[1].ravel() for arm in arms]), constraints=rows)
    return -best.fun / (1 - gamma if gamma < 1 else 1)


def product_model(arms, budget, equality):
    """The joint actions, P [actions, states, states], R [actions, states], and the start."""
    actions, P, R = [], [], []
    for choice in itertools.product(*(range(len(arm[2])) for arm in arms)):
        parts = [
            (arm[0][:, a], arm[1][:, a], arm[2][a]) for arm, a in zip(arms, choice, strict=True)
        ]
        moves, rewards, costs = zip(*parts, strict=True)
        if budget * equality <= sum(costs) <= budget + 1e-12:
            actions.append(choice)
            P.append(reduce(np.kron, moves))
            R.append(reduce(np.add.outer, rewards).ravel())
    return np.array(actions), np.array(P), np.array(R), reduce(np.kron, [arm[3] for arm in arms])


@settings(derandomize=True, deadline=None, max_examples=45)
@given(st.integers(0, 10**6), st.sampled_from(["rested", "restless", "budget"]))
def test_bound_and_optimum_agree_with_independent_solvers(seed, coupling):
    problem, arms = random_problem(seed, coupling)
    oracle, budget, equality = ArmsOracle(problem, 0.9), problem.arms.budget, coupling != "budget"
    assert oracle.upper_bound == pytest.approx(
        linear_program(arms, budget, 0.9, equality), abs=1e-5
    )
    _, P, R, start = product_model(arms, budget, equality)
    values = 0 * start
    for _ in range(250):
        values = (R + 0.9 * P @ values).max(0)
    assert oracle.optimal_value == pytest.approx(start @ values)
    assert oracle.reference_value <= oracle.optimal_value + 1e-9 <= oracle.upper_bound + 2e-9
    if equality:
        random = np.linalg.solve(np.eye(len(start)) - 0.9 * P.mean(0), R.mean(0))
        assert oracle.random_value == pytest.approx(start @ random)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("coupling", ["restless", "budget"])
def test_gamma_one_gives_average_rewards(seed, coupling):
    problem, arms = random_problem(seed, coupling)
    oracle, budget, equality = ArmsOracle(problem, 1), problem.arms.budget, coupling != "budget"
    assert oracle.upper_bound == pytest.approx(linear_program(arms, budget, 1, equality), abs=1e-5)
    _, P, R, start = product_model(arms, budget, equality)
    values = 0 * start
    for _ in range(2_000):
        values, before = (R + P @ values).max(0), values
    assert oracle.optimal_value == pytest.approx(start @ (values - before), abs=1e-5)


@pytest.mark.parametrize(
    ("types", "bound", "optimum", "added_back", "talk"),
    [
        ("AAAA", 15.187457, 14.033585, 14.033585, 12.872007),
        ("BBBB", 29.814370, 29.461622, 29.461622, 29.059682),
        ("ABAB", 22.521765, 22.005736, 22.002888, 21.305962),
    ],
)
def test_the_talks_arms(types, bound, optimum, added_back, talk):
    oracle = ArmsOracle(built_in("coupled", {"types": types}), 0.9)
    found = oracle.upper_bound, oracle.optimal_value, oracle.reference_value
    assert found == pytest.approx((bound, optimum, added_back), abs=1e-6)
    # The talk's form leaves ties at the dual's exact minimum, so it needs very fine prices.
    prices = np.arange(0.22, 0.34, 1e-4)
    charged_twice = oracle.knapsack_policy_value([oracle.exact_q(prices)], [prices], add_back=False)
    assert charged_twice.value == pytest.approx([talk], abs=1e-6)
    assert charged_twice.budget_used < oracle.reference.budget_used == pytest.approx([2])

    prices = price_grid(oracle.arms, 0.9, span=1)
    assert oracle.knapsack_policy_value([oracle.exact_q(prices)], [prices]).value > 0.9999 * optimum


def test_ties_and_wrong_decisions_by_hand():
    """Four arms that never move and pay 3, 2, 2 and 0 when active; two are."""
    problem = rested([Arm.rested([[1]], [reward]) for reward in (3, 2, 2, 0)], active=2)
    policies = [[9, 0, 1, 0], [0, 1, 0, 1], [0, 1, 1, 0], [0, 0, 0, 0]]
    found = ArmsOracle(problem, 0.5).index_policy_value(policies)
    assert found.value == pytest.approx([10, 4, 8, 7])
    assert found.wrong_decisions == pytest.approx([0, 0.5, 0.5, 1 / 3])
    assert found.effort[3] == pytest.approx([0.5] * 4)


@pytest.mark.parametrize("gamma", [0, 0.9, 0.9995, 1])
@pytest.mark.parametrize("name", ["circular", "restart", "coupled"])
def test_simulation_agrees_with_the_joint_model(monkeypatch, name, gamma):
    problem = built_in(name, {})

    def evaluate():
        oracle = ArmsOracle(problem, gamma)
        if problem.arms.is_bandit:
            return oracle.index_policy_value([np.arange(problem.state_count) // 2], "high")
        prices = price_grid(problem.arms, gamma, 1)
        return oracle.knapsack_policy_value([oracle.exact_q(prices)], [prices], False, "high")

    exact = evaluate()
    monkeypatch.setattr(joint, "_MOST_STATES", 1)
    simulated = evaluate()
    assert exact.half_width == 0
    assert abs(simulated.value - exact.value) <= 2 * simulated.half_width + 1e-6
    assert simulated.half_width < 0.01 * (1 / (1 - gamma) if gamma < 1 else 1)
    for ours, theirs in zip(simulated[2:5], exact[2:5], strict=True):
        assert ours == pytest.approx(theirs, abs=0.02)


def test_the_random_value_under_a_budget():
    """One arm alone picks among the three actions that it can afford."""
    arm = Arm.from_arrays(np.ones((1, 4, 1)), [[0, 1, 5, 100]])
    assert ArmsOracle(coupled(arm, 2), 0.5).random_value == pytest.approx(4, abs=0.05)


def test_the_report_shows_where_indices_fail():
    arm = Arm.restless(
        np.eye(3)[[1, 0, 2]],
        np.eye(3)[[2, 0, 2]],
        0,
        [6, 4, 2],
        name="odd",
        state_labels=list("xyz"),
    )
    report = ArmsOracle(restless([Arm.rested([[1]], [3]), arm], 1), 0.9).report()
    assert json.loads(json.dumps(report, allow_nan=False)) == report
    failure = report["not_indexable"]
    assert (report["indexable"], failure["arm"], failure["state"]) == (False, "odd", "x")
    assert failure["prices"] == pytest.approx([0.96, 3.464789, 6])
    assert report["random_value"] < report["value"] <= report["optimal_value"] + 1e-9


def test_many_arms_are_simulated():
    report = ArmsOracle(built_in("coupled", {"types": "AB" * 50, "budget": 50}), 0.9).report()
    assert "optimal_value" not in report
    assert 0.995 * report["upper_bound"] < report["value"] < report["upper_bound"]
    assert report["upper_bound"] == pytest.approx(25 * 22.521765)
