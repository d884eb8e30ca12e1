"""Reading the arrays of an .npz file."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from madqn.core.errors import InputError, did_you_mean
from madqn.core.memory import require_memory
from madqn.io import columns
from madqn.io.text import DAMAGE


def array_names(path: Path) -> list[str]:
    with _opened(path) as file:
        return list(file)


def read_all(path: Path) -> dict[str, np.ndarray]:
    with _opened(path) as file:
        return dict(file)


def read_arrays(path: Path, known: Sequence[str]) -> dict[str, np.ndarray]:
    """The arrays with `known` names, which may follow a `group/`. A misspelt one is refused."""
    keys, ignored = dict[str, str](), []
    for key in array_names(path):
        group, slash, name = key.rpartition("/")
        meant = next(iter(columns.candidates([name], known)), None)
        if meant is None:
            slip = [wanted for wanted in known if columns.misspelling([name], wanted)]
            if hint := f" Did you mean {slip[0]}?" if slip else did_you_mean(name, known):
                raise InputError(f"{path} has an array {key}.{hint}")
            ignored.append(key)
        elif (first := keys.setdefault(group + slash + meant, key)) != key:
            raise InputError(f"{path} has the arrays {first} and {key}, which mean the same.")
    columns.announce_ignored(str(path), ignored)
    with _opened(path) as file:
        return {name: file[key] for name, key in keys.items()}


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            require_memory(2 * sum(member.file_size for member in archive.infolist()), "Reading it")
        with np.load(path, allow_pickle=False) as file:
            yield file
    except (*DAMAGE, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read as arrays of numbers: {reason}") from None
