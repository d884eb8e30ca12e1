import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from toys import random_arrays, values_by_linear_program

import madqn
from madqn.core.expectation import _fused, on_device
from madqn.core.simulator import pick
from madqn.problems.catalog import open_problem

quick = settings(derandomize=True, deadline=None, max_examples=40)


def constants(env, **options):
    return madqn.train(env, algo="q", steps=1, **options).evaluate()


@pytest.mark.parametrize(
    ("env", "optimal", "random"),
    [
        ("gridworld", 31.259032, -109.723499),
        ("windy", 21.387679, -19.699240),
        ("FrozenLake-v1", 0.542026, None),
        ("CliffWalking-v1", -12.247898, None),
        ("Taxi-v4", 6.327464, None),
    ],
)
def test_reference_values(env, optimal, random):
    known = constants(env)
    assert known["optimal_value"] == pytest.approx(optimal, abs=1e-6)
    assert random is None or known["random_value"] == pytest.approx(random, abs=1e-6)


def test_reference_q_value():
    assert madqn.solve("gridworld", tolerance=1e-8).q_values[3, 0] == pytest.approx(
        44.093294, abs=1e-6
    )


def optimal_run(env):
    run = madqn.train(env, algo="q", steps=1)
    run.trainer.learner.q[0, 0] = torch.from_numpy(madqn.solve(env, tolerance=1e-9).q_values)
    run.trainer.learner.experience.actor.step.add_(1)  # So that it is measured anew.
    return run


@pytest.mark.parametrize(("env", "total"), [("CliffWalking-v1", -13), ("Taxi-v4", 7.93)])
def test_measures_of_the_optimal_policy(env, total):
    (measures,) = optimal_run(env).trainer.evaluation.now()
    assert measures["return"] == pytest.approx(total)
    assert (measures["score"], measures["success_rate"]) == pytest.approx((1, 1))
    assert measures["q_error"] < 1e-6


def test_simulated_returns_agree_with_exact_ones(monkeypatch):
    (exact,) = optimal_run("FrozenLake-v1").trainer.evaluation.now()
    monkeypatch.setattr("madqn.training.evaluation.exact._MOST_EXACT_WORK", 0)
    (simulated,) = optimal_run("FrozenLake-v1").trainer.evaluation.now()
    assert 0 < abs(simulated["return"] - exact["return"]) < 1.5 * simulated["return_interval"]
    assert exact["success_rate"] == pytest.approx(exact["return"])


@quick
@given(
    st.integers(0, 999),
    st.integers(1, 12),
    st.integers(1, 4),
    st.sampled_from([0, 0.5, 0.99, 0.9999]),
    st.booleans(),
    st.sampled_from([1e-1, 1e-5]),
)
def test_the_tolerance_holds(seed, states, actions, gamma, ending, tolerance):
    P, R = random_arrays(seed, states, actions)
    terminal = (np.arange(states) == states - 1) & ending
    solution = madqn.solve(madqn.MDP.from_arrays(P, R, terminal=terminal), gamma, tolerance)
    P, R = P * ~terminal * ~terminal[:, None, None], R * ~terminal[:, None]
    assert solution.values == pytest.approx(
        values_by_linear_program(P, R, gamma), abs=tolerance + 1e-6
    )


@quick
@given(st.integers(0, 999), st.integers(2, 10), st.integers(1, 3))
def test_gamma_one_agrees_with_a_linear_program(seed, states, actions):
    P, R = random_arrays(seed, states, actions)
    P[:, 0] = 0.8 * P[:, 0] + 0.2 * (np.arange(states) == states - 1)
    R, terminal = -abs(R), np.arange(states) == states - 1
    values = madqn.solve(madqn.MDP.from_arrays(P, R, terminal=terminal), 1).values
    assert values[:-1] == pytest.approx(values_by_linear_program(P[:-1, :, :-1], R[:-1], 1))


def loop_or_leave(looping, leaving):
    P = np.array([[[1, 0], [0, 1]], [[0, 1], [0, 1]]])
    return madqn.MDP.from_arrays(P, [[looping, leaving], [0, 0]], terminal=[False, True])


@pytest.mark.parametrize(
    ("looping", "leaving", "value", "action"), [(-1, -5, -5, 1), (0, -5, 0, 0), (0, 2, 2, 1)]
)
def test_gamma_one_with_a_loop(looping, leaving, value, action):
    solution = madqn.solve(loop_or_leave(looping, leaving), gamma=1)
    assert (solution.values[0], solution.policy[0]) == (pytest.approx(value), action)


def test_gamma_one_names_an_infinite_value():
    with pytest.raises(madqn.InputError, match=r"state 0 is infinite.*paid for ever"):
        madqn.solve(loop_or_leave(1, 5), gamma=1)
    with pytest.raises(madqn.InputError, match="no policy ever ends"):
        madqn.solve("garnet", gamma=1)


def test_gamma_one_with_a_learner_whose_policy_loops():
    assert constants("CliffWalking-v1", gamma=1)["value"] == [-np.inf]
    assert madqn.solve("FrozenLake-v1", gamma=1).values[0] == pytest.approx(14 / 17)


def test_a_tolerance_below_rounding_is_refused():
    with pytest.raises(madqn.InputError, match="Rounding"):
        madqn.solve("windy", tolerance=1e-18)


def test_sparse_dense_and_per_transition_rewards_agree():
    P, R = random_arrays(0, 6, 3)
    by_transition = np.random.default_rng(1).normal(size=P.shape)
    R = (P * by_transition).sum(2)
    forms = [(P, R), (sparse.csr_array(P.reshape(18, 6)), R), (P, by_transition)]
    first, *others = (madqn.solve(madqn.MDP.from_arrays(*form), 0.9).q_values for form in forms)
    for other in others:
        assert other == pytest.approx(first)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda P, R: (P * 2, R), "State 0, action 0: the probabilities sum to 2"),
        (lambda P, R: (-P, R), "is not a probability"),
        (lambda P, R: (P * (np.arange(2) == 0)[:, None], R), "State 0, action 1.*sum to 0"),
        (lambda P, R: (P, R * np.nan), "the reward is nan"),
        (lambda P, R: (P.transpose(1, 0, 2), R), r"\[states, actions, states\]"),
        (lambda P, R: (P, R.T), "R has the shape"),
        (lambda P, R: (P, R, [1, 1, 1]), "start must"),
        (lambda P, R: (P, R, None, [2]), "terminal needs"),
    ],
)
def test_bad_arrays_are_refused(spoil, message):
    with pytest.raises(madqn.InputError, match=message):
        madqn.MDP.from_arrays(*spoil(*random_arrays(0, 3, 2)))


@pytest.mark.parametrize("ragged", [False, True])
def test_the_gpu_layouts_give_the_dense_product(ragged):
    P, R = random_arrays(3, 9, 2)
    if ragged:
        P[1:], P[0] = np.eye(9)[:8, None], 1 / 9
    mdp, values = madqn.MDP.from_arrays(P, R), torch.rand(1, 3, 9, dtype=torch.float64)
    expected = np.einsum("sat,ct->csa", P, values[0].numpy())
    product = on_device(mdp.rewards.shape, mdp.offsets, mdp.successors, mdp.probabilities)
    assert product(values)[0].numpy() == pytest.approx(expected)
    assert mdp.expect(values)[0].numpy() == pytest.approx(expected)


@pytest.mark.slow
def test_the_fused_sweep_gives_the_plain_one():
    mdp, values = open_problem("windy", {}).mdp, torch.rand(1, 1, 100, dtype=torch.float64)
    product = on_device(mdp.rewards.shape, mdp.offsets, mdp.successors, mdp.probabilities)
    arguments = (values, mdp.rewards[:, None], 0.9)
    torch.testing.assert_close(_fused()(product, *arguments), mdp.sweep(*arguments))


@quick
@given(st.integers(0, 999), st.integers(1, 9))
def test_alias_tables_give_the_probabilities(seed, states):
    P, R = random_arrays(seed, states, 1)
    simulator = open_problem(madqn.MDP.from_arrays(P, R), {}).simulator
    grid = (np.arange(504) * 2 + 1) * 2**31 // 504
    outcomes = pick(simulator.pairs, 0, grid[:, None], grid)
    shares = np.bincount(simulator.next_state[outcomes].ravel(), minlength=states) / outcomes.size
    assert shares == pytest.approx(P[0, 0], abs=0.005)
