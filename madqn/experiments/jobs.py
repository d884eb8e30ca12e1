"""One training run, as it travels to a worker and back. Nothing in it refers to a disk."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from madqn.core.config import Config
from madqn.core.errors import InputError
from madqn.core.problem import Problem
from madqn.experiments.crew import Job, Reply
from madqn.experiments.metrics import METRICS, courses
from madqn.problems.catalog import open_problem
from madqn.training.assembly import tuned_torch
from madqn.training.folder import Saver
from madqn.training.own import Own
from madqn.training.trainer import Trainer


class Orders(NamedTuple):
    config: Config
    metric: str
    keep: bool = False
    """Whether to send back the files of the run's folder."""


class File(NamedTuple):
    name: str
    contents: bytes


def perform(orders: bytes, cargo: bytes) -> Reply:
    """Whatever goes wrong is the failure of this job alone."""
    try:
        with tuned_torch(), tempfile.TemporaryDirectory(prefix="madqn-") as scratch:
            return _train(pickle.loads(orders), pickle.loads(cargo), Path(scratch))
    except InputError as error:
        return {"error": str(error)}
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}


class InlineRunner:
    """Runs jobs in this process, where a debugger can reach them."""

    def run(self, jobs: Iterable[Job]) -> Iterator[tuple[str, Reply]]:
        return ((job.name, perform(job.orders, job.cargo)) for job in jobs)

    def close(self) -> None:
        pass


def _train(orders: Orders, own: Own, scratch: Path) -> Reply:
    """`own.env` may also be a name or a `File`."""
    config = orders.config
    trainer = Trainer(_problem(own.env, config, scratch), config, own)
    for _ in trainer.snapshots():
        pass
    by_seed = courses(trainer.history, METRICS[orders.metric])
    if len(by_seed) < config.seeds:
        raise InputError(f"It did not measure {orders.metric} for every seed.")
    reply: Reply = {
        "final": [float(course.values[-1]) for course in by_seed],
        "mean": [course.mean for course in by_seed],
        "seconds": trainer.seconds,
    }
    if orders.keep:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        Saver(trainer, folder)
        reply["files"] = {file.name: file.read_bytes() for file in folder.iterdir()}
    return reply


def _problem(env: Any, config: Config, scratch: Path) -> Problem:
    if isinstance(env, File):
        (scratch / env.name).write_bytes(env.contents)
        env = str(scratch / env.name)
    return open_problem(env, config.env_kwargs, config.action_mask)
