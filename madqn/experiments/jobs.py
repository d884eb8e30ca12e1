"""One training run, as it travels to a worker and back. Nothing in it refers to a disk."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from madqn.agents.assembly import tuned_torch
from madqn.agents.plugins import Plugins
from madqn.core.errors import InputError
from madqn.core.problem import Problem
from madqn.experiments.metrics import METRICS, curves
from madqn.experiments.pool import Job, Reply
from madqn.problems.catalog import open_problem
from madqn.training.folder import Saver
from madqn.training.settings import Config
from madqn.training.trainer import Trainer


class Task(NamedTuple):
    config: Config
    metric: str
    keep: bool = False
    """Whether to send back the files of the run's folder."""


class File(NamedTuple):
    name: str
    contents: bytes


def perform(task: bytes, payload: bytes) -> Reply:
    """Whatever goes wrong is the failure of this job alone."""
    try:
        with tuned_torch(), tempfile.TemporaryDirectory(prefix="madqn-") as scratch:
            return _train(pickle.loads(task), pickle.loads(payload), Path(scratch))
    except InputError as error:
        return {"error": str(error)}
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}


class InlineExecutor:
    """Runs jobs in this process, where a debugger can reach them."""

    def run(self, jobs: Iterable[Job]) -> Iterator[tuple[str, Reply]]:
        return ((job.name, perform(job.task, job.payload)) for job in jobs)

    def close(self) -> None:
        pass


def _train(task: Task, own: Plugins, scratch: Path) -> Reply:
    """`own.env` may also be a name or a `File`."""
    config = task.config
    trainer = Trainer(_problem(own, config, scratch), config, own, own.data)
    trainer.prepare()
    for _ in trainer.snapshots():
        pass
    by_seed = curves(trainer.history, METRICS[task.metric])
    if len(by_seed) < config.seeds:
        raise InputError(f"It did not measure {task.metric} for every seed.")
    reply: Reply = {
        "final": [float(curve.values[-1]) for curve in by_seed],
        "mean": [curve.mean for curve in by_seed],
        "seconds": trainer.seconds,
    }
    if task.keep:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        Saver(trainer, folder)
        reply["files"] = {file.name: file.read_bytes() for file in folder.iterdir()}
    return reply


def _problem(own: Plugins, config: Config, scratch: Path) -> Problem:
    if isinstance(env := own.env, File):
        (scratch / env.name).write_bytes(env.contents)
        env = str(scratch / env.name)
    return open_problem(
        env, config.env_kwargs, own.action_mask or config.action_mask, config.action_levels
    )
