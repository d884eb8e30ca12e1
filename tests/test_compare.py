import json

import numpy as np
import pytest
from scipy import stats

import madqn
from madqn.cli.main import main
from madqn.experiments.records import Record
from madqn.problems.grids import gridworld
from madqn.reports.comparison import ComparisonReport
from madqn.training.defaults import complete
from madqn.training.folder import Saver

SHORT = {"algo": "q", "steps": 200, "eval_every": 100}


def record(curves, every=100, metric="score"):
    rows = [
        {"seed": seed, "step": every * row, "seconds": row / 10, metric: value}
        for seed, values in enumerate(curves)
        for row, value in enumerate(values, 1)
    ]
    return Record(complete({"seeds": len(curves)}, gridworld()), {"known": True}, rows, None)


def saved(run, folder):
    folder.mkdir()
    Saver(run.trainer, folder)
    return folder


@pytest.fixture(scope="module")
def runs():
    shared = {"steps": 1_000, "eval_every": 250, "seeds": 6}
    return [madqn.train("gridworld", algo=algo, **shared) for algo in ("q", "maql")]


@pytest.fixture(scope="module")
def folders(runs, tmp_path_factory):
    parent = tmp_path_factory.mktemp("runs")
    return [str(saved(run, parent / run.config.algo)) for run in runs]


def test_the_command_agrees_with_scipy_and_with_python(runs, folders, tmp_path, capsys):
    main(["compare", *folders, "--json", "--out", str(tmp_path / "curves.png")])
    printed = json.loads(capsys.readouterr().out)
    scores = [run.evaluate()["score"] for run in runs]
    assert [run["iqm"]["value"] for run in printed["runs"]] == pytest.approx(
        stats.trim_mean(scores, 0.25, axis=1)
    )
    pair = printed["probability_of_improvement"][0]
    assert (pair["run"], pair["over"]) == ("q", "maql")
    assert pair["value"] == pytest.approx(stats.mannwhitneyu(*scores).statistic / 36)
    mixed = madqn.compare(runs[0], folders[1])
    assert [run["iqm"] for run in mixed.summary["runs"]] == [run["iqm"] for run in printed["runs"]]
    assert "maql over q" in str(mixed)


def test_seeds_that_never_arrive_are_counted():
    fast, never = [0.95, 1, 1], [0, 0, 0.5]
    report = ComparisonReport(
        {"lucky": record([fast, never, never]), "steady": record([[0, 0.9, 1]] * 2 + [never])}
    )
    lucky, steady = report.summary["runs"]
    assert (lucky["reached"], lucky["steps_to_threshold"]) == (1, [100, np.inf, np.inf])
    assert lucky["median_steps_to_threshold"]["value"] == np.inf
    assert steady["median_steps_to_threshold"]["value"] == 200
    assert steady["median_seconds_to_threshold"] == 0.2
    assert "1 of 3" in str(report) and "not reached" in str(report)


def test_a_longer_run_gains_nothing_from_its_length_or_its_rows():
    """All learn at the same pace, so at a step that they share they tie."""
    pace = np.arange(1, 21) / 20
    records = {"short": record([pace[:7]] * 2), "long": record([pace[2::3]] * 2, every=300)}
    summary = ComparisonReport(records, threshold=0.8).summary
    assert summary["step"] == 600
    assert [pair["value"] for pair in summary["probability_of_improvement"]] == [0.5, 0.5]
    long = summary["runs"][1]
    assert (long["reached_by_step"], long["reached"], long["final_iqm"]["value"]) == (0, 2, 0.9)
    assert ComparisonReport(records, at=300).summary["runs"][0]["values"] == [0.15, 0.15]
    with pytest.raises(madqn.InputError, match="from step 300 to 700"):
        ComparisonReport(records, at=800)


def test_lower_is_better_for_errors():
    records = {
        "good": record([[0.5, 0.1], [0.4, 0.01]], metric="index_error"),
        "bad": record([[0.9, 0.8], [0.9, 0.7]], metric="index_error"),
    }
    summary = ComparisonReport(records, threshold=0.2).summary
    assert summary["probability_of_improvement"][0]["value"] == 1
    assert [run["reached"] for run in summary["runs"]] == [2, 0]
    assert summary["runs"][0]["iqm"]["low"] == 0
    with pytest.raises(madqn.InputError, match="Choose from index_error"):
        ComparisonReport(records, "score")


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"gamma": 0.5}, "gamma is 0.95 in one and 0.5"),
        ({"time_limit": 7}, "time_limit"),
        ({"env_kwargs": {"wind": 0.3}}, "wind"),
        ({"env": "gridworld"}, "gridworld"),
    ],
)
def test_different_problems_are_refused(change, named):
    with pytest.raises(madqn.InputError, match=named):
        madqn.compare(
            madqn.train("windy", **SHORT), madqn.train(**{"env": "windy"} | SHORT | change)
        )


def test_problems_go_by_content_and_not_by_name(tmp_path):
    def trained(name, reward):
        np.savez(tmp_path / name, P=np.full((2, 2, 2), 0.5), R=[[0, reward], [1, 0]])
        return madqn.train(tmp_path / name, **SHORT)

    first = trained("a.npz", 1.0)
    assert madqn.compare(first, trained("b.npz", 1.0)).step == 200
    with pytest.raises(madqn.InputError, match="rewards"):
        madqn.compare(first, trained("a.npz", 2.0))
    spelt_out = madqn.train("windy", env_kwargs={"size": 10}, **SHORT)
    assert madqn.compare([spelt_out, madqn.train("windy", **SHORT)]).step == 200


def test_without_a_model_the_options_decide():
    plain, spelt_out, other = (
        madqn.train("Blackjack-v1", env_kwargs=options, eval_episodes=1, **SHORT)
        for options in ({}, {"sab": True}, {"sab": False})
    )
    assert madqn.compare(plain, spelt_out).metric.name == "return"
    with pytest.raises(madqn.InputError, match="sab"):
        madqn.compare(plain, other)


@pytest.mark.parametrize("suffix", [".png", ".svg", ".pdf"])
def test_only_its_own_figure_is_replaced(runs, tmp_path, suffix):
    path = tmp_path / f"figure{suffix}"
    madqn.compare({"$x^^$": runs[0]}, out=path)
    first = path.read_bytes()
    madqn.compare(runs, out=path)
    assert path.read_bytes() != first
    path.write_text("mine")
    with pytest.raises(madqn.InputError, match="did not make it"):
        madqn.compare(runs, out=path)
    assert path.read_text() == "mine"


def test_the_default_figure_steps_aside(folders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "comparison.png").write_text("mine")
    main(["compare", *folders])
    assert (tmp_path / "comparison.png").read_text() == "mine"
    assert (tmp_path / "comparison-2.png").read_bytes().startswith(b"\x89PNG")
