from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from madqn.core.errors import InputError
from madqn.planning.exact import solve_mdp
from madqn.problems.files import read_mdp

MACHINE = Path(__file__).parents[1] / "examples" / "machine.csv"
HEADER = "state,action,next_state,probability,reward"


def table(tmp_path, rows, extra=""):
    (tmp_path / "mdp.csv").write_text(f"{HEADER}{extra}\n{rows}\n")
    return read_mdp(tmp_path / "mdp.csv")


def test_the_example_has_the_value_of_its_best_policy():
    problem = read_mdp(MACHINE)
    assert problem.state_labels == ("new", "worn", "broken", "sold")
    solution = solve_mdp(problem.mdp, 0.9)
    assert [problem.action_labels[a] for a in solution.policy[:3]] == ["run", "service", "repair"]
    by_hand = np.linalg.solve(np.eye(2) - 0.9 * np.array([[0.8, 0.2], [0.9, 0.1]]), [10, -2])
    np.testing.assert_allclose(solution.values, [*by_hand, 0.9 * by_hand[0] - 40, 0], atol=1e-6)
    assert problem.outcomes.legal[0].tolist() == [True, False, False, False]
    assert read_mdp(MACHINE, start="worn").outcomes.start.tolist() == [0, 1, 0, 0]


def test_arrays_csv_and_parquet_agree(tmp_path):
    rng = np.random.default_rng(0)
    P, R = rng.dirichlet(np.ones(12), (12, 2)), rng.normal(size=(12, 2, 12))
    np.savez(tmp_path / "m.npz", P=P, r=R)
    frame = pd.DataFrame(np.argwhere(P > 0), columns=["state", "action", "next_state"])
    frame = frame.assign(probability=P.ravel(), reward=R.ravel()).sample(frac=1, random_state=0)
    frame.to_csv(tmp_path / "m.csv", sep=";", decimal=",")
    frame.to_parquet(tmp_path / "m.parquet")
    values = np.zeros(12)
    for _ in range(60):
        values = (P * (R + 0.5 * values)).sum(2).max(1)
    for name in ("m.npz", "m.csv", "m.parquet"):
        problem = read_mdp(tmp_path / name)
        np.testing.assert_allclose(solve_mdp(problem.mdp, 0.5).values, values, atol=1e-8)
        assert problem.outcomes.start[0] == 1


def test_terminated_and_start_columns(tmp_path):
    rows = "10,0,10,1,1,TRUE,1\n2,0,10,1,2,,\n5,0,2,1,0,no,yes"
    problem = table(tmp_path, rows, ",terminated,start")
    assert problem.state_labels == ("2", "5", "10")
    assert problem.outcomes.start.tolist() == [0, 0.5, 0.5]
    np.testing.assert_allclose(solve_mdp(problem.mdp, 0.5).values, [2.5, 1.25, 1])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,go,b,0.5,1", "State a, action go: the probabilities sum to 0.5"),
        ("a,go,b,80,1", "line 2: probability is '80'"),
        ("a,go,b,1,1\nb,,a,1,1", "line 3: action is empty"),
        ("a,go,B,1,1\nb,go,a,1,1", "line 2: next_state is 'B', and elsewhere 'b'"),
    ],
)
def test_bad_tables(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        table(tmp_path, rows)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"P": np.ones((1, 1, 1))}, "no array R"),
        ({"P": np.array([{}]), "R": 0}, "cannot be read as arrays of numbers"),
        ({"P": np.ones((1, 1, 1)), "R": [[0]], "termnal": [1]}, "Did you mean terminal"),
        ({"P": np.ones((2, 3, 3)), "R": 0}, r"\[states, actions, states\]"),
    ],
)
def test_bad_arrays(tmp_path, arrays, message):
    np.savez(tmp_path / "m.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read_mdp(tmp_path / "m.npz")


@pytest.mark.parametrize("name", ["m.npz", "m.parquet", "m.csv"])
def test_absent_and_foreign_files(tmp_path, name):
    with pytest.raises(InputError, match="No such file"):
        read_mdp(tmp_path / name)
    (tmp_path / name).write_text("something else")
    with pytest.raises(InputError, match=name):
        read_mdp(tmp_path / name)
