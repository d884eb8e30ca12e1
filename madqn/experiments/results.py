"""What a sweep has finished, in memory and, given a folder, on disk: one small file a job."""

import itertools
import json
import logging
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from madqn.core.errors import InputError
from madqn.experiments.pool import Reply
from madqn.io.writing import LOCK, held

_MARKER, _CODE = "sweep.id", "code.id"

_log = logging.getLogger("madqn")


class Results:
    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self.replies: dict[str, Reply] = {}
        for file in folder.glob("trials/*.json") if folder else ():
            with suppress(ValueError):  # A file that was cut off stands for a job to do again.
                self.replies[file.stem] = json.loads(file.read_bytes())

    def succeeded(self, name: str) -> bool:
        return name in self.replies and "error" not in self.replies[name]

    def record(self, name: str, reply: Reply) -> None:
        files = reply.pop("files", None)
        self.replies[name] = reply
        if self.folder:
            if files:
                _write_run(self.folder / "best", files)
            (self.folder / "trials" / f"{name}.json").write_text(json.dumps(reply))


@contextmanager
def kept_in(folder: Path | None, fingerprint: str, code: str) -> Iterator[Results]:
    """Hold the folder against other processes. It must be empty, or have this very sweep in it.

    Results that other `code` gave are moved aside.
    """
    if folder is None:
        yield Results()
        return
    marker = folder / _MARKER
    if not marker.exists() and any(path.name != LOCK for path in folder.glob("*")):
        raise InputError(f"{folder} has other files in it. Choose another --out.")
    with held(folder, "sweep"):
        if not (folder / "trials").is_dir():
            marker.write_text(fingerprint)
            (folder / "trials").mkdir()
        if marker.read_text() != fingerprint:
            raise InputError(
                f"{folder} holds the results of another sweep: the settings, the problem or "
                "madqn's defaults have changed since. Choose another --out."
            )
        known = folder / _CODE
        if code != (known.read_text() if known.exists() else ""):
            if any((folder / "trials").iterdir()):
                _move_aside(folder)
            known.write_text(code)
        yield Results(folder)


def _move_aside(folder: Path) -> None:
    earlier = _free_name(folder / "earlier")
    earlier.mkdir()
    for path in [*folder.glob("*best*"), *folder.glob("trials*")]:
        path.rename(earlier / path.name)
    (folder / "trials").mkdir()
    _log.warning("Your code has changed, so every trial runs again. See %s for the old.", earlier)


def _free_name(stem: Path) -> Path:
    names = (stem.with_name(f"{stem.name}-{number}") for number in itertools.count(1))
    return next(name for name in names if not name.exists())


def _write_run(folder: Path, files: Mapping[str, bytes]) -> None:
    """An earlier winner, since beaten by a trial that had failed, is moved aside."""
    partial = folder.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    for name, contents in files.items():
        (partial / Path(name).name).write_bytes(contents)
    if folder.exists():
        folder.rename(_free_name(folder.with_name("former-best")))
    partial.rename(folder)
