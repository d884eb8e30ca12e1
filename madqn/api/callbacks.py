"""What watches a run's snapshots on the user's behalf."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from madqn.api.run import Run
from madqn.core.errors import InputError
from madqn.training import checkpoint
from madqn.training import folder as folders
from madqn.training.checkpoint import Checkpoint
from madqn.training.evaluation.measures import Measures
from madqn.training.trainer import Snapshot, Trainer

Watcher = Callable[[Snapshot], None]


def watchers_of(run: Run, callback: Any) -> list[Watcher]:
    """`callback` is a function of the run, a list of them, or None."""
    callbacks = (
        [] if callback is None else callback if isinstance(callback, list | tuple) else [callback]
    )
    if not all(map(callable, callbacks)):
        raise InputError("callback must be a function of the run, or a list of them.")

    def call(snapshot: Snapshot) -> None:
        if snapshot.rows and sum(bool(each(run)) for each in callbacks):
            run.trainer.stop.set()

    return [BestKeeper(run.trainer, run.folder), call] if run.config.keep_best else [call]


class BestKeeper:
    """A row may be evaluated after it is made, so each is held with its checkpoint until then."""

    def __init__(self, trainer: Trainer, folder: Path | None) -> None:
        self.trainer, self.folder, self._rows_seen = trainer, folder, len(trainer.history)
        self._candidates: list[tuple[list[Measures], Checkpoint]] = []
        kept = trainer.best
        self._merit = self._mean_merit(_last_rows(kept.history)) if kept else -np.inf

    def __call__(self, snapshot: Snapshot) -> None:
        trainer = self.trainer
        if len(trainer.history) > self._rows_seen:
            self._rows_seen, rows = len(trainer.history), _last_rows(trainer.history)
            if [row["step"] for row in rows] == snapshot.steps.tolist():
                self._candidates.append((rows, Checkpoint.of(trainer).detached()))
        while self._candidates and not trainer.evaluation.is_waiting:
            rows, candidate = self._candidates.pop(0)
            if (merit := self._mean_merit(rows)) > self._merit:
                self._merit, length = merit, len(candidate.tensors["history"])
                trainer.best = candidate.with_history(trainer.history[:length])
                self._write()

    def _write(self) -> None:
        if self.folder:
            with folders.sparing():
                (self.folder / folders.BEST).mkdir(exist_ok=True)
                self.trainer.best.write(self.folder / folders.BEST / checkpoint.FILE_NAME)

    def _mean_merit(self, rows: list[Measures]) -> float:
        merits = [self.trainer.goal.merit(row) for row in rows]
        return -np.inf if None in merits else float(np.mean(np.array(merits)))


def _last_rows(history: list[Measures]) -> list[Measures]:
    latest = {row["seed"]: row for row in history}
    return [latest[seed] for seed in sorted(latest)]
