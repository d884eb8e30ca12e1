"""Callbacks, stopping, the best checkpoint, and runs in memory."""

import numpy as np
import pandas as pd
import pytest
from test_own_environments import counted
from toys import Chain, Corridor, assert_same_learning

import madqn

GRID = {"algo": "q", "steps": 3_000, "eval_every": 50}


def test_a_callback_sees_each_row_and_may_stop_the_run(tmp_path):
    def enough(run):
        seen.append(run.metrics.step.tolist())
        return len(seen) == 2

    seen = []
    run = madqn.train("gridworld", seeds=2, callback=enough, out=tmp_path, **GRID)
    assert seen == [[50, 50], [50, 50, 100, 100]]
    assert run.evaluate() == madqn.load(tmp_path).evaluate() and (tmp_path / "report.png").exists()


def test_a_callback_that_looks_changes_nothing():
    given = {"algo": "dqn", "steps": 60, "eval_every": 20, "hidden": 8}
    looking = [lambda run: run.evaluate(episodes=1) is None, lambda run: run.plot() is None]
    assert_same_learning(
        madqn.train("CartPole-v1", callback=looking, **given), madqn.train("CartPole-v1", **given)
    )


@pytest.mark.parametrize(("metric", "level", "sign"), [(None, 0.9, 1), ("q_error", 40, -1)])
def test_each_seed_stops_at_its_own_first_good_row(metric, level, sign):
    rows = madqn.train("gridworld", seeds=4, **GRID).metrics
    first = rows[sign * rows[metric or "score"] >= sign * level].groupby("seed").step.min().tolist()
    run = madqn.train("gridworld", seeds=4, stop_at=level, monitor=metric, **GRID)
    assert run.evaluate()["steps"] == first and len(set(first)) > 1
    assert madqn.train(resume=run, steps=3_100).evaluate()["steps"] == [3_100] * 4
    with pytest.raises(madqn.InputError, match="does not measure return"):
        madqn.train(Chain, stop_at=1, monitor="return")


def test_the_best_checkpoint_is_kept_through_a_resume(tmp_path):
    given = GRID | {"alpha": 1, "rate": "constant", "seeds": 2, "keep_best": True}
    madqn.train("gridworld", out=tmp_path, **given | {"steps": 2_500})
    run = madqn.train(resume=tmp_path, steps=3_000)
    with pytest.raises(madqn.InputError, match="would replace the best"):
        madqn.train(resume=tmp_path / "best", steps=3_000)
    means = run.metrics.groupby("step").score.mean()
    assert means.idxmax() < 2_500
    for best in (run.best, madqn.load(tmp_path).best, madqn.load(tmp_path / "best")):
        assert best.evaluate()["steps"] == [means.idxmax()] * 2
        assert np.mean(best.evaluate()["score"]) == pytest.approx(means.max())


def test_the_best_is_the_policy_that_was_measured_even_if_that_came_later():
    given = {"algo": "dqn", "hidden": 8, "eval_every": 7, "eval_episodes": 2, "time_limit": 30}
    run = madqn.train(Corridor, steps=90, keep_best=True, **given)
    row = run.metrics.loc[run.metrics["return"].idxmax()]
    assert run.best.evaluate(episodes=2)["return"] == [row["return"]]
    assert run.best.evaluate(episodes=0)["steps"] == [row.step]


def test_a_run_goes_on_in_memory_with_no_call_to_spare(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env, given = counted(Corridor), {"algo": "dqn", "hidden": 8, "seeds": 2}
    first = madqn.train(env, steps=33, **given)
    before = first.q_values([[0.5]])
    second = madqn.train(resume=first, steps=70)
    assert env.calls == 140 and not any(tmp_path.iterdir())
    assert np.array_equal(first.q_values([[0.5]]), before)
    assert_same_learning(second, madqn.train(env, steps=70, **given))
    assert_same_learning(madqn.train(resume=first, steps=70), second)


def test_a_run_is_saved_and_replaces_only_its_own_past(tmp_path):
    run = madqn.train("gridworld", algo="maql", steps=40)
    run.save(tmp_path)
    longer = madqn.train(resume=run, steps=80)
    longer.save(tmp_path)
    assert madqn.load(tmp_path).evaluate() == longer.evaluate()
    assert len(longer.plot().axes) > 3 and (tmp_path / "report.png").exists()
    for other in (run, madqn.train("gridworld", algo="maql", steps=99)):
        with pytest.raises(madqn.InputError, match="already holds a run"):
            other.save(tmp_path)


def test_another_librarys_curves_are_compared(tmp_path, cli):
    run = madqn.train("gridworld", seeds=3, out="ours", **GRID | {"steps": 100})
    rows = [(seed, step, seed + step / 100) for seed in (7, 8, 9) for step in (50, 100)]
    theirs = pd.DataFrame(rows, columns=["Seed", "Step", "Return"])
    report = madqn.compare({"ours": run, "theirs": theirs}, threshold=8.6)
    assert report.summary["metric"] == "return"
    assert report.summary["runs"][1]["values"] == [8, 9, 10]
    assert report.summary["runs"][1]["steps_to_threshold"] == [np.inf, 100, 50]
    theirs.to_csv(tmp_path / "peer.csv", index=False)
    status, out, _ = cli("compare", "ours", "peer.csv", "--threshold", 8.6)
    assert status == 0 and "peer" in out and "nan" not in out
    with pytest.raises(madqn.InputError, match="this seed already has"):
        madqn.compare(pd.concat([theirs, theirs]))
