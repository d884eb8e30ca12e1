"""Damaged files, full disks and folders that cannot be written."""

import io
import os
import resource
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import madqn
from madqn.experiments.spec import read_spec
from madqn.offline.logs import read_log
from madqn.offline.options import LogOptions
from madqn.offline.single import solve_log
from madqn.problems.catalog import open_problem
from madqn.training.presets import read_settings

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 60))
TESTS = Path(__file__).parent
MDP = b"""state,action,next_state,probability,reward,terminated
good,run,good,0.9,1,false
good,run,worn,0.1,1,false
worn,run,worn,1,0.2,false
worn,fix,good,1,-1.5,false
"""
ARMS = b"""type,state,action,next_state,probability,reward,cost,count,budget
a,0,0,0,1,0,0,2,1
a,0,1,1,1,0.5,1,,
a,1,0,0,1,1,0,,
a,1,1,1,1,1,1,,
"""
LOG = b"""arm,time,state,action,reward
A,2024-01-01,ill,call,0
A,2024-01-08,well,none,1
A,2024-01-15,well,none,1.5
B,2024-01-01,well,none,1
B,2024-01-08,ill,none,0
"""
CONFIG = b'env = "windy"\nenv_kwargs = { size = 4 }\nhidden = [8, 8]\nlr = 1e-3\nswitch = "1,2"\n'
SWEEP = b"[sweep]\nsamples = 2\n[grid]\nk = [1, 2]\n[random]\nlr = { low = 1e-4, high = 1 }\n"


def arrays(**named):
    np.savez(file := io.BytesIO(), **named)
    return file.getvalue()


def as_problem(path):
    return open_problem(str(path), {})


READERS = {
    "mdp.csv": (MDP, as_problem),
    "arms.csv": (ARMS, as_problem),
    "mdp.npz": (arrays(P=np.full((2, 1, 2), 0.5), R=np.ones((2, 1))), as_problem),
    "arms.npz": (arrays(P=np.full((2, 2), 0.5), R=np.ones(2), count=2, active=1), as_problem),
    "log.csv": (LOG, lambda path: read_log(path, LogOptions())),
    "one.csv": (LOG, solve_log),
    "config.toml": (CONFIG, read_settings),
    "sweep.toml": (CONFIG + SWEEP, lambda path: list(read_spec(path).points())),
    "run.safetensors": ((TESTS / "format-1/maql.safetensors").read_bytes(), madqn.load),
}
PIECES = [
    b"",
    b",",
    b";",
    b'"',
    b"\n",
    b"\r",
    b"\0",
    b"\xff",
    b"-",
    b"9",
    b"1e999",
    b"nan",
    b"[",
    b".",
]
EDITS = st.tuples(st.integers(0, 9_999), st.integers(0, 12), st.sampled_from(PIECES), st.booleans())


@pytest.mark.parametrize("name", READERS)
def test_a_damaged_file_is_read_or_refused(name, tmp_path):
    clean, read = READERS[name]
    path = tmp_path / name
    path.write_bytes(clean)
    read(path)

    @settings(derandomize=True, deadline=None, max_examples=EXAMPLES)
    @given(st.lists(EDITS, min_size=1, max_size=3))
    def check(edits):
        data = bytearray(clean)
        for place, length, piece, in_place in edits:
            place %= len(data)
            data[place : place + (len(piece) if in_place else length)] = piece
        path.write_bytes(data)
        with suppress(madqn.InputError):
            read(path)

    check()


@contextmanager
def little_room(size):
    """No file can grow past `size` bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ("command", "kept"),
    [
        ("plan calls.csv --budget 5 --draws 20 --out plan.csv", "plan.csv"),
        ("plan calls.csv --budget 5 --draws 20 --report plan.html", "plan.html"),
        ("compare run --out figure.png", "figure.png"),
        ("train --resume run --steps 80", "run/checkpoint.safetensors"),
    ],
)
def test_a_full_disk_leaves_what_was_there(command, kept, cli, tmp_path):
    (tmp_path / "calls.csv").symlink_to(TESTS.parent / "examples/calls.csv")
    if "run" in command:
        madqn.train("gridworld", algo="q", steps=50, out="run")
    assert cli(*command.split())[0] == 0
    before, files = (tmp_path / kept).read_bytes(), set(tmp_path.rglob("*"))
    with little_room(2_000):
        status, _, errors = cli(*command.split())
    assert status == 2 and f"{kept} cannot be written, and is left as it was" in errors
    assert (tmp_path / kept).read_bytes() == before and set(tmp_path.rglob("*")) == files


@pytest.mark.skipif(os.geteuid() == 0, reason="nothing is read-only for root")
def test_a_read_only_run_is_evaluated_and_goes_on_elsewhere(cli, tmp_path):
    madqn.train("gridworld", algo="q", steps=50, out="run")
    (tmp_path / "run/.lock").unlink(missing_ok=True)
    (tmp_path / "run").chmod(0o555)
    assert cli("evaluate", "run")[0] == 0
    for command in ("train --resume run --steps 60", "train --env gridworld --out run/inner"):
        status, _, errors = cli(*command.split())
        assert status == 2 and "cannot be written: Permission denied" in errors
    assert cli("train", "--resume", "run", "--steps", 60, "--out", "copy")[0] == 0
    (tmp_path / "run").chmod(0o755)


def test_a_mistyped_year_is_named(tmp_path):
    (tmp_path / "log.csv").write_bytes(LOG.replace(b"2024-01-15", b"0224-01-15"))
    with pytest.raises(madqn.InputError, match="line 4: time is '0224-01-15'"):
        read_log(tmp_path / "log.csv", LogOptions())
