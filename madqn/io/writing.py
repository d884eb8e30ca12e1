"""Writing so that a crash, a full disk or a second process loses nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from madqn.core.errors import InputError

LOCK = ".lock"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` only once it is whole."""
    real = path.resolve()
    partial = real.with_name(f".partial-{real.name}")
    try:
        if real.exists() and not os.access(real, os.W_OK):
            raise PermissionError("it is read-only")
        partial.touch()
        mode = (real if real.exists() else partial).stat().st_mode  # Some writers set their own.
        yield partial
        partial.chmod(mode)
        with partial.open("rb+") as written:
            os.fsync(written)
        partial.replace(real)
    except OSError as error:
        reason = error.strerror or error
        raise InputError(f"{path} cannot be written, and is left as it was: {reason}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def held(folder: Path, what: str) -> Iterator[None]:
    """Make the folder of a run or a sweep, and hold it against other processes."""
    import filelock  # slow to import

    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; a {what} needs a folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another {what} is using {folder}. Choose another --out.") from None
    except OSError as error:
        raise InputError(
            f"{folder} cannot be written: {error.strerror}. Choose another --out."
        ) from None
    with lock:
        yield
