"""The knapsack against brute force and HiGHS, and every way of choosing against the budget."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse

from madqn.arms import dual
from madqn.arms.allocation import random_actions, random_arms, top_arms
from madqn.core import streams
from madqn.core.errors import InputError
from madqn.planning.knapsack import knapsack

MOMENTS = streams.moment(streams.keys([0])[0], np.arange(6_000))


@st.composite
def instances(draw, most_arms=5):
    generator = np.random.default_rng(draw(st.integers(0, 10**6)))
    shape = draw(st.integers(1, most_arms)), draw(st.integers(1, 5))
    costs = generator.random(shape) * 2
    values = generator.normal(size=shape) * draw(st.sampled_from([1, 0.05, 0])) + costs
    if draw(st.booleans()):
        costs, values = costs.round(1), values.round(1)
    values[:, 1:][generator.random(shape)[:, 1:] < 0.2] = -np.inf
    least = np.where(values > -np.inf, costs, np.inf).min(1).sum()
    return values, costs, least + round(generator.random() * shape[0] * draw(st.booleans()), 1)


def brute_force(values, costs, budget):
    arms = np.arange(len(values))
    choices = np.array(list(itertools.product(range(values.shape[1]), repeat=len(values))))
    return values[arms, choices].sum(1)[costs[arms, choices].sum(1) <= budget + 1e-12].max()


def assert_allowed(choice, values, costs, budget):
    chosen = np.arange(len(values)), choice
    assert np.isfinite(values[chosen]).all()
    assert math.fsum(costs[chosen]) <= budget * (1 + 2e-13)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(instances(), st.sampled_from([0, 3, 20]))
def test_agrees_with_brute_force(instance, work):
    best = brute_force(*instance)
    exact, hasty = knapsack(*instance), knapsack(*instance, work=work)
    assert (exact.value, exact.gap) == (pytest.approx(best), 0)
    assert hasty.value - 1e-9 <= best <= hasty.value + hasty.gap + 1e-9
    assert_allowed(exact.choice, *instance)
    assert_allowed(hasty.choice, *instance)


@pytest.mark.parametrize("seed", range(3))
def test_agrees_with_highs(seed):
    generator = np.random.default_rng(seed)
    costs = generator.random((60, 6)).cumsum(1)
    values = np.sqrt(costs) + 0.2 * generator.random(costs.shape)
    one_each = sparse.kron(sparse.eye(60), np.ones((1, 6)))
    rows = [(one_each, 1, 1), (costs.reshape(1, -1), 0, 90)]
    best = optimize.milp(
        -values.ravel(), constraints=rows, integrality=1, options={"mip_rel_gap": 0}
    )
    packing = knapsack(values, costs, 90)
    assert (packing.value, packing.gap) == (pytest.approx(-best.fun), 0)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(instances(most_arms=40), st.booleans(), st.sampled_from(MOMENTS[:50].tolist()))
def test_no_choice_exceeds_the_budget(instance, add_back, moment):
    values, costs, budget = instance
    arms, legal, choice = np.arange(len(values)), values > -np.inf, np.zeros(len(values), int)
    prices = np.array([0, 0.5, 2])
    q = np.where(legal, values, 100) - prices[:, None, None] * costs
    dual.decide(q, prices, arms, arms, costs, legal, budget, 0.9, add_back, choice)
    assert_allowed(choice, *instance)
    random_actions(arms, arms, costs, legal, budget, moment, choice)
    assert_allowed(choice, *instance)


def test_tenths_can_spend_the_whole_budget_and_no_more():
    grid = np.linspace(0, 2, 21)
    for first, second in itertools.combinations(range(21), 2):
        wanted = [first, second - first, 20 - second]
        assert knapsack(np.eye(21)[wanted], grid, 2).choice.tolist() == wanted
    assert knapsack([[0, 1]], [0, 2 + 1e-11], 2).choice == [0]
    assert knapsack(np.tile([0, 1], (300_000, 1)), [0, 0.1], 20_000).value == 200_000


@pytest.mark.parametrize(
    ("values", "costs", "budget", "message"),
    [
        ([[0, 1], [-np.inf, 1]], [0.5, 2], 2, "budget of 2: the cheapest ones cost 2.5"),
        ([[0, 1]], [0, 1], np.nan, "budget of nan"),
        ([[0, np.nan]], [0, 1], 1, "Arm 0, action 1: nan is not a value"),
        ([[0, 1]], [0, -1], 1, "-1.0 is not a cost"),
        ([[0, 1], [-np.inf] * 2], [0, 1], 1, "Arm 1 has no legal action"),
        ([[0, 1]], [0, 1, 2], 1, "do not fit"),
    ],
)
def test_bad_knapsacks_are_refused(values, costs, budget, message):
    with pytest.raises(InputError, match=message):
        knapsack(values, costs, budget)


@pytest.mark.parametrize("arms", [3, 4_000])
def test_the_price_minimises_the_dual(arms):
    generator = np.random.default_rng(0)
    prices, costs = np.linspace(0, 3, 30), np.linspace(0, 2, 11)
    q = (generator.random((arms, 1)) * 3 * np.sqrt(costs) - prices[:, None, None] * costs) * 10
    states, legal = generator.integers(arms, size=arms), np.ones((arms, 11), bool)
    expected = (q[:, states].max(2).sum(1) + prices * arms / 2 * 10).argmin()
    assert 0 < expected == dual.best_context(q, prices, states, legal, arms / 2, 0.9)


def frequencies(choose, arms):
    seen, choice = Counter(), np.zeros(arms, int)
    for moment in MOMENTS:
        choose(moment, choice)
        seen[tuple(choice.tolist())] += 1 / len(MOMENTS)
    return dict(seen)


def test_random_choices_are_fair():
    zeros, cost, legal = np.zeros(2, int), np.array([[0.0, 1, 2]]), np.ones((1, 3), bool)
    seen = frequencies(lambda *rest: random_actions(zeros, zeros, cost, legal, 2.0, *rest), 2)
    # The first arm picks among three actions, and the second among those still affordable.
    shares = {(0, 0): 8, (0, 1): 10, (1, 0): 10, (1, 1): 12, (0, 2): 16, (2, 0): 16}
    assert seen == pytest.approx({pair: n / 72 for pair, n in shares.items()}, abs=0.02)
    pairs = dict.fromkeys(itertools.permutations([0, 0, 1, 1]), 1 / 6)
    assert frequencies(lambda *rest: random_arms(2, *rest), 4) == pytest.approx(pairs, abs=0.02)


def test_ties_between_indices_are_broken_fairly():
    indices, states = np.array([1.0, 5, 1, 0]), np.array([0, 3, 1, 2, 0])
    expected = dict.fromkeys([(1, 0, 1, 1, 0), (1, 0, 1, 0, 1), (0, 0, 1, 1, 1)], 1 / 3)
    seen = frequencies(lambda *rest: top_arms(indices, states, 3, *rest), 5)
    assert seen == pytest.approx(expected, abs=0.02)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 7), min_size=1, max_size=30), st.data())
def test_top_arms_are_the_highest(states, data):
    indices = np.array([-np.inf, 3, 0.5, 3, -1, np.inf, 0, 2])
    active, choice = data.draw(st.integers(0, len(states))), np.zeros(len(states), int)
    top_arms(indices, np.array(states), active, 1, choice)
    assert sorted(indices[states][choice == 1]) == sorted(indices[states])[len(states) - active :]
