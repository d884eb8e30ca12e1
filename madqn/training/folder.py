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
from madqn.core.writing import held, replacing
from madqn.training import checkpoint
from madqn.training.presets import as_toml
from madqn.training.trainer import Trainer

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
    return found.parent


@contextmanager
def claimed(folder: Path, resuming: bool) -> Iterator[None]:
    """Hold the folder against other processes. A new run never takes one that has a run in it."""
    with held(folder, "run"):
        if not resuming and any(any(folder.glob(name)) for name in _RUN_FILES):
            raise InputError(
                f"{folder} already holds a run. Go on with --resume {folder}, "
                "or choose another --out."
            )
        yield


class Saver:
    """The checkpoint holds the history, and the other files are written from it. So after any
    crash and resume, each step appears in them once."""

    def __init__(self, trainer: Trainer, folder: Path) -> None:
        self.trainer, self.folder = trainer, folder
        self.save()

    def save_if_due(self) -> bool:
        """A failure does not end training, which would lose the steps since the last save."""
        if due := time.monotonic() >= self._due_at:
            with sparing():
                self.save()
        return due

    def save(self) -> None:
        began, trainer = time.monotonic(), self.trainer
        self._due_at = began + trainer.config.checkpoint_every
        checkpoint.save(trainer, self.folder / checkpoint.FILE_NAME)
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
