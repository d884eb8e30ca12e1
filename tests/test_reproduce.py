import numpy as np
import pandas as pd
import pytest

from madqn.experiments.claims import Measured, ends_within, lower
from madqn.experiments.papers import EXPERIMENTS, OURS
from madqn.experiments.reproduction import settings_of
from madqn.training import launch
from madqn.training.settings import PRESETS


def test_every_preset_is_an_experiment():
    assert {file.stem for file in (PRESETS / "paper").glob("*.toml")} == set(EXPERIMENTS)


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_run_starts_on_one_problem(name):
    configs = {label: launch.start(own).config for label, own in settings_of(name, {}).items()}
    assert (
        len({(c.env, str(c.env_kwargs), c.gamma, c.steps, c.episodes) for c in configs.values()})
        == 1
    )
    assert configs[OURS].default_schedule
    assert {config.seeds for config in configs.values()} == {20}


def test_a_claim_needs_more_than_noise():
    def outcome(mean, seed):
        return Measured(
            pd.DataFrame(
                {
                    "seed": range(20),
                    "step": 1,
                    "error": np.random.default_rng(seed).normal(mean, 1, 20),
                }
            ),
            {},
        )

    outcomes = {"good": outcome(0, 0), "alike": outcome(0.05, 1), "bad": outcome(3, 2)}
    assert lower("error", ("good", "bad"))(outcomes).holds
    assert not lower("error", ("good", "bad"), ("good", "alike"))(outcomes).holds
    assert not lower("error", ("bad", "good"))(outcomes).holds
    assert [ends_within("error", -1, 1, name)(outcomes).holds for name in ("good", "bad")] == [
        True,
        False,
    ]


def test_reproduce_writes_a_figure_and_verdicts(cli, tmp_path):
    status, output, _ = cli("reproduce", "gridworld", "--seeds", 4, "--steps", 500, "--out", "out")
    assert status == 0
    assert output.count("MAQL Figure 1") == 3
    assert (tmp_path / "out" / "claims.md").read_text("utf-8") in output
    assert (tmp_path / "out" / "gridworld.png").stat().st_size > 10_000
    assert cli("reproduce", "gridworld", "--out", "out")[0] == 2
    assert "Did you mean taxi" in cli("reproduce", "taxy")[2]


def test_running_longer_is_not_learning_faster():
    def outcome(length):
        rows = [(seed, step, float(step < 5)) for seed in range(3) for step in range(1, length)]
        return Measured(pd.DataFrame(rows, columns=["seed", "step", "error"]), {})

    assert not lower("error", ("long", "short"))({"long": outcome(30), "short": outcome(8)}).holds
