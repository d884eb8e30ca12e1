"""Exact answers at the edges: tiny rewards, discounts near 1, slow arms and many arms."""

import itertools
import json
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats
from toys import random_arrays

import madqn

MACHINE = Path(__file__).parents[1] / "examples" / "machine.csv"


def deterministic(successors, R):
    rows = np.arange(successors.size)
    P = sparse.csr_array((np.ones(len(rows)), (rows, successors.ravel())), (len(rows), len(R)))
    return madqn.MDP.from_arrays(P, R)


@pytest.mark.parametrize("scale", [1e-30, 1e-8, 1e12])
def test_the_scale_of_rewards_changes_no_action(scale):
    state = np.arange(30)
    moves = np.stack([state - 1, state + 1], 1).clip(0, 29)
    solution = madqn.solve(deterministic(moves, scale * np.outer(state == 29, [0, 1])), 0.9)
    assert solution.policy.tolist() == [1] * 30
    assert solution.values / scale == pytest.approx(10 * 0.9 ** (29 - state))


@pytest.mark.parametrize("gamma", [0.9999, 1 - 1e-8])
def test_the_example_at_a_discount_near_one(cli, gamma):
    status, out, _ = cli("solve", MACHINE, "--gamma", gamma, "--json")
    by_hand = np.linalg.solve(np.eye(2) - gamma * np.array([[0.8, 0.2], [0.9, 0.1]]), [10, -2])
    assert status == 0 and json.loads(out)["values"][:2] == pytest.approx(by_hand)


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_long_ring_at_a_discount_near_one(shuffled):
    size, gamma = 2_000, 0.999999
    ring = np.random.default_rng(0).permutation(size) if shuffled else np.arange(size)
    moves, R = np.empty((size, 2), int), np.full((size, 2), [1e-4, 0])
    moves[ring], R[ring[0], 1] = np.stack([ring, np.roll(ring, -1)], 1), 1
    solution = madqn.solve(deterministic(moves, R), gamma)
    assert solution.values[ring] == pytest.approx(
        gamma ** (-np.arange(size) % size) / (1 - gamma**size), rel=1e-8
    )
    assert solution.policy.all()


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.integers(0, 999), st.integers(1, 5), st.integers(3, 8), st.integers(-12, 12), st.booleans()
)
def test_the_default_gives_the_best_of_all_policies(seed, states, nines, exponent, sticky):
    P, R = random_arrays(seed, states, 2)
    P = 1e-4 * P + (1 - 1e-4) * np.eye(states)[:, None] if sticky else P
    gamma, every = 1 - 10.0**-nines, np.arange(states)
    best = np.max(
        [
            np.linalg.solve(np.eye(states) - gamma * P[every, policy], R[every, policy])
            for policy in itertools.product(range(2), repeat=states)
        ],
        axis=0,
    )
    values = madqn.solve(madqn.MDP.from_arrays(P, R * 10.0**exponent), gamma).values
    assert values / 10.0**exponent == pytest.approx(best, abs=1e-6 * abs(best).max())


def slow_arm(rate, count):
    P0, P1 = ([[1 - up * rate, up * rate], [rate, 1 - rate]] for up in (2, 4))
    return madqn.Arm.restless(P0, P1, [0, 1], [0, 1], count=count)


def test_slow_arms_at_gamma_one():
    """A tenth of the arms are helped: 2 x + 2 / 10 = 1 - x, so x = 4 / 15 are in state 0."""
    answer = madqn.solve_arms(madqn.restless(slow_arm(1e-4, 100), 10), gamma=1)
    assert (answer["value"], answer["value_half_width"]) == (pytest.approx(1100 / 15, abs=1e-3), 0)


@pytest.mark.slow
@pytest.mark.parametrize(("rate", "widest"), [(1e-4, 0.5), (1e-7, np.inf)])
def test_the_interval_holds_the_value_of_simulated_slow_arms(rate, widest):
    """With 22 active, arms in state 0 run short, and their number is a birth-death chain."""
    ill = np.arange(1, 101)
    shares = np.append(1, np.cumprod((101 - ill) / (2 * ill + 2 * ill.clip(max=22))))
    truth = 100 - shares @ np.arange(101) / shares.sum()
    answer = madqn.solve_arms(madqn.restless([slow_arm(rate, 50)] * 2, 22), gamma=1)
    assert abs(answer["value"] - truth) <= answer["value_half_width"] < widest
    assert answer["value"] <= answer["upper_bound"]


@pytest.mark.parametrize(
    ("rate", "types"), [(1e-4, 1), pytest.param(1e-3, 2, marks=pytest.mark.slow)]
)
def test_arms_that_die_for_good_are_worth_nothing_in_the_end(rate, types):
    P0, P1 = ([[1 - risk, risk], [0, 1]] for risk in (rate, rate / 10))
    arms = [madqn.Arm.restless(P0, P1, [1, 0], [1, 0], count=100 // types)] * types
    answer = madqn.solve_arms(madqn.restless(arms, 10), gamma=1)
    assert answer["value"] <= answer["upper_bound"] < 1e-3
    assert answer["value"] == pytest.approx(0, abs=0.05)


def test_nine_arms_of_three_states_have_an_optimum():
    rng = np.random.default_rng(0)
    P, R = rng.dirichlet(np.ones(3), (2, 3)), rng.random((2, 3))
    answer = madqn.solve_arms(madqn.restless(madqn.Arm.restless(*P, *R, count=9), 4), gamma=0.5)
    # All 3^9 states, the first four arms acting. Sorting finds the best order of each multiset.
    multiset = np.unique(
        np.sort(np.indices([3] * 9).reshape(9, -1), 0), axis=1, return_inverse=True
    )
    acting, values = [1] * 4 + [0] * 5, np.zeros(55)
    for _ in range(30):
        ahead = values[multiset[1].ravel()].reshape([3] * 9)
        for action in acting:
            ahead = np.tensordot(ahead, P[action], (0, 1))
        q, values = reduce(np.add.outer, R[acting]) + 0.5 * ahead, np.zeros(55)
        np.maximum.at(values, multiset[1].ravel(), q.ravel())
    assert answer["optimal_value"] == pytest.approx(values[0])


def test_forty_arms_that_forget_their_state():
    """Each is ready with chance 0.3, and pays 1 if it is ready and among the 12 that act."""
    P = [[0.7, 0.3]] * 2
    arm = madqn.Arm.restless(P, P, [0, 0], [0, 1], count=40)
    answer = madqn.solve_arms(madqn.restless(arm, 12), gamma=1)
    expected = stats.binom(40, 0.3).pmf(np.arange(41)) @ np.arange(41).clip(max=12)
    assert (answer["optimal_value"], answer["value"]) == pytest.approx((expected, expected))


@pytest.mark.slow
def test_a_ring_beside_a_dense_tangle_is_not_factorised(monkeypatch):
    """There a factorisation fills in, and takes longer than the sweeps."""
    monkeypatch.setattr("scipy.sparse.linalg.splu", None)
    rng, size, ring = np.random.default_rng(0), 6_000, 1_000
    tangle = sparse.random_array((size, size), density=4 / size, rng=rng) + sparse.eye_array(size)
    P = sparse.block_diag([tangle / tangle.sum(1)[:, None], np.roll(np.eye(ring), 1, 1)], "csr")
    P.eliminate_zeros()
    R = rng.random((size + ring, 1))
    values = madqn.solve(madqn.MDP.from_arrays(P, R), 0.9997).values
    assert values == pytest.approx(R[:, 0] + 0.9997 * (P @ values), abs=1e-9)
