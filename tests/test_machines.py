"""Machines that are not ours: odd GPUs, little memory, Windows, damaged caches."""

import os
import resource
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator
from toys import assert_same_learning

import madqn

LARGE = {"algo": "dqn", "seeds": 8, "hidden": (64, 64), "batch_size": 64}


def test_auto_takes_no_gpu_that_fails_a_trial(monkeypatch, tmp_path, caplog):
    """This build of torch has no kernels for any card."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(
        torch.cuda, "_lazy_init", lambda: exec("raise RuntimeError('no kernel image')")
    )
    madqn.train("gridworld", steps=3, out=tmp_path, **LARGE)
    assert tomllib.loads((tmp_path / "config.toml").read_text())["device"] == "cpu"
    assert not caplog.messages  # So short a run would not even try.

    from madqn.training import launch

    assert launch.start({"env": "gridworld", "steps": 10**7, **LARGE}).config.device == "cpu"
    assert "the GPU fails a trial" in caplog.text
    with pytest.raises(madqn.InputError, match="fails a trial"):
        madqn.train("gridworld", device="cuda")


@pytest.mark.parametrize(("told", "used"), [({}, "cpu"), ({"device": "auto"}, "auto")])
def test_the_workers_of_a_sweep_stay_on_the_cpu_unless_told(told, used):
    from madqn.experiments.spec import read_spec
    from madqn.experiments.trials import Sweep

    plan = Sweep(read_spec({"env": "gridworld", "grid": {"lr": [0.1]}, **LARGE, **told}))
    assert plan.trials[0].config.device == used


def test_running_out_of_memory_is_not_called_damage(tmp_path, monkeypatch):
    def full(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    madqn.train("gridworld", algo="dqn", steps=3, out=tmp_path)
    monkeypatch.setattr(torch, "zeros_like", full)
    with pytest.raises(madqn.InputError, match=r"^The job ran out of memory"):
        madqn.train(resume=tmp_path, steps=5)


def test_a_compiler_may_fail_with_no_text(monkeypatch, caplog):
    def mute(*_):
        raise AssertionError

    monkeypatch.setattr("madqn.agents.deep.compilation._SECONDS_TO_COMPILE", 0)
    monkeypatch.setattr("madqn.agents.deep.compilation._build", mute)
    assert madqn.train("windy", algo="dqn", steps=90, hidden=(3, 7)).evaluate()["steps"] == [90]
    assert "AssertionError" in caplog.text


def test_a_large_model_is_swept_where_nothing_can_be_compiled(monkeypatch):
    from madqn.core import expectation

    compiler = torch.compile
    monkeypatch.setattr(torch, "compile", lambda f: compiler(f, backend=lambda *_: 1 / 0))
    swept = expectation._fused.__wrapped__()(
        lambda v: v[:, None], torch.ones(2), torch.ones(2, 1), 0.5
    )
    assert swept.tolist() == [1.5, 1.5]


def test_a_numba_cache_that_is_cut_off_is_rebuilt(tmp_path):
    (tmp_path / "one.py").write_text(
        "from madqn.core.jit import kernel\n@kernel\ndef one(): return 1\n"
        "print(one(), sum(one.stats.cache_hits.values()))"
    )

    def run():
        cache = {"XDG_CACHE_HOME": str(tmp_path)}
        command = [sys.executable, tmp_path / "one.py"]
        return subprocess.run(command, env=os.environ | cache, capture_output=True).stdout.split()

    assert run() == [b"1", b"0"]
    for ending in ("nbc", "nbi"):
        os.truncate(next(tmp_path.rglob(f"*.{ending}")), 30)
        assert run() == [b"1", b"0"]
    assert run() == [b"1", b"1"]


def package_of(run):
    (executor,) = run.trainer.learner.runners.values()
    return executor._package


@pytest.mark.slow
def test_a_compiled_step_that_is_cut_off_is_rebuilt():
    given = {"algo": "dqn", "steps": 30, "hidden": 5, "compile": "on"}
    first = madqn.train("gridworld", **given)
    package = package_of(first)
    os.truncate(package, package.stat().st_size // 2)
    assert_same_learning(madqn.train("gridworld", **given), first)


def test_a_cpu_with_other_features_has_its_own_compiled_step(monkeypatch):
    import llvmlite.binding

    def package():
        return package_of(madqn.train("gridworld", algo="dqn", steps=1))

    ours, features = package(), llvmlite.binding.get_host_cpu_features()
    features["avx512f"] = not features.get("avx512f")
    monkeypatch.setattr(llvmlite.binding, "get_host_cpu_features", lambda: features)
    assert package() != ours


HUNGRY = {"algo": "q", "steps": 1, "buffer_size": 10**8}


def test_a_ulimit_is_a_limit_on_memory():
    import psutil

    limits = resource.getrlimit(resource.RLIMIT_AS)
    madqn.train("gridworld", algo="q", steps=1)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**9, limits[1]))
    try:
        with pytest.raises(madqn.InputError, match=r"needs about 3\.4 GB, and there are 1\.0 GB"):
            madqn.train("gridworld", **HUNGRY)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("0::/jobs/7", "jobs/memory.max"),
        ("4:memory:/jobs/7", "memory/jobs/7/memory.limit_in_bytes"),
    ],
)
def test_a_cgroup_is_a_limit_on_memory(line, file, tmp_path, monkeypatch):
    (tmp_path / "own").write_text(f"3:cpu,cpuacct:/\n{line}\n")
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("2000000000\n")
    (tmp_path / "memory.max").write_text("max\n")
    monkeypatch.setattr("madqn.core.memory._OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr("madqn.core.memory._CGROUPS", tmp_path)
    with pytest.raises(madqn.InputError, match=r"there are 2\.0 GB"):
        madqn.train("gridworld", **HUNGRY)


def test_output_that_windows_redirects_keeps_its_arrows(spawn):
    process = spawn("solve", "gridworld", PYTHONIOENCODING="cp1252")
    assert "→" in process.communicate()[0] and process.returncode == 0


def test_training_goes_on_while_a_spreadsheet_holds_the_metrics(tmp_path, monkeypatch, caplog):
    def locked(self, target, replace=Path.replace):
        if Path(target).name in ("metrics.csv", "report.png") and Path(target).exists():
            raise PermissionError(13, "The file is being used by another process")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", locked)
    madqn.train("gridworld", algo="q", steps=50, out=tmp_path, checkpoint_every=1e-9)
    assert madqn.train(resume=tmp_path, steps=99).evaluate()["steps"] == [99]
    assert len(madqn.load(tmp_path).metrics) == 99 and "metrics.csv cannot be" in caplog.text


@pytest.mark.parametrize("crashed", [False, True])
def test_a_tensorboard_that_is_left_running_follows_a_resume(crashed, tmp_path):
    checkpoint = tmp_path / "checkpoint.safetensors"
    madqn.train("gridworld", algo="q", steps=20, eval_every=10, out=tmp_path)
    early = checkpoint.read_bytes()
    older, newer = (
        module.EventAccumulator(str(tmp_path)).Reload()
        for module in (event_accumulator, plugin_event_accumulator)
    )
    if crashed:  # The events are then ahead of the checkpoint.
        madqn.train(resume=tmp_path, steps=40)
        checkpoint.write_bytes(early)
    madqn.train(resume=tmp_path, steps=50)
    for events in (older.Reload().Scalars, newer.Reload().Tensors):
        assert [event.step for event in events("greedy/score")] == [10, 20, 30, 40, 50]
