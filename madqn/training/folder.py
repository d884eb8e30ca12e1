"""A run's folder: its config, its metrics and its checkpoint."""

import csv
import itertools
import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from madqn.core.errors import InputError
from madqn.io.writing import held, replacing
from madqn.training import checkpoint
from madqn.training.checkpoint import Checkpoint
from madqn.training.journal import Journal
from madqn.training.presets import as_toml
from madqn.training.trainer import Trainer

BEST = "best"

_RUN_FILES = (
    checkpoint.FILE_NAME,
    "config.toml",
    "metrics.csv",
    "report.png",
    "events.out.tfevents*",
)
_MOST_TIME_SAVING = 0.1

_log = logging.getLogger("madqn")


def new_folder(name: str, parent: Path = Path("runs")) -> Path:
    name = re.sub(r"[^\w.-]+", "-", name).strip("-")
    for number in itertools.count(1):
        folder = parent / f"{name}-{number}"
        if not folder.exists():
            with suppress(FileExistsError):
                folder.mkdir(parents=True)
                break
    return folder


def own_folder(path: Path) -> Path:
    """Where a resumed run goes on. A copy of a checkpoint must not replace the one beside it."""
    found = checkpoint.located(path)
    if found.name != checkpoint.FILE_NAME:
        raise InputError(
            f"{path} is not its folder's own checkpoint. Give a new folder with --out."
        )
    if found.parent.name == BEST and (found.parent.parent / checkpoint.FILE_NAME).is_file():
        raise InputError(f"Going on in {path} would replace the best checkpoint. Give a new --out.")
    return found.parent


@contextmanager
def claimed(folder: Path, trainer: Trainer | None) -> Iterator[None]:
    """Hold the folder against other processes. It must hold no run but the trainer's own past."""
    with held(folder, "run"):
        if (
            trainer
            and any(any(folder.glob(name)) for name in _RUN_FILES)
            and not _is_past_of(trainer, folder)
        ):
            raise InputError(
                f"{folder} already holds a run, which would be lost. Choose another folder, or go "
                f"on with that run (--resume {folder})."
            )
        yield


def save_in(trainer: Trainer, folder: Path) -> None:
    with claimed(folder, trainer):
        was = (folder / checkpoint.FILE_NAME).is_file() and Checkpoint.read(folder).header[
            "journalled"
        ]
        Saver(trainer, folder, journalled=was)
        Journal(folder, trainer.problem).clear()


def _is_past_of(trainer: Trainer, folder: Path) -> bool:
    if not (folder / checkpoint.FILE_NAME).is_file():
        return False
    saved, steps = Checkpoint.read(folder), int(trainer.learner.experience.actor.step[0])
    own = saved.header["id"] in trainer.saves.values() and saved.tensors["clock.step"][0] <= steps
    return bool(own) and not any(Journal(folder, trainer.problem).steps(steps))


class Saver:
    """The checkpoint holds the history, and the other files are written from it. So after any
    crash and resume, each step appears in them once."""

    def __init__(self, trainer: Trainer, folder: Path, journalled: bool = False) -> None:
        self.trainer, self.folder, self._journalled = trainer, folder, journalled
        self.save()
        if trainer.best:
            (folder / BEST).mkdir(exist_ok=True)
            trainer.best.write(folder / BEST / checkpoint.FILE_NAME)

    def save_if_due(self) -> bool:
        """A failure does not end training, which would lose the steps since the last save."""
        if time.monotonic() >= self._due_at:
            with sparing():
                self.save()
                return True
        return False

    def save(self) -> None:
        began, trainer = time.monotonic(), self.trainer
        self._due_at = began + trainer.config.checkpoint_every
        saved, path = Checkpoint.of(trainer, self._journalled), self.folder / checkpoint.FILE_NAME
        saved.write(path)
        trainer.saves |= saved.noted_at(path)
        with sparing(), _text_file(self.folder / "config.toml") as file:
            file.write(as_toml(trainer.config))
        names = ["seed", "step", "episode", *(name for row in trainer.history for name in row)]
        columns = [name for name in dict.fromkeys(names) if name != "seconds"]
        with sparing(), _text_file(self.folder / "metrics.csv") as file:
            writer = csv.DictWriter(file, columns, extrasaction="ignore", lineterminator="\n")
            writer.writeheader()
            writer.writerows(sorted(trainer.history, key=lambda row: (row["seed"], row["step"])))
        took = time.monotonic() - began
        self._due_at = max(self._due_at, began + took / _MOST_TIME_SAVING)


@contextmanager
def sparing() -> Iterator[None]:
    """For a file that can be written again later. Windows locks one that Excel has open."""
    try:
        yield
    except InputError as error:
        _log.warning("%s", error)


@contextmanager
def _text_file(path: Path) -> Iterator[TextIO]:
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        yield file
