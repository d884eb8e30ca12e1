"""What a sweep has finished, in memory and, given a folder, on disk: one small file a job."""

import itertools
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from madqn.core.errors import InputError
from madqn.core.writing import LOCK, held
from madqn.experiments.crew import Reply

_MARKER = "sweep.id"


class Journal:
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
def kept_in(folder: Path | None, fingerprint: str) -> Iterator[Journal]:
    """Hold the folder against other processes. It must be empty, or have this very sweep in it."""
    if folder is None:
        yield Journal()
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
        yield Journal(folder)


def _write_run(folder: Path, files: Mapping[str, bytes]) -> None:
    """An earlier winner, since beaten by a trial that had failed, is moved aside."""
    partial = folder.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    for name, contents in files.items():
        (partial / Path(name).name).write_bytes(contents)
    if folder.exists():
        names = (folder.with_name(f"former-best-{number}") for number in itertools.count(1))
        folder.rename(next(name for name in names if not name.exists()))
    partial.rename(folder)
