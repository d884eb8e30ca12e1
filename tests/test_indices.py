"""Exact indices against published values and against enumeration in rational arithmetic."""

import itertools
import pickle
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from madqn.core.errors import InputError
from madqn.planning import pivoting
from madqn.planning.indices import (
    NotIndexable,
    estimate_gittins,
    estimate_indices,
    gittins_indices,
    whittle_indices,
)

TWO_STATES = {
    "P0": [[0.8, 0.2], [0.3, 0.7]],
    "P1": [[0.5, 0.5], [0.1, 0.9]],
    "R0": [0, 1],
    "R1": [0, 1],
}
NOT_INDEXABLE = (np.eye(3)[[1, 0, 2]], np.eye(3)[[2, 0, 2]], np.zeros(3), np.array([6.0, 4, 2]))


def solve(matrix, vector):
    rows = np.column_stack([matrix, vector])
    for step in range(len(rows)):
        rows[step] /= rows[step, step]
        for row in set(range(len(rows))) - {step}:
            rows[row] -= rows[row, step] * rows[step]
    return rows[:, len(rows) :]


def enumerate_changes(counts, rewards, gamma):
    """Each state's changes of action, from all policies. None if some state is tied on a range."""
    size = rewards.shape[1]
    P = counts.astype(object) * Fraction(1) / counts.sum(2, keepdims=True).astype(object)
    rewards, states = rewards.astype(object), np.arange(size)
    stretches = []
    for policy in map(np.array, itertools.product((0, 1), repeat=size)):
        system = np.eye(size, dtype=int).astype(object) - gamma * P[policy, states]
        values = solve(system, np.column_stack([rewards[policy, states], 1 - policy]))
        gain, slope = (gamma * (P[1] - P[0]) @ values).T
        signs = (2 * policy - 1).astype(object)
        gain, slope = (gain + rewards[1] - rewards[0]) * signs, (slope - 1) * signs
        low = max((-g / s for g, s in zip(gain, slope, strict=True) if s > 0), default=-np.inf)
        high = min((-g / s for g, s in zip(gain, slope, strict=True) if s < 0), default=np.inf)
        if low < high and (gain[slope == 0] >= 0).all():
            if (gain[slope == 0] == 0).any():
                return None
            stretches.append((low, policy))
    stretches.sort(key=lambda stretch: stretch[0])
    pairs = list(itertools.pairwise(stretches))
    return [[float(at) for (_, a), (at, b) in pairs if a[s] != b[s]] for s in states]


@st.composite
def sparse_arms(draw):
    generator = np.random.default_rng(draw(st.integers(0, 10**6)))
    size = draw(st.integers(1, 4))
    counts = np.zeros((2 * size, size), int)
    for _ in range(draw(st.integers(1, 2))):
        counts[np.arange(2 * size), generator.integers(size, size=2 * size)] += 1
    return counts.reshape(2, size, size), generator.integers(0, 7, (2, size))


def arrays(counts, rewards):
    return *(counts / counts.sum(2, keepdims=True)), *rewards


def random_arm(size, seed, successors=None):
    generator = np.random.default_rng(seed)
    P = np.zeros((2, size, size))
    for row in P.reshape(-1, size):
        row[generator.choice(size, successors or size, replace=False)] = 1
    P *= generator.random(P.shape)
    return arrays(P, generator.random((2, size)))


@settings(derandomize=True, deadline=None, max_examples=200)
@given(sparse_arms(), st.sampled_from(["0", "1/2", "9/10", "999/1000"]))
def test_agrees_with_enumeration(arm, gamma):
    changes = enumerate_changes(*arm, Fraction(gamma))
    assume(changes)
    if all(len(prices) == 1 for prices in changes):
        found = whittle_indices(*arrays(*arm), float(Fraction(gamma)))
        assert found == pytest.approx(np.ravel(changes), abs=1e-7, rel=1e-7)
    else:
        with pytest.raises(NotIndexable) as caught:
            whittle_indices(*arrays(*arm), float(Fraction(gamma)))
        assert caught.value.prices == pytest.approx(changes[caught.value.state])


@settings(derandomize=True, deadline=None, max_examples=150)
@given(sparse_arms())
def test_gamma_one_is_the_limit(arm):
    changes = enumerate_changes(*arm, 1 - Fraction(1, 10**15))
    assume(changes and all(len(prices) == 1 for prices in changes))
    limit = np.ravel(changes)
    limit = np.where(abs(limit) > 1e9, np.copysign(np.inf, limit), limit)
    assert whittle_indices(*arrays(*arm), 1) == pytest.approx(limit, abs=1e-6)
    assert np.isfinite(estimate_indices(*arrays(*arm), 1)[0]).all()


@settings(derandomize=True, deadline=None, max_examples=60)
@given(sparse_arms(), st.sampled_from([Fraction(9, 10), 1 - Fraction(1, 10**17)]))
def test_gittins_agrees_with_enumeration(arm, gamma):
    counts, rewards = arm
    counts[0], rewards[0] = np.eye(len(counts[0])), 0
    _, P, _, R = arrays(counts, rewards)
    expected = np.ravel(enumerate_changes(counts, rewards, gamma))
    assert gittins_indices(P, R, float(gamma)) == pytest.approx(expected, abs=1e-7)
    assert estimate_gittins(counts[1], R, float(gamma)) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(
    ("arm", "gamma", "expected"),
    [
        (TWO_STATES.values(), 0.9, [0.490909, 0.28125]),
        ((np.eye(3)[[1, 2, 1]], np.eye(3)[[0, 2, 1]], [2, 1, 2], [1, 1, 1]), 0.999, [-1, 0, -1]),
        ((np.eye(2), np.eye(2), 0, [1, 2]), 1, [1, 2]),
        (([[1, 0], [1, 0]], [[0.5, 0.5], [0, 1]], [2, 1], [0, 1]), 1, [-1, -1]),
        ((np.eye(2), [[0, 1], [0, 1]], [0, 1], [0, 1]), 1, [np.inf, 0]),
    ],
)
def test_known_arms(arm, gamma, expected):
    assert whittle_indices(*arm, gamma) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"P0": [[8, 2], [3, 7]]}, "P0, row 0: .* sum to 10, not 1. If these are counts"),
        ({"P1": [[0.5, 0.5], [-0.1, 1.1]]}, "P1, row 1: -0.1 is not a probability"),
        ({"P1": [[0.5, 0.5], [0, 0]]}, "P1, row 1: .* sum to 0"),
        ({"P0": [[0.8, 0.3], [0.2, 0.7]]}, "P0, row 0: .* transpose"),
        ({"P0": [np.eye(2), [[1, 0], [np.nan, 1]]]}, "P0, arm 1, row 1: nan"),
        ({"R1": [0, np.nan]}, "R1, row 1: the reward is nan"),
        ({"R0": [0, 1, 2]}, r"R0 must be \[..., 2\]"),
        ({"P1": np.eye(3)}, "P1 must be"),
        ({"R0": np.zeros((3, 2)), "R1": np.zeros((4, 2))}, "must agree"),
        ({"gamma": 1.5}, "gamma"),
    ],
)
def test_bad_arms_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        whittle_indices(**TWO_STATES | change)


def test_a_failure_names_the_arm_the_state_and_the_prices():
    batch = [np.stack(pair) for pair in zip(random_arm(3, 0), NOT_INDEXABLE, strict=True)]
    with pytest.raises(NotIndexable, match=r"Arm 1 .* state 0 .* 0.96, 3.464789 and 6") as caught:
        whittle_indices(*batch, 0.9)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    indices, indexable = estimate_indices(*batch, 0.9)
    assert indexable.tolist() == [True, False]
    assert indices[1, 0] == pytest.approx(0.96 - 3.464789 + 6)


def test_estimates_take_counts_and_empty_rows():
    indices, _ = estimate_indices([[8, 2], [0, 0]], [[0, 0], [1, 9]], [0, 1], [0.5, 1], 0.9)
    expected = whittle_indices([[0.8, 0.2], [0, 1]], [[1, 0], [0.1, 0.9]], [0, 1], [0.5, 1], 0.9)
    assert indices == pytest.approx(expected)


def test_leading_axes_broadcast():
    P0, P1, R0, R1 = random_arm(5, 1)
    scales = np.array([[1e-12, 1, 3], [100, 1e6, 1e12]])[..., None]
    indices = whittle_indices(P0, P1, R0 * scales, R1 * scales)
    assert np.allclose(indices / scales, whittle_indices(P0, P1, R0, R1), rtol=1e-10, atol=0)
    assert whittle_indices(P0, P1, np.zeros((0, 5)), R1).shape == (0, 5)


@pytest.mark.parametrize(("successors", "gamma"), [(None, 0.9), (None, 1), (2, 0.99), (1, 0.9)])
def test_large_and_small_walks_agree(monkeypatch, successors, gamma):
    arm = random_arm(150, 2, successors)
    small = *estimate_indices(*arm, gamma), gittins_indices(arm[1], arm[3], gamma)
    monkeypatch.setattr(pivoting, "_LARGE", 1)
    large = *estimate_indices(*arm, gamma), gittins_indices(arm[1], arm[3], gamma)
    for ours, theirs in zip(small, large, strict=True):
        assert np.allclose(ours, theirs, atol=1e-8)


def test_a_large_arm_is_indifferent_at_its_indices():
    P0, P1, R0, R1 = random_arm(260, 3, successors=20)
    indices = whittle_indices(P0, P1, R0, R1, 0.8)
    values = np.zeros((260, 260))
    for _ in range(120):
        resting = R0[:, None] + indices + 0.8 * P0 @ values
        acting = R1[:, None] + 0.8 * P1 @ values
        values = np.maximum(resting, acting)
    assert abs((acting - resting).diagonal()).max() < 1e-9
