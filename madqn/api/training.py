"""Training, and opening what was trained."""

import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from madqn.agents.assembly import tuned_torch
from madqn.api.callbacks import Watcher, watchers_of
from madqn.api.run import Run
from madqn.core.errors import Diverged, InputError
from madqn.core.memory import explaining_shortage
from madqn.problems.stepped import raised_in_an_environment
from madqn.reports.terminal import Progress
from madqn.training import folder as folders
from madqn.training import launch
from madqn.training.checkpoint import Checkpoint
from madqn.training.journal import Journal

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
    resume: Run | Path | str | None = None,
    out: Path | str | None = None,
    progress: bool | None = None,
    callback: Callable[[Run], Any] | Sequence[Callable[[Run], Any]] | None = None,
    **settings: Any,
) -> Run:
    """Train on `env`: a name, a file, an MDP, arms, or a Gymnasium environment or factory.

    The keywords are the flags of `madqn train`, and may be your own objects. Nothing is written
    unless `out` is given, or `resume` is a folder. `progress` defaults to on in a terminal.
    `callback` is called with the run after each row of metrics, and stops it with a true result.
    """
    if resume is not None and config is not None:
        raise InputError("Give only one of config and resume: a run keeps its own settings.")
    settings["env"] = env
    with ExitStack() as stack:
        stack.enter_context(tuned_torch())
        stack.enter_context(explaining_shortage())
        folder = None
        if resume is None:
            trainer = launch.start(settings, config)
        elif not isinstance(resume, Path | str):
            if not hasattr(resume, "trainer"):
                raise InputError(f"resume must be a folder or a run, not {type(resume).__name__}.")
            trainer = launch.resume(resume.trainer, settings)
        else:
            if out is None or out is NEW_FOLDER or Path(out).resolve() == Path(resume).resolve():
                folder, out = folders.own_folder(Path(resume)), None
                stack.enter_context(folders.claimed(folder, None))
            trainer = launch.resume(Checkpoint.read(resume), settings)
        trainer.prepare()
        if out is not None:
            name = f"{Path(trainer.config.env).name}-{trainer.config.algo}"
            folder = folders.new_folder(name) if out is NEW_FOLDER else Path(out)
            stack.enter_context(folders.claimed(folder, trainer))
        run = Run(trainer, folder)
        watchers = watchers_of(run, callback)
        trainer.take_data()
        if sys.stderr.isatty() if progress is None else progress:
            watchers.insert(0, stack.enter_context(closing(Progress(trainer))))
        stack.callback(trainer.stop.clear)
        if folder is None:
            _train_in_memory(run, watchers)
        else:
            _train_in(folder, run, watchers)
    return run


def load(path: Path | str, env: Any = None, **settings: Any) -> Run:
    """Open a run's folder, by default on the CPU.

    `env` is needed only to evaluate an environment that Gymnasium's registry does not have.
    A run with your own encoder or network needs it again.
    """
    saved = Checkpoint.read(path)
    assert saved.path is not None
    with tuned_torch(), explaining_shortage():
        return Run(
            launch.reopen(saved, {"device": "cpu", "env": env} | settings), saved.path.parent
        )


def _train_in_memory(run: Run, watchers: list[Watcher]) -> None:
    try:
        for snapshot in run.trainer.snapshots():
            for watch in watchers:
                watch(snapshot)
    except BaseException as error:
        if not isinstance(error, Diverged):
            error.run = run  # type: ignore[attr-defined]
            error.add_note("What was learned until then is in this exception's `run`.")
        raise


def _train_in(folder: Path, run: Run, watchers: list[Watcher]) -> None:
    from madqn.reports.board import Board  # TensorBoard is slow to import

    trainer = run.trainer
    with _noting_signals(trainer.stop) as signals:
        saver = folders.Saver(trainer, folder)
        Journal(folder, trainer.problem).clear()  # The checkpoint now has any steps of an agent.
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
    with folders.sparing():
        run.plot(folder / "report.png")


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
