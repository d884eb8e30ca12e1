import json
import subprocess
import sys

import pytest
from conftest import ROOT
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def test_train_then_evaluate(cli, tmp_path):
    status, summary, _ = cli(
        "train", "--env", "gridworld", "--switch", "1,2", "--episodes", 3, "--seeds", 2
    )
    folder = tmp_path / "runs" / "gridworld-madqn-1"
    assert status == 0
    assert "madqn evaluate runs/gridworld-madqn-1" in summary
    assert (folder / "report.png").read_bytes().startswith(b"\x89PNG")
    assert (folder / "metrics.csv").read_text().startswith("seed,step,episode,value,score,")

    tags = EventAccumulator(str(folder)).Reload().Tags()
    names = {tag.partition("/")[2] for tag in tags["scalars"]}
    assert names >= {"return", "score", "loss", "q_error", "q_bias", "coverage", "mb_update_change"}
    assert tags["images"] == ["pictures/value_and_policy"]
    assert "_hparams_/session_start_info" in tags["tensors"]

    measures = json.loads(cli("evaluate", folder, "--json")[1])
    assert (measures["seeds"], measures["episodes"], measures["mb_updates"]) == (
        [0, 1],
        [3, 3],
        [2, 2],
    )
    assert measures["optimal_value"] == pytest.approx(31.259032)
    assert cli("evaluate", folder)[1] in summary


def test_flags_override_a_preset(cli, tmp_path):
    assert (
        cli(
            "train",
            "--config",
            "configs/paper/taxi.toml",
            "--seeds",
            2,
            "--steps",
            9,
            "--out",
            "run",
        )[0]
        == 0
    )
    config = (tmp_path / "run" / "config.toml").read_text()
    assert {"seeds = 2", "steps = 9", "k = 1"} <= set(config.splitlines())
    assert "\nepisodes" not in config


def test_solve(cli):
    answer = json.loads(
        cli("solve", "windy", "--json", "--env-kwargs", '{"size": 2, "wind": 0}', "--gamma", 0.5)[1]
    )
    assert answer["optimal_value"] == pytest.approx(49)
    assert answer["policy"][1:3] == [2, 1]
    assert "31.259032" in cli("solve", "gridworld")[1]
    indices = json.loads(cli("solve", "circular", "--json")[1])["exact_indices"]
    assert indices == pytest.approx([-0.439024, 0.439024, 0.865182, -0.865182], abs=1e-6)
    assert "upper_bound" in cli("solve", "coupled")[1]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train", "Name a problem"),
        ("train --env wendy", "Did you mean windy"),
        ("train --env windy --switch 25,,x", "switch='25,,x'"),
        ("train --env windy --env-kwargs {size", "env_kwargs"),
        ('train --env Taxi-v4 --env-kwargs {"wet":1}', "wet"),
        ("train --env absent.npz", "absent.npz"),
        (
            "train --config typo.toml",
            "typo.toml: There is no setting 'episode'. Did you mean episodes",
        ),
        ("train --config paper/taxy", "Did you mean paper/taxi"),
        ("train --env circular --episodes 5", "no episodes"),
        ("evaluate nowhere", "There is no run at nowhere"),
        ("solve CartPole-v1", "not known"),
        ("solve windy --gamma 2", "gamma='2'"),
    ],
)
def test_mistakes_exit_with_2_and_leave_nothing(cli, tmp_path, words, message):
    (tmp_path / "typo.toml").write_text("episode = 3")
    status, output, errors = cli(*words.split())
    assert (status, output) == (2, "")
    assert message in errors
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("script", ["train.py", "evaluate.py"])
def test_help_imports_nothing_heavy(script):
    command = [sys.executable, "-X", "importtime", ROOT / script, "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert "--env" in done.stdout
    assert not imported & {"torch", "numba", "pandas", "scipy", "matplotlib"}


def test_learned_indices_are_shown_beside_the_exact_ones(cli):
    output = cli("train", "--env", "rested-3", "--algo", "ma-qgi", "--steps", 500)[1]
    header, first = output.split("\n\n")[1].splitlines()[:2]
    assert header.split() == ["state", "index", "exact"]
    assert list(map(float, first.split())) == pytest.approx([0, 0.9, 0.9], abs=0.01)


def test_huge_arms_are_refused_at_once(cli):
    status, _, errors = cli("solve", "circular", "--env-kwargs", '{"states": 1000000}')
    assert status == 2 and "needs about 32,000.0 GB" in errors


def test_the_header_is_named_under_a_title(cli, tmp_path):
    (tmp_path / "log.csv").write_text("Calls, spring;;;\n\nWho;When;How;What\n1;1;a;b\n")
    assert "Its columns: Who, When, How, What." in cli("plan", "log.csv", "--budget", 1)[2]


def test_compare_names_the_settings_that_differ(cli):
    for out, words in (("a", []), ("b", ["--k", 3])):
        cli("train", "--env", "gridworld", "--algo", "maql", "--steps", 50, "--out", out, *words)
    assert "differ in: alpha, anchor, k, mb_update, power, rate." in cli("compare", "a", "b")[2]


def test_a_gap_in_a_list_of_counts_is_refused(cli):
    status, _, errors = cli("train", "--env", "windy", "--switch", "25,,75")
    assert status == 2 and "switch='25,,75' is not valid" in errors
