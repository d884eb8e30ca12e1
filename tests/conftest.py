import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# A shell's background job ignores Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def cuda():
    """A real GPU, or in a process with SECOND_DEVICE set, a stand-in for one."""
    import torch

    if os.environ.get("SECOND_DEVICE"):
        from second_device import gpu

        with gpu():
            yield "stand-in"
    elif torch.cuda.is_available():
        yield "real"
    else:
        pytest.skip("no GPU")


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs the command line in this process, in an empty folder. Gives (status, out, err)."""
    from madqn.cli.main import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])

    def run(*words):
        status = 0
        try:
            main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture(autouse=True)
def _logging_as_a_library():
    """The command line takes over the log, which would hide it from later tests."""
    import logging

    yield
    log = logging.getLogger("madqn")
    log.handlers, log.propagate = [], True


@pytest.fixture
def spawn(tmp_path):
    """Starts `madqn` as a process of its own."""
    started = []

    def start(*words, **environment):
        command = [sys.executable, "-m", "madqn", *map(str, words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(
            subprocess.Popen(command, cwd=tmp_path, env=os.environ | environment, **pipes)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()
