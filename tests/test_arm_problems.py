"""Built-in arms against their published indices; users' own arms; files; the environment."""

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from madqn.arms.oracle import ArmsOracle
from madqn.core.errors import InputError
from madqn.planning.indices import whittle_indices
from madqn.problems.arm_files import holds_arms, read_arms
from madqn.problems.arms_env import ArmsEnv
from madqn.problems.builtin import built_in
from madqn.problems.own_arms import Arm, coupled, rested, restless

TEN = "0.487777 0.534252 0.579952 0.626723 0.685140 0.750921 0.777161 0.851429 0.912919 1"
TWO = {"P0": [[0.8, 0.2], [0.3, 0.7]], "P1": [[0.5, 0.5], [0.1, 0.9]], "R0": [0, 1], "R1": [0, 1]}
TWO_INDICES = [0.490909, 0.28125]
THREE = {"P": [[0.3, 0, 0.7], [0.3, 0.3, 0.4], [0.3, 0.3, 0.4]], "R": [0.9, 0.81, 0.729]}
THREE_INDICES = [0.9, 0.8343, 0.791135]
TABLE = """type,count,state,action,next_state,probability,reward,active
a,3,low,call,low,0.5,0,2
a,,low,call,high,0.5,0,
a,,high,call,low,0.1,1,
a,,high,call,high,0.9,1,
a,,low,wait,low,0.8,0,
a,,low,wait,high,0.2,0,
a,,high,wait,low,0.3,1,
a,,high,wait,high,0.7,1,
b,1,only,call,only,1,0.25,
"""


def indices(problem, gamma=0.9):
    return ArmsOracle(problem, gamma).exact_indices


@pytest.mark.parametrize(
    ("name", "options", "gamma", "expected"),
    [
        ("rested-3", {}, 0.9, THREE_INDICES),
        ("rested-10", {}, 0.9, list(map(float, TEN.split()))),
        ("circular", {}, 0.9, [-0.439024, 0.439024, 0.865182, -0.865182]),
        ("circular", {"stay": 0.5}, 0.9, [-0.45, 0.45, 0.891089, -0.891089]),
        ("circular", {"stay": 0.5}, 1, [-0.5, 0.5, 1, -1]),
        ("restart", {}, 0.9, [-0.9, -0.7371, -0.537346, -0.318825, -0.093914]),
    ],
)
def test_published_indices(name, options, gamma, expected):
    assert indices(built_in(name, options), gamma) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("gamma", [0.5, 0.9, 0.99, 0.9999, 1])
def test_deadline_has_its_closed_form_at_any_scale(gamma):
    T, B = np.arange(120) // 10 + 1, np.arange(120) % 10
    late = 0.2 * gamma ** (T - 1) * ((B - T + 1) ** 2 - (B - T) ** 2)
    expected = np.append(np.where(B == 0, 0, 0.5 + late * (B >= T)), 0)
    problem = built_in("deadline", {})
    found = indices(problem, gamma)
    assert found == pytest.approx(expected, abs=1e-8)
    assert len(set(found[expected == 0.5])) == 1
    P = problem.mdp.expect(problem.mdp.rewards.new_ones(121).diag()[None])[0].permute(2, 1, 0)
    rewards = 100 * problem.mdp.rewards[0].T
    assert whittle_indices(*P, *rewards, gamma) == pytest.approx(100 * expected, abs=1e-6)


def test_types_of_different_sizes_share_one_range():
    problem = restless([Arm.restless(**TWO, count=3), Arm.rested(**THREE, name="x")], active=2)
    assert indices(problem) == pytest.approx(TWO_INDICES + THREE_INDICES, abs=1e-6)
    assert problem.arms.types.tolist() == [0, 0, 0, 1]
    assert problem.outcomes.start.tolist() == [1, 0, 1, 0, 0]
    assert problem.state_labels[2] == "x: 0"


def uneven():
    heater = Arm.continuous(
        lambda a: [[1 - a, a]] * 2, lambda a: [0, 1], lambda a: 0.1 + a**2, levels=5, count=3
    )
    return coupled([heater, Arm.restless(**TWO, cost=[0, 0.7], count=2)], budget=1.3)


def test_each_type_has_its_own_actions_and_costs():
    problem = uneven()
    assert problem.outcomes.legal.sum(1).tolist() == [5, 5, 2, 2]
    assert problem.arms.cost[0] == pytest.approx([0.1, 0.1625, 0.35, 0.6625, 1.1])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: coupled(Arm.restless(**TWO, cost=[1, 2], count=3), 2), "cheapest ones cost 3"),
        (lambda: coupled(Arm.restless(**TWO), np.nan), "finite"),
        (lambda: restless(Arm.restless(**TWO), 2), "active is 2, but the number of arms is 1"),
        (lambda: restless(Arm.restless(**TWO, count=3), 1.5), "active must be a whole number"),
        (lambda: rested(Arm.restless(**TWO)), "so it is restless"),
        (lambda: restless(Arm.from_arrays(np.ones((1, 3, 1)), [[0, 1, 2]]), 1), "two actions"),
        (lambda: restless([], 1), "one or more types"),
        (lambda: Arm.restless(**TWO, cost=[0, -1]), "costs must be 0 or more"),
        (lambda: Arm.restless(**TWO, cost=[0]), "cost needs 2 entries"),
        (lambda: Arm.restless(**TWO, count=0), "count"),
        (lambda: Arm.restless(**TWO | {"P1": [[1, 1], [0, 1]]}), "State 0, action 1: .* sum to 2"),
        (lambda: Arm.continuous(lambda a: [[1]], lambda a: [0, a]), r"R\(0.0\) needs one reward"),
        (lambda: built_in("coupled", {"types": "AAC"}), "A or B"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_arms_from_a_table(tmp_path):
    (path := tmp_path / "arms.csv").write_text(TABLE)
    assert holds_arms(path)
    problem = read_arms(path, {})
    assert indices(problem) == pytest.approx([*TWO_INDICES, 0.25], abs=1e-6)
    assert (problem.arms.counts.tolist(), problem.arms.budget) == ([3, 1], 2)
    assert problem.state_labels == ("a: low", "a: high", "b: only")
    arms = read_arms(path, {"budget": 4.5, "count": {"b": 2}}).arms
    assert (arms.coupling, arms.counts.tolist(), arms.cost[0].tolist()) == (
        "budget",
        [3, 2],
        [1, 0],
    )


@pytest.mark.parametrize(
    ("old", "new", "options", "message"),
    [
        ("a,,high,call,low", "a,4,high,call,low", {}, "line 4: count is '4', but an earlier row"),
        ("b,1", "b,", {}, "line 10: count is empty"),
        ("wait", "text", {}, "Add a column cost"),
        ("0.8", "0.7", {}, "type a: State low, action wait: .* sum to 0.9"),
        ("only,1", "gone,1", {}, "Type b ends in state gone"),
        (",0,2", ",0,", {}, "exactly one of active"),
        ("", "", {"activ": 1}, "Did you mean active"),
        ("", "", {"count": {"c": 1}}, "no type c"),
    ],
)
def test_bad_tables_are_refused(tmp_path, old, new, options, message):
    (path := tmp_path / "arms.csv").write_text(TABLE.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_arms(path, options)


@pytest.mark.parametrize(
    ("arrays", "coupling", "counts", "expected"),
    [
        (TWO | {"count": 4}, "restless", [4], TWO_INDICES),
        (THREE | {"count": 2}, "rested", [2], THREE_INDICES),
        (TWO | {"P1": [TWO["P1"]] * 2, "count": [1, 5]}, "restless", [1, 5], TWO_INDICES * 2),
        (
            {f"x/{k}": v for k, v in TWO.items()} | {f"y/{k}": v for k, v in THREE.items()},
            "restless",
            [1, 1],
            TWO_INDICES + THREE_INDICES,
        ),
    ],
)
def test_arms_from_arrays(tmp_path, arrays, coupling, counts, expected):
    np.savez(path := tmp_path / "arms.npz", active=1, **arrays)
    assert holds_arms(path)
    problem = read_arms(path, {})
    assert (problem.arms.coupling, problem.arms.counts.tolist()) == (coupling, counts)
    assert indices(problem) == pytest.approx(expected, abs=1e-6)


def test_plain_mdps_hold_no_arms(tmp_path):
    np.savez(tmp_path / "mdp.npz", P=np.ones((1, 1, 1)), R=np.ones((1, 1)))
    (tmp_path / "mdp.csv").write_text("state,action,next_state,probability,reward\n0,0,0,1,1\n")
    assert not any(map(holds_arms, tmp_path.iterdir()))


@pytest.mark.parametrize("name", ["rested-3", "deadline", "coupled", "uneven"])
def test_the_environment_keeps_to_the_budget(name):
    problem = uneven() if name == "uneven" else built_in(name, {})
    env, arms = ArmsEnv(problem), problem.arms
    check_env(env, skip_render_check=True)
    env.action_space.seed(0)
    for _ in range(100):
        action = env.step(env.action_space.sample())[4]["action"]
        spent = arms.cost[arms.types, action].sum()
        assert spent == arms.budget if arms.is_bandit else spent <= arms.budget + 1e-12
        assert not env.step(action)[4]["mended"]


def test_the_environment_follows_the_model():
    env = ArmsEnv(restless(Arm.restless(**TWO, count=20_000), active=10_000))
    env.reset(seed=0)
    action = np.arange(20_000) % 2
    states = env.step(action)[0]
    assert [states[0::2].mean(), states[1::2].mean()] == pytest.approx([0.2, 0.5], abs=0.02)
    assert env.step(action)[1] == states.sum()
