import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from madqn.offline.single import is_log, solve_log

EXAMPLES = Path(__file__).parents[1] / "examples"


def walk(P, R, behaviour, steps, rng):
    state, rows = 0, []
    for time in range(steps):
        action = rng.choice(P.shape[1], p=behaviour)
        rows.append((time, state, action, R[state, action] + rng.normal()))
        state = rng.choice(len(P), p=P[state, action])
    return pd.DataFrame(rows, columns=["time", "state", "action", "reward"])


def test_a_rich_log_gives_the_optimal_policy_and_its_value():
    rng = np.random.default_rng(0)
    P, R = rng.dirichlet(np.ones(4), (4, 3)), rng.normal(0, 2, (4, 3))
    values = np.zeros(4)
    for _ in range(200):
        values = (q := R + 0.8 * P @ values).max(1)
    found = solve_log(walk(P, R, np.ones(3) / 3, 6_000, rng), 0.8)
    answer = json.loads(json.dumps(found.to_dict()))
    assert answer["policy"] == [str(action) for action in q.argmax(1)]
    np.testing.assert_allclose(answer["values"], values, atol=0.4)
    assert sum(answer["visits"]) == 5_999 and "support" in str(found)


def test_rare_actions_do_not_win_by_luck():
    rng = np.random.default_rng(0)
    P, R = rng.dirichlet(np.ones(20), (20, 10)), np.tile([0.3] + [0] * 9, (20, 1))
    log = walk(P, R, [0.82] + [0.02] * 9, 4_000, rng)
    by_means = log.groupby(["state", "action"]).reward.mean().unstack().idxmax(axis=1)
    assert (by_means == 0).mean() < 0.3
    table = solve_log(log, 0.9).table
    assert (table.action == 0).mean() >= 0.95 and table.well_supported.all()


def test_episodes_end_only_where_the_log_says_so():
    episode = [("far", "go", -1, "no"), ("near", "go", 10, "yes")]
    rows = [(run, time, *step) for run in range(12) for time, step in enumerate(episode)]
    log = pd.DataFrame(rows, columns=["run", "time", "state", "action", "reward", "terminated"])
    assert solve_log(log, 0.5, "arm=run").value == pytest.approx(4)


def test_the_end_of_a_log_is_no_escape_from_costs():
    rows = [(0, 0, "a", "stay"), (0, 1, "a", "stay"), (1, 0, "a", "leave"), (1, 1, "b", "stay")]
    log = pd.DataFrame(rows, columns=["arm", "time", "state", "action"]).assign(
        reward=[-1, -1, -2, -2]
    )
    assert solve_log(log, 0.9).table.action.tolist() == ["stay"]


def test_logs_are_told_from_models(tmp_path):
    (tmp_path / "typo.csv").write_text("state,action,next_state,prob,reward\n")
    assert is_log(EXAMPLES / "calls.csv")
    assert not any(map(is_log, (EXAMPLES / "machine.csv", tmp_path / "typo.csv", "windy", "m.npz")))
