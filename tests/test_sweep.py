import csv
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import madqn
from madqn.cli.main import main
from madqn.experiments import jobs
from madqn.experiments.spec import Range, read_spec
from madqn.experiments.trials import Sweep

SHARED = {"env": "gridworld", "algo": "q", "steps": 600, "eval_every": 200, "seeds": 3}
SPEC = SHARED | {"sweep": {"fresh_seeds": 4}, "grid": {"epsilon": [0.1, 0.5], "alpha": [0.01, 1]}}
FILE = """
env = "gridworld"
algo = "q"
steps = 600
seeds = 2

[grid]
epsilon = [0.1, 0.5]
"""


def results(report):
    """Everything but the timings."""
    entries = [*report.summary["trials"], report.summary["winner"]]
    return [{name: entry[name] for name in entry.keys() - {"seconds"}} for entry in entries]


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def performed(monkeypatch):
    """The jobs that are run in this process."""
    seen, perform = [], jobs.perform
    monkeypatch.setattr(jobs, "perform", lambda *job: seen.append(job) or perform(*job))
    return seen


def test_trials_are_plain_runs_and_the_winner_gets_fresh_seeds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = madqn.sweep(SPEC, workers=0)
    iqms = []
    for trial in report.summary["trials"]:
        scores = madqn.train(**SHARED, **trial["settings"]).evaluate()["score"]
        assert trial["final"] == scores
        iqms.append(stats.trim_mean(scores, 0.25))
    assert len(iqms) == len(report.trials) == 4 and iqms == sorted(iqms, reverse=True)
    fresh = madqn.train(**SHARED | {"seed": 3, "seeds": 4}, **report.best)
    winner = report.summary["winner"]
    assert winner["final"] == fresh.evaluate()["score"]
    assert winner["mean"] == pytest.approx(fresh.metrics.groupby("seed").score.mean().tolist())
    assert not list(tmp_path.iterdir())


def test_errors_are_ranked_lowest_first():
    report = madqn.sweep(SPEC | {"sweep": {"metric": "q_error", "objective": "mean"}}, workers=0)
    assert report.trials.mean_q_error.is_monotonic_increasing


def test_the_command_leaves_a_table_and_a_run(tmp_path, monkeypatch, capsys, performed):
    monkeypatch.chdir(tmp_path)
    for text in (FILE, f"# A comment changes nothing.\n{FILE}"):
        (tmp_path / "mine.toml").write_text(text)
        main(["sweep", "mine.toml", "--workers", "0", "--json"])
        printed = json.loads(capsys.readouterr().out)
        assert len(performed) == 3
    (folder,) = (tmp_path / "runs").iterdir()
    assert madqn.load(folder / "best").evaluate()["score"] == printed["winner"]["final"]
    assert len([*csv.DictReader((folder / "trials.csv").read_text().splitlines())]) == 2

    (tmp_path / "mine.toml").write_text(FILE.replace("600", "700"))
    with pytest.raises(madqn.InputError, match="another sweep"):
        madqn.sweep("mine.toml", out=folder, workers=0)
    with pytest.raises(madqn.InputError, match="other files"):
        madqn.sweep("mine.toml", out=tmp_path, workers=0)
    main(["sweep", "mine.toml", "--workers", "0"])
    assert "Winner: epsilon" in capsys.readouterr().out
    assert len([*(tmp_path / "runs").iterdir()]) == 2


def test_a_changed_problem_file_is_another_sweep(tmp_path):
    spec = SPEC | {"env": tmp_path / "mdp.npz"}
    np.savez(spec["env"], P=np.full((2, 2, 2), 0.5), R=[[0, 1], [1, 0]])
    madqn.sweep(spec, out=tmp_path / "out", workers=0)
    np.savez(spec["env"], P=np.full((2, 2, 2), 0.5), R=[[0, 2], [1, 0]])
    with pytest.raises(madqn.InputError, match="another sweep"):
        madqn.sweep(spec, out=tmp_path / "out", workers=0)


def test_what_is_missing_failed_or_cut_off_is_run_again(tmp_path, performed):
    whole = madqn.sweep(SPEC, out=tmp_path, workers=0)
    (tmp_path / "trials/1.json").unlink()
    (tmp_path / "trials/2.json").write_text('{"final": [0.')
    (tmp_path / "trials/3.json").write_text('{"error": "Too little memory."}')
    performed.clear()
    assert results(madqn.sweep(SPEC, out=tmp_path, workers=0)) == results(whole)
    assert len(performed) == 3


def test_a_trial_that_fails_or_crashes_does_not_end_the_sweep(tmp_path, monkeypatch):
    (tmp_path / "faults.py").write_text(
        "import os\n"
        "def fail(*arguments, **options): print('chatter'); 1 / 0\n"
        "def crash(*arguments, **options): os._exit(7)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    updates = ["faults:crash", "faults:fail", "solve"]
    before = psutil.Process().children()
    report = madqn.sweep(SHARED | {"algo": "maql", "grid": {"mb_update": updates}}, workers=1)
    _, crashed, failed = report.summary["trials"]
    assert report.best == {"mb_update": "solve"} and "2 of 3 trials failed" in str(report)
    assert "status 7" in crashed["error"] and "division by zero" in failed["error"]
    assert psutil.Process().children() == before


def test_objects_travel_and_a_sweep_of_failures_says_why():
    def refuse(*arguments, **options):
        raise RuntimeError("not today")

    mdp = madqn.MDP.from_arrays(np.full((2, 2, 2), 0.5), np.eye(2))
    with pytest.raises(madqn.InputError, match=r"Every trial failed.*not today"):
        madqn.sweep(SPEC | {"env": mdp, "algo": "maql", "mb_update": refuse}, workers=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grid": {"alpah": [1]}}, "Did you mean alpha"),
        ({"grid": {"alpha": [0.5, 7]}}, "alpha=7"),
        ({"grid": {"alpha": 0.5}}, "must be a list"),
        ({"grid": {"alpha": []}}, "must be a list"),
        ({"grid": {"algo": ["q", "qwi"]}}, "qwi does not fit"),
        ({"grid": {"env_kwargs": {"colour": [1]}}}, "no option 'colour'"),
        ({"grid": {"mb_update": ["nowhere:update"]}, "algo": "maql"}, "cannot be loaded"),
        ({"grid": {}}, "nothing to search"),
        ({"gird": {}}, "Did you mean grid"),
        ({"metric": "score"}, r"belongs in the table \[sweep\]"),
        ({"sweep": {"metric": "index_error"}}, "cannot be ranked by"),
        ({"sweep": {"samples": 3}}, "no such table"),
        ({"sweep": {"objectve": "mean"}}, "Did you mean objective"),
        ({"random": {"alpha": [1]}}, "both"),
        ({"random": {"lr": {"low": 0, "high": 1, "log": True}}}, "above 0"),
        ({"random": {"lr": {"low": 2, "high": 1}}}, "below high"),
        ({"random": {"lr": [1]}, "sweep": {"samples": 10**12}}, "the most is"),
        ({"env": None}, "Name the problem"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(change, message, tmp_path, performed):
    with pytest.raises(madqn.InputError, match=message):
        madqn.sweep(SPEC | change, out=tmp_path / "out", workers=0)
    assert not performed and not (tmp_path / "out").exists()


def test_random_search_follows_its_ranges():
    ranges = {
        "lr": {"low": 1e-5, "high": 1e-1, "log": True},
        "Batch-Size": {"low": 2, "high": 5},
        "tau": {"low": 0, "high": 1},
        "hidden": [[8], [8, 8]],
    }
    spec = read_spec({"sweep": {"samples": 2_000}, "random": ranges})
    points = [*spec.points()]
    drawn = {name: [point[name] for point in points] for name in points[0]}
    assert points == [*spec.points()]
    assert stats.kstest(drawn["lr"], stats.loguniform(1e-5, 1e-1).cdf).pvalue > 0.01
    assert stats.kstest(drawn["tau"], "uniform").pvalue > 0.01
    assert stats.chisquare(np.bincount(drawn["batch_size"], minlength=6)[2:]).pvalue > 0.01
    assert set(map(len, drawn["hidden"])) == {1, 2}


@settings(derandomize=True, deadline=None)
@given(st.floats(1e-9, 1e3), st.floats(1.000001, 1e6), st.booleans(), st.floats(0, 1))
def test_draws_stay_in_their_range(low, ratio, log, share):
    assert low <= Range(low=low, high=low * ratio, log=log).at(share) <= low * ratio


def test_options_of_the_problem_can_be_searched():
    windy = {"env": "windy", "env_kwargs": {"size": 3}, "grid": {"env_kwargs.wind": [0, 0.5, 0]}}
    options = [trial.config.env_kwargs for trial in Sweep(read_spec(SHARED | windy)).trials]
    assert options == [{"size": 3, "wind": 0}, {"size": 3, "wind": 0.5}]


def test_fresh_seeds_keep_the_random_map():
    lake = {"env": "FrozenLake-v1", "env_kwargs": {"map_name": None}}
    plan = Sweep(read_spec(SPEC | lake))
    assert plan.on_fresh_seeds(plan.trials[1]).env_kwargs["desc"]
    assert len({trial.problem["model"] for trial in plan.trials}) == 1


def test_the_example_is_valid():
    assert len(Sweep(read_spec("sweeps/gridworld")).trials) > 4


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_sweep_leaves_no_process_and_goes_on(stop, tmp_path, performed):
    file, out = tmp_path / "long.toml", tmp_path / "out"
    file.write_text(FILE.replace("600", "500_000") + "alpha = [0.2, 0.4, 0.6, 0.8, 1]")
    command = [sys.executable, "-m", "madqn", "sweep", file, "--out", out, "--workers", "2"]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as sweep:
        wait_until(lambda: len([*out.glob("trials/*")]) >= 2)
        workers = sweep.children()
        sweep.send_signal(stop)
        assert "Traceback" not in sweep.communicate()[1]
    wait_until(lambda: all(map(ended, workers)))
    resumed = madqn.sweep(file, out=out, workers=0)
    assert len(workers) == 2 and 1 < len(performed) < 11
    assert results(resumed) == results(madqn.sweep(file, workers=0))


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_local_results(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    here, elsewhere = tmp_path / "here", tmp_path / "elsewhere"
    here.mkdir(), elsewhere.mkdir()
    monkeypatch.chdir(here)  # The workers start elsewhere, and cannot open this relative path.
    random = np.random.default_rng(0)
    np.savez("mdp.npz", P=random.dirichlet(np.ones(9), (9, 3)), R=random.random((9, 3)))
    grid = {"epsilon": [0.1, 0.3, 0.5, 1], "alpha": [0.1, 0.5, 1]}
    spec = SPEC | {"env": "mdp.npz", "steps": 100_000, "eval_every": 25_000, "grid": grid}
    local = madqn.sweep(spec, workers=0)

    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    contact = tmp_path / "scheduler.json"
    with ExitStack() as stack:

        def start(*words):
            command = [sys.executable, "-m", "dask", *words, *loopback]
            environment = os.environ | {"TMPDIR": str(elsewhere)}
            process = stack.enter_context(psutil.Popen(command, cwd=elsewhere, env=environment))
            stack.callback(lambda: ended(process) or process.kill())
            return process

        scheduler = start("scheduler", "--port", "0", "--scheduler-file", contact)
        wait_until(lambda: contact.exists() and contact.read_text().endswith("}"))
        address = json.loads(contact.read_text())["address"]
        victim, survivor = (
            start("worker", address, "--nthreads", "1", "--no-nanny", "--name", name)
            for name in ("victim", "survivor")
        )
        watcher = stack.enter_context(distributed.Client(address, set_as_default=False))
        watcher.wait_for_workers(2, timeout=120)
        for process in (scheduler, victim, survivor):
            assert {each.laddr.ip for each in process.net_connections()} == {"127.0.0.1"}

        record, orphans = madqn.experiments.results.Results.record, []

        def record_and_kill(results, name, reply):
            record(results, name, reply)
            if len(results.replies) == 2:
                assert all(watcher.processing().values())  # Both workers have trials in hand.
                orphans.extend(victim.children())
                victim.kill()

        monkeypatch.setattr("madqn.experiments.results.Results.record", record_and_kill)
        remote = madqn.sweep(spec, out="out", scheduler=address)
        assert orphans and len(watcher.nthreads()) == 1
        wait_until(lambda: all(map(ended, [*orphans, *survivor.children()])))

    assert results(remote) == results(local)
    assert madqn.load("out/best").evaluate()["score"] == local.summary["winner"]["final"]
