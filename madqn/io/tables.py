"""Reading tables as people save them: CSV with any usual separator, or Parquet.

Cells of a text file stay text until `madqn.io.parsing` is asked for a column. The
index of a table holds the line of each row, so that a message can point to it.
"""

import csv
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from madqn.core.errors import InputError, did_you_mean
from madqn.core.memory import require_memory
from madqn.io.parsing import TEXT, trimmed

_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 100
_MEMORY_PER_BYTE = 4


class MissingColumn(InputError):
    """So that a caller can add how to name columns its own way."""


class _Header(NamedTuple):
    names: list[str]
    line: int = 0
    separator: str | None = None
    """None for Parquet."""


def read_table(
    path: str | Path, required_columns: Sequence[str], optional_columns: Sequence[str] = ()
) -> pd.DataFrame:
    """The named columns, under the names asked for, without the empty rows.

    The header is the first line that has the most of `required_columns`, whatever their letter
    case and spacing.
    """
    path = Path(path)
    header = _find_header(path, required_columns)
    found = _match(header.names, required_columns, optional_columns, str(path))
    require_memory(path.stat().st_size * _MEMORY_PER_BYTE, f"Reading {path}")
    try:
        if header.separator is None:
            names = [header.names[at] for at in found.values()]
            frame = pyarrow.parquet.read_table(path, columns=names).to_pandas(ignore_metadata=True)
            frame.index = pd.RangeIndex(1, len(frame) + 1, name="row")
        else:
            frame = _read_text(path, header, list(found.values()))
    except (OSError, pa.ArrowException) as error:
        raise _unreadable(path, error) from None
    table = _tidy(frame.set_axis(list(found), axis=1), str(path))
    table.attrs["separator"] = header.separator
    return table


def from_frame(
    frame: pd.DataFrame, required_columns: Sequence[str], optional_columns: Sequence[str] = ()
) -> pd.DataFrame:
    """As `read_table`, for a table in memory. Named levels of its index count as columns."""
    if levels := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(levels)
    source = "The data frame"
    found = _match(list(map(str, frame.columns)), required_columns, optional_columns, source)
    frame = frame.iloc[:, list(found.values())].set_axis(list(found), axis=1)
    return _tidy(frame.set_axis(pd.RangeIndex(len(frame), name="row")), source)


def has_columns(path: str | Path, columns: Sequence[str]) -> bool:
    """Whether the table's header has all of `columns`. Reads only the top of the file."""
    return _count(_find_header(Path(path), columns).names, columns) == len(columns)


def plain_name(name: str) -> str:
    """What is left of a name without letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def _count(names: Iterable[str], wanted: Iterable[str]) -> int:
    present = set(map(plain_name, names))
    return sum(plain_name(name) in present for name in wanted)


def _find_header(path: Path, required: Sequence[str]) -> _Header:
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return _Header(pyarrow.parquet.read_schema(path).names)
        with path.open(encoding="utf-8-sig") as file:
            lines = list(islice(file, _LINES_ABOVE_HEADER))
        candidates = [
            _Header(_split(line, separator), number, separator)
            for number, line in enumerate(lines, 1)
            for separator in _SEPARATORS
            if line.strip()
        ]
    except (OSError, UnicodeError, csv.Error, pa.ArrowException) as error:
        raise _unreadable(path, error) from None
    if not candidates:
        raise InputError(f"{path} is empty.")
    return max(
        candidates,
        key=lambda header: (_count(header.names, required), sum(map(bool, header.names))),
    )


def _split(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _unreadable(path: Path, error: Exception) -> InputError:
    if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
        return InputError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8", or as Parquet.')
    return InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}")


def _match(
    names: list[str], required: Sequence[str], optional: Sequence[str], source: str
) -> dict[str, int]:
    """The position of each wanted column that is there."""
    found = {}
    for wanted in (*required, *optional):
        positions = [at for at, name in enumerate(names) if name == wanted] or [
            at for at, name in enumerate(names) if plain_name(name) == plain_name(wanted)
        ]
        if len(positions) > 1:
            raise InputError(f"{source} has {len(positions)} columns named {wanted}. Rename one.")
        if positions:
            found[wanted] = positions[0]
    if absent := [name for name in required if name not in found]:
        spare = [name for at, name in enumerate(names) if at not in found.values()]
        raise MissingColumn(
            f"{source} has no column {', '.join(absent)}.{did_you_mean(absent[0], spare)} "
            f"Its columns: {', '.join(names)[:300]}."
        )
    return found


def _read_text(path: Path, header: _Header, positions: list[int]) -> pd.DataFrame:
    uneven: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        uneven[row.number] = row.text
        return "skip"

    names = [str(at) for at in range(len(header.names))]
    wanted = [names[at] for at in positions]
    frame = pyarrow.csv.read_csv(
        path,
        # Arrow numbers the rows only when it reads with one thread.
        pyarrow.csv.ReadOptions(use_threads=False, skip_rows=header.line - 1, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=header.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(wanted, pa.large_string()), include_columns=wanted
        ),
    ).to_pandas(types_mapper={pa.large_string(): TEXT}.get)
    lines = pd.RangeIndex(header.line, header.line + len(frame) + len(uneven), name="line")
    frame.index = lines.drop(list(uneven)) if uneven else lines
    if uneven:
        rows = [_even_out(text, header, f"{path}, line {line}") for line, text in uneven.items()]
        extra = pd.DataFrame(rows, pd.Index(list(uneven), name="line"), names, TEXT)
        frame = pd.concat([frame, extra[wanted]]).sort_index()
    return frame.iloc[1:]


def _even_out(text: str, header: _Header, where: str) -> list[str]:
    """A row may leave out empty cells at its end, or have spare ones there, or be a comment."""
    assert header.separator is not None
    cells = [] if text.startswith("#") else _split(text, header.separator)
    width = len(header.names)
    if any(cells[width:]):
        raise InputError(
            f"{where}: {text[:80]!r} has {len(cells)} cells, and the header has {width}. "
            f"Put quotes around a value that contains {header.separator!r}."
        )
    return (cells + [""] * width)[:width]


def _tidy(frame: pd.DataFrame, source: str) -> pd.DataFrame:
    """Trim the text, and drop the rows that are empty or that repeat the header."""
    empty, repeated = np.ones((2, len(frame)), bool)
    for name in frame.columns:
        if pd.api.types.is_string_dtype(frame[name].dtype):
            frame[name] = trimmed(frame[name])
            empty &= (frame[name] == "").to_numpy(bool)
            repeated &= (frame[name] == name).to_numpy(bool)
        else:
            empty &= frame[name].isna().to_numpy()
            repeated[:] = False
    if (dropped := empty | repeated).any():
        frame = frame[~dropped]
    if frame.empty:
        raise InputError(f"{source} has a header and no rows.")
    frame.attrs = {"source": source}
    return frame
