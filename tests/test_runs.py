import csv
import gc
import json
import os
import signal
import sys
import time
import weakref
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import safetensors.torch
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import Chain, assert_same_learning, random_arrays

import madqn


def test_resuming_by_episodes_fires_each_switch_once(tmp_path):
    settings = {"env_kwargs": {"size": 3}, "switch": (5, 10, 15), "seeds": 3, "train_every": 2}
    whole = madqn.train("windy", episodes=20, **settings)
    madqn.train("windy", episodes=10, out=tmp_path, **settings)
    resumed = madqn.train(resume=tmp_path, episodes=20)
    assert_same_learning(resumed, whole)
    assert resumed.evaluate()["mb_updates"] == [3, 3, 3]


@pytest.mark.parametrize(("env", "algo"), [("CartPole-v1", "dqn"), ("Blackjack-v1", "maql")])
def test_environments_in_python_resume_mid_episode(env, algo, tmp_path):
    settings = {"algo": algo, "seeds": 2, "eval_episodes": 1, "eval_every": 100, "buffer_size": 50}
    madqn.train(env, steps=67, out=tmp_path, **settings)
    assert_same_learning(
        madqn.train(resume=tmp_path, steps=130), madqn.train(env, steps=130, **settings)
    )


def wait_for_progress(folder, process):
    for _ in range(1_200):
        assert process.poll() is None, process.stderr.read()
        if (folder / "metrics.csv").exists() and (folder / "metrics.csv").read_text().count(
            "\n"
        ) > 4:
            return
        time.sleep(0.05)
    pytest.fail("No progress.")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_stopped_run_resumes_with_each_step_once(number, spawn, tmp_path):
    folder = tmp_path / "run"
    words = "train --env windy --algo maql --seeds 2 --eval-every 50 --checkpoint-every 0.001"
    process = spawn(*words.split(), "--steps", 10**9, "--out", folder)
    wait_for_progress(folder, process)
    with pytest.raises(madqn.InputError, match="Another run is using"):
        madqn.train(resume=folder)
    process.send_signal(number)
    errors = process.communicate()[1]
    if number != signal.SIGKILL:
        assert (process.returncode, "--resume" in errors) == (128 + number, True)

    steps = (max(madqn.load(folder).evaluate()["steps"]) // 50 + 3) * 50
    resumed = madqn.train(resume=folder, steps=steps)
    assert_same_learning(resumed, madqn.train("windy", algo="maql", seeds=2, steps=steps))
    expected = list(range(50, steps + 1, 50))
    with (folder / "metrics.csv").open() as file:
        assert [int(row["step"]) for row in csv.DictReader(file)] == expected * 2
    events = EventAccumulator(str(folder)).Reload()
    assert [event.step for event in events.Scalars("greedy/score")] == expected


@pytest.fixture
def saved(tmp_path):
    madqn.train(
        "gridworld", algo="maql", steps=50, lr=np.float64(1e-3), seeds=np.int64(2), out=tmp_path
    )
    return tmp_path / "checkpoint.safetensors"


def test_a_failed_save_leaves_the_last_checkpoint(saved, monkeypatch):
    def half_written(tensors, path, metadata):
        Path(path).write_bytes(b"half")
        raise OSError("No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(safetensors.torch, "save_file", half_written)
    with pytest.raises(madqn.InputError, match="No space left"):
        madqn.train(resume=saved.parent, steps=100)
    assert saved.read_bytes() == before


def rewrite(path, change):
    with safetensors.safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["madqn"])
    tensors = safetensors.torch.load(path.read_bytes())
    change(header, tensors)
    safetensors.torch.save_file(tensors, path, {"madqn": json.dumps(header)})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: os.truncate(path, 100), "cut off"),
        (lambda path: os.truncate(path, path.stat().st_size - 1), "cut off"),
        (lambda path: torch.save({"weights": 1}, path), "not a madqn checkpoint"),
        (
            lambda path: safetensors.torch.save_file({"w": torch.ones(1)}, path),
            "not a madqn checkpoint",
        ),
        (lambda path: rewrite(path, lambda header, _: header.update(format=99)), "newer version"),
        (lambda path: rewrite(path, lambda _, tensors: tensors.pop("q")), "damaged"),
        (
            lambda path: rewrite(path, lambda _, t: t["observation"].add_(99)),
            "damaged",
        ),
        (
            lambda path: rewrite(path, lambda _, t: t["problem.outcomes.next_state"].add_(99)),
            "damaged",
        ),
        (lambda path: path.unlink(), "There is no run"),
    ],
)
def test_a_bad_checkpoint_says_what_is_wrong(saved, spoil, message):
    spoil(saved)
    with pytest.raises(madqn.InputError, match=message):
        madqn.load(saved.parent)


def test_a_gpu_run_opens_on_a_cpu(saved):
    expected = madqn.load(saved).evaluate()
    rewrite(saved, lambda header, _: header["config"].update(device="cuda"))
    assert madqn.load(saved).evaluate() == expected
    assert madqn.train(resume=saved.parent, steps=60).evaluate()["steps"] == [60, 60]


MINE = """
import pathlib, gymnasium, madqn
pathlib.Path("imported").touch()
gymnasium.register("Mine-v0", "gymnasium.envs.toy_text:BlackjackEnv")
update = madqn.Sweeps(2)
"""


def test_a_checkpoint_imports_only_what_the_user_names(cli, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(MINE)
    env, update = ("--env", "mine:Mine-v0"), ("--mb-update", "mine:update")
    assert cli("train", *env, *update, "--algo", "maql", "--steps", 2, "--out", "run")[0] == 0
    (tmp_path / "imported").unlink()
    del sys.modules["mine"], gymnasium.registry["Mine-v0"]

    assert madqn.load("run").act((12, 3, 0)) in (0, 1)
    for words, advice in ((["evaluate", "run"], env), (["train", "--resume", "run", *env], update)):
        status, _, errors = cli(*words)
        assert (status, " ".join(advice) in errors) == (2, True)
    assert not (tmp_path / "imported").exists()
    assert cli("train", "--resume", "run", *env, *update, "--steps", 4)[0] == 0
    del gymnasium.registry["Mine-v0"]


def test_a_run_needs_nothing_outside_its_folder(tmp_path):
    P, R = random_arrays(0, 5, 2)
    np.savez(tmp_path / "mdp.npz", P=P, R=R)
    run = madqn.train(tmp_path / "mdp.npz", algo="maql", steps=100, out=tmp_path / "run")
    (tmp_path / "mdp.npz").unlink()
    assert madqn.load(tmp_path / "run").evaluate() == run.evaluate()


def test_a_run_on_an_instance_resumes_with_one(tmp_path):
    madqn.train(Chain(3), algo="q", steps=10, time_limit=4, out=tmp_path)
    with pytest.raises(madqn.InputError, match="not the environment"):
        madqn.train(Chain(4), resume=tmp_path, steps=20)
    assert madqn.train(Chain(3), resume=tmp_path, steps=20).evaluate()["return"] == [4]


def test_a_run_is_never_overwritten_or_changed(saved):
    before = saved.read_bytes()
    with pytest.raises(madqn.InputError, match="already holds a run"):
        madqn.train("windy", out=saved.parent)
    with pytest.raises(madqn.InputError, match=r"gamma=0\.9, which cannot change"):
        madqn.train(resume=saved.parent, gamma=0.5)
    assert saved.read_bytes() == before


def test_the_saved_config_repeats_the_run(saved):
    assert_same_learning(madqn.train(config=saved.parent / "config.toml"), madqn.load(saved))


def test_python_writes_nothing_unasked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    madqn.train("gridworld", steps=30).evaluate()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gamma": 1.5}, "gamma=1.5"),
        ({"tau": 7}, "tau=7"),
        ({"lr": np.nan}, "lr=nan"),
        ({"bach_size": 3}, "'bach_size'. Did you mean batch_size"),
        ({"switch": "25,,x"}, "switch='25,,x'"),
        ({"steps": 5, "episodes": 5}, "only one of episodes and steps"),
        ({"algo": "qwi"}, "qwi does not fit windy"),
        ({"env_kwargs": {"sise": 3}}, "Did you mean size"),
        ({"env_kwargs": {"wind": 2}}, "wind=2"),
        ({"env_kwargs": {"size": 10**6}}, "needs about .* GB"),
        ({"seeds": 10**5, "buffer_size": 10**9}, "needs about .* GB"),
    ],
)
def test_bad_settings_are_refused_by_name(settings, message):
    with pytest.raises(madqn.InputError, match=message):
        madqn.train("windy", **settings)


def test_resuming_never_takes_a_run_backwards(saved):
    copy = saved.with_name("early.safetensors")
    copy.write_bytes(saved.read_bytes())
    madqn.train(resume=saved.parent, steps=100)
    with pytest.raises(madqn.InputError, match="not its folder's own"):
        madqn.train(resume=copy)
    with pytest.raises(madqn.InputError, match="already has 100 steps"):
        madqn.train(resume=saved.parent, steps=70)
    assert madqn.train(resume=copy, steps=70, out=saved.parent / "fork").evaluate()["steps"] == [
        70,
        70,
    ]
    assert madqn.load(saved.parent).evaluate()["steps"] == [100, 100]


def test_a_run_that_is_dropped_frees_its_model_without_the_collector():
    run = madqn.train("windy", steps=30, compile="off")
    kept = [weakref.ref(run.trainer.problem.outcomes.reward)]
    kept.append(weakref.ref(run.trainer.learner.experience.replay.reward))
    gc.disable()
    try:
        del run
        assert [each() for each in kept] == [None, None]
    finally:
        gc.enable()
