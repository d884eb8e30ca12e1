"""Reading tables as people save them: as text, in a workbook, as Parquet, or in a data frame.

Cells of a text file stay text until `madqn.io.parsing` is asked for a column. The
index of a table holds the line of each row, so that a message can point to it.
"""

import csv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from pandas.io.common import get_handle
from python_calamine import CalamineError

from madqn.core.errors import InputError
from madqn.core.memory import require_memory
from madqn.io import columns, delimited, parsing, workbooks
from madqn.io.columns import MissingColumn as MissingColumn
from madqn.io.formats import PARQUET, WORKBOOKS
from madqn.io.spelling import plain_name as plain_name
from madqn.io.text import DAMAGE, in_utf8, unreadable

Source: TypeAlias = pd.DataFrame | str | Path

_LINES_ABOVE_HEADER = 100
_MEMORY_PER_BYTE = 4


class _Header(Protocol):
    @property
    def names(self) -> list[str]: ...

    def read(self, positions: Sequence[int], source: str) -> pd.DataFrame: ...


def read_table(
    path: Source, required_columns: Sequence[str], optional_columns: Sequence[str] = ()
) -> pd.DataFrame:
    """The named columns, under the names asked for, without the empty rows.

    The header is the first line that has the most of `required_columns`, whatever their letter
    case and spacing. `attrs` has the table's `source`, and the columns that were `ignored`.
    """
    source = name_of(path)
    with _reading(path):
        header = _find_header(path, required_columns)
        names, separator = header.names, getattr(header, "separator", None)
        found = columns.match(names, required_columns, optional_columns, source)
        table = header.read(list(found.values()), source).set_axis(list(found), axis=1)
    del header  # It holds the whole file.
    table = _tidy(table, source)
    _settle_endings(table, {name: names[at] for name, at in found.items()})
    found = {name: at for name, at in found.items() if name in table}
    columns.announce(source, names, found)
    ignored = [name for at, name in enumerate(names) if name and at not in found.values()]
    table.attrs = {"source": source, "separator": separator, "ignored": ignored}
    return table


def from_frame(
    frame: pd.DataFrame, required_columns: Sequence[str], optional_columns: Sequence[str] = ()
) -> pd.DataFrame:
    """As `read_table`, for a table in memory. Named levels of its index count as columns."""
    return read_table(frame, required_columns, optional_columns)


def column_names(source: Source, expected: Sequence[str]) -> list[str]:
    """The header that `read_table` would find for the columns `expected`."""
    with _reading(source):
        return _find_header(source, expected).names


def name_of(source: Source) -> str:
    return "The data frame" if isinstance(source, pd.DataFrame) else str(source)


@contextmanager
def _reading(source: Source) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (*DAMAGE, ImportError, csv.Error, pa.ArrowException, CalamineError) as error:
        raise unreadable(name_of(source), error) from None


@dataclass(frozen=True)
class _Frame:
    frame: pd.DataFrame

    @property
    def names(self) -> list[str]:
        return list(map(str, self.frame.columns))

    def read(self, positions: Sequence[int], source: str) -> pd.DataFrame:
        return self.frame.iloc[:, positions].set_axis(pd.RangeIndex(len(self.frame), name="row"))


@dataclass(frozen=True)
class _Parquet:
    path: Path
    names: list[str]

    def read(self, positions: Sequence[int], source: str) -> pd.DataFrame:
        table = pyarrow.parquet.read_table(self.path, columns=[self.names[at] for at in positions])
        frame = table.to_pandas(ignore_metadata=True)
        return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


def _find_header(source: Source, expected: Sequence[str]) -> _Header:
    if isinstance(source, pd.DataFrame):
        levels = [name for name in source.index.names if name and name not in source.columns]
        return _Frame(source.reset_index(levels) if levels else source)
    path = Path(source)
    require_memory(path.stat().st_size * _MEMORY_PER_BYTE, f"Reading {path}")
    if path.suffix.lower() in PARQUET:
        return _Parquet(path, pyarrow.parquet.read_schema(path).names)

    def fit(header: _Header) -> int:
        return len(columns.candidates(header.names, expected))

    def likeliest(headers: Sequence[_Header]) -> _Header:
        if not headers:
            raise InputError(f"{path} is empty.")
        return max(headers, key=lambda header: (fit(header), sum(map(bool, header.names))))

    if path.suffix.lower() not in WORKBOOKS:
        return likeliest(delimited.headers(in_utf8(_unpacked(path)), _LINES_ABOVE_HEADER))
    headers = workbooks.headers(path, _LINES_ABOVE_HEADER)
    best = likeliest(headers)
    sheets = sorted({header.sheet for header in headers if fit(header) == fit(best) > 0})
    if len(sheets) > 1:
        raise InputError(
            f"{path} has such a table in each of the sheets {', '.join(sheets)}. "
            "Join them, or save one on its own."
        )
    return best


def _unpacked(path: Path) -> bytes:
    with get_handle(path, "rb", compression="infer", is_text=False) as file:
        data = file.handle.read()
    require_memory(len(data) * _MEMORY_PER_BYTE, f"Reading {path}")
    return data


def _tidy(frame: pd.DataFrame, source: str) -> pd.DataFrame:
    """Trim the text, and drop the rows that are empty or that repeat the header."""
    empty, repeated = np.ones((2, len(frame)), bool)
    for name in frame.columns:
        holds_arrays = len(frame) and pd.api.types.is_list_like(frame[name].iloc[0])
        if pd.api.types.is_string_dtype(frame[name].dtype) and not holds_arrays:
            frame[name] = parsing.trimmed(frame[name])
            if empty.any():
                empty &= (frame[name] == "").to_numpy(bool)
            if repeated.any():
                repeated &= (frame[name] == name).to_numpy(bool)
        else:
            empty &= frame[name].isna().to_numpy()
            repeated[:] = False
    if (dropped := empty | repeated).any():
        frame = frame[~dropped]
    if frame.empty:
        raise InputError(f"{source} has a header and no rows.")
    return frame


def _settle_endings(table: pd.DataFrame, given: dict[str, str]) -> None:
    """The other names for `terminated` do not always mean it."""
    if "terminated" not in table or not columns.renamed(given["terminated"], "terminated"):
        return
    ends = parsing.truth(table["terminated"])
    if ends.isna().mean() > 0.5:  # An airport's terminal, or the day on which a job was done.
        del table["terminated"]
    elif "truncated" in table and "done" in plain_name(given["terminated"]):
        # Gym's done is also true at a time limit.
        cut = parsing.truth(table["truncated"]).eq(True)
        table["terminated"] = parsing.trimmed(table["terminated"]).mask(cut, "")
