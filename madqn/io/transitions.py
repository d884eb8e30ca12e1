"""Stored transitions as users have them: arrays, a table, or a Minari dataset."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from madqn.core.errors import InputError
from madqn.io import archives, columns, formats, parsing, tables

_NAMES = ("observation", "action", "reward", "next_observation", "terminated", "truncated")
_NEEDED = _NAMES[:4]
_PART = re.compile(r"(.*?)[\W_]*(\d+)\]?")
"""One of the columns that hold a vector, as in observation_0 or obs[3]."""


class Records(NamedTuple):
    columns: list[Sequence[Any]]
    """In the order of a `Transition`'s fields."""
    source: str
    where: Callable[[int], str]
    """Names a row in a message."""
    spaces: tuple[Any, Any] | None = None


def read_records(source: Any) -> Records:
    if hasattr(source, "iterate_episodes"):
        return _of_minari(source)
    if isinstance(source, Mapping):
        return _of_arrays(source, "The data")
    if isinstance(source, pd.DataFrame):
        return _of_table(source)
    if not isinstance(source, str | Path):
        raise InputError(
            "data must be a mapping of arrays, a DataFrame, a file, a Minari dataset or a run, "
            f"not {type(source).__name__}."
        )
    if Path(source).suffix.lower() == formats.ARRAYS:
        return _of_arrays(archives.read_all(Path(source)), str(source))
    if re.search(r"-v\d+$", str(source)) and not Path(source).is_file():
        return _of_minari(_loaded(str(source)))
    return _of_table(Path(source))


def _of_arrays(arrays: Mapping[str, Any], source: str) -> Records:
    names = list(map(str, arrays))
    found = columns.match(names, _NEEDED, _NAMES[4:], source)
    columns.announce(source, names, found)
    given = {name: _rows(arrays[names[at]], name, source) for name, at in found.items()}
    return _records(given, source, lambda row: f"{source}, row {row}")


def _rows(values: Any, name: str, source: str) -> Sequence[Any]:
    """One element a row, where a Dict's are a mapping of arrays."""
    if isinstance(values, Mapping):
        parts = (_rows(part, name, source) for part in values.values())
        return [dict(zip(values, row, strict=True)) for row in zip(*parts, strict=False)]
    values = values.to_numpy() if hasattr(values, "to_numpy") else values
    if not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0:
        raise InputError(f"{source}: {name} needs one entry a row.")
    return values


def _of_table(source: Path | pd.DataFrame) -> Records:
    names = tables.column_names(source, _NEEDED)
    groups: dict[str, list[tuple[int, str]]] = {}
    for name in names:
        if part := _PART.fullmatch(name):
            groups.setdefault(part[1], []).append((int(part[2]), name))
    stems, whole = list(groups), columns.candidates(names, _NEEDED)
    vectors = {
        wanted: [name for _, name in sorted(groups[stems[at]])]
        for wanted, (at, *_) in columns.candidates(stems, _NEEDED).items()
        if wanted not in whole
    }
    needed = [name for wanted in _NEEDED for name in vectors.get(wanted, [wanted])]
    table = tables.read_table(source, needed, _NAMES[4:])
    given: dict[str, Any] = {
        name: parsing.flags(table, name) for name in _NAMES[4:] if name in table
    }
    for name in _NEEDED:
        if name in vectors:
            given[name] = np.stack([_numbers(table, part) for part in vectors[name]], 1)
        else:
            given[name] = _cells(table, name)
    name, lines = table.attrs["source"], table.index
    return _records(given, name, lambda row: f"{name}, {lines.name} {lines[row]}")


def _cells(table: pd.DataFrame, column: str) -> Any:
    """Numbers, labels, or arrays, which in text look like [0.1, 2] or [0.1 2]."""
    first = table[column].iloc[0]
    if not isinstance(first, str):
        return table[column].to_numpy()
    if first.startswith(("[", "(")):
        return [_array(cell) for cell in table[column]]
    if first[:1].isalpha() and first.lower() not in parsing.MISSING:
        return table[column].tolist()
    return _numbers(table, column)


def _numbers(table: pd.DataFrame, column: str) -> np.ndarray:
    """Integers where they are written as such."""
    values = parsing.numbers(table, column)
    return (
        values.astype(np.int64)
        if parsing.trimmed(table[column]).str.fullmatch(r"-?\d{1,15}").all()
        else values
    )


def _array(text: str) -> Any:
    try:
        words = re.sub(r"[][(),;]", " ", text).split()
        return np.array(words, int if re.fullmatch(r"[\d-]+", "".join(words)) else float)
    except ValueError:
        return text  # To be refused with its row.


def _of_minari(dataset: Any) -> Records:
    given: dict[str, list[Any]] = {name: [] for name in _NAMES}
    for episode in dataset.iterate_episodes():
        seen, taken = (_elements(part) for part in (episode.observations, episode.actions))
        parts = (
            seen[:-1],
            taken,
            episode.rewards,
            seen[1:],
            episode.terminations,
            episode.truncations,
        )
        for column, part in zip(given.values(), parts, strict=True):
            column.extend(part)
    records = _records(given, "The dataset", lambda row: f"The dataset, row {row}")
    return records._replace(spaces=(dataset.observation_space, dataset.action_space))


def _elements(batch: Any) -> Sequence[Any]:
    """Minari keeps a Tuple as a tuple of arrays, and a Dict as a mapping of them."""
    if isinstance(batch, tuple):
        return list(zip(*map(_elements, batch), strict=True))
    if isinstance(batch, Mapping):
        return [dict(zip(batch, row, strict=True)) for row in _elements(tuple(batch.values()))]
    return batch


def _loaded(name: str) -> Any:
    try:
        import minari

        return minari.load_dataset(name)
    except (ImportError, FileNotFoundError) as error:
        raise InputError(
            f"{name} is no file, and cannot be loaded as a Minari dataset: {error}"
        ) from None


def _records(
    given: Mapping[str, Sequence[Any]], source: str, where: Callable[[int], str]
) -> Records:
    lengths = {name: len(column) for name, column in given.items()}
    if len(set(lengths.values())) > 1 or not (rows := lengths["reward"]):
        counts = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise InputError(f"{source} needs as many rows, and some, in every column; but {counts}.")
    return Records([given.get(name, [False] * rows) for name in _NAMES], source, where)
