"""Training, and opening what was trained."""

import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from madqn.core.errors import Diverged, InputError
from madqn.core.memory import explaining_shortage
from madqn.core.writing import replacing
from madqn.problems.stepped import raised_in_an_environment
from madqn.reports.terminal import Progress
from madqn.training import folder as folders
from madqn.training import launch
from madqn.training.assembly import tuned_torch
from madqn.training.checkpoint import Checkpoint
from madqn.training.run import Run
from madqn.training.trainer import Snapshot, Trainer

NEW_FOLDER: Any = object()
"""As `out`: a new folder under runs/."""

_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]

_log = logging.getLogger("madqn")


class Interrupted(KeyboardInterrupt):
    """Training was stopped by a signal, and has been saved."""

    def __init__(self, folder: Path, number: int) -> None:
        super().__init__(f"Stopped, and saved in {folder}.")
        self.folder, self.number = folder, number


def train(
    env: Any = None,
    *,
    config: Path | str | None = None,
    resume: Path | str | None = None,
    out: Path | str | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Run:
    """Train on `env`: a name, a file, an MDP, arms, or a Gymnasium environment or factory.

    The keywords are the flags of `madqn train`; `mb_update` may be any `MBUpdate`. Nothing is
    written unless `out` or `resume` is given. `progress` defaults to on in a terminal.
    """
    settings["env"] = env
    with ExitStack() as stack:
        stack.enter_context(tuned_torch())
        stack.enter_context(explaining_shortage())
        folder = None
        if resume is None:
            trainer = launch.start(settings, config)
        elif config is not None:
            raise InputError("Give only one of config and resume: a run keeps its own settings.")
        else:
            if out is None or out is NEW_FOLDER or Path(out).resolve() == Path(resume).resolve():
                folder, out = folders.own_folder(Path(resume)), None
                stack.enter_context(folders.claimed(folder, resuming=True))
            trainer = launch.resume(Checkpoint(resume), settings)
        trainer.prepare()
        if out is not None:
            name = f"{Path(trainer.config.env).name}-{trainer.config.algo}"
            folder = folders.new_folder(name) if out is NEW_FOLDER else Path(out)
            stack.enter_context(folders.claimed(folder, resuming=False))
        watchers: list[Callable[[Snapshot], None]] = []
        if sys.stderr.isatty() if progress is None else progress:
            watchers.append(stack.enter_context(closing(Progress(trainer))))
        run = Run(trainer, folder)
        try:
            if folder is None:
                for snapshot in trainer.snapshots():
                    for watch in watchers:
                        watch(snapshot)
            else:
                _train_in(folder, trainer, watchers)
        except BaseException as error:
            if folder is None and not isinstance(error, Diverged):
                error.run = run  # type: ignore[attr-defined]
                error.add_note("What was learned until then is in this exception's `run`.")
            raise
    return run


def load(path: Path | str, env: Any = None, **settings: Any) -> Run:
    """Open a run's folder, by default on the CPU.

    `env` is needed only to evaluate an environment that Gymnasium's registry does not have.
    A run with an encoder needs `encoder=` again.
    """
    saved = Checkpoint(path)
    with explaining_shortage():
        return Run(
            launch.reopen(saved, {"device": "cpu", "env": env} | settings), saved.path.parent
        )


def _train_in(
    folder: Path,
    trainer: Trainer,
    watchers: list[Callable[[Snapshot], None]],
) -> None:
    from madqn.reports import figures  # matplotlib is slow to import
    from madqn.reports.board import Board

    with _noting_signals(trainer.stop) as signals:
        saver = folders.Saver(trainer, folder)
        with closing(Board(trainer, folder)) as board:
            watchers = [board, *watchers]
            try:
                for snapshot in trainer.snapshots():
                    for watch in watchers:
                        watch(snapshot)
                    if saver.save_if_due():
                        board.show_pictures()
            except Diverged:
                raise  # The last checkpoint is worth more.
            except BaseException as error:
                if isinstance(error, Exception) or raised_in_an_environment(error):
                    saver.save()
                    _log.warning("Every step until then is saved in %s.", folder)
                raise
            saver.save()
            if signals:
                raise Interrupted(folder, signals[0])
            board.show_pictures()
    with folders.sparing(), replacing(folder / "report.png") as file:
        figures.report(trainer).savefig(file)


@contextmanager
def _noting_signals(stop: threading.Event) -> Iterator[list[int]]:
    """The first signal lets training reach a point where it can be saved."""
    noted: list[int] = []

    def note(number: int, frame: object) -> None:
        if noted and number == signal.SIGINT:
            raise KeyboardInterrupt
        noted.append(number)
        stop.set()

    with ExitStack() as stack:
        for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
                stack.callback(signal.signal, number, signal.signal(number, note))
        yield noted
