"""Tables as text, with any usual separator. Every line becomes a row, or is refused."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from madqn.core.errors import InputError
from madqn.io.parsing import TEXT

_SEPARATORS = ",;\t|"
_REMARK = re.compile(r"#+(\s|$)|```")


@dataclass(frozen=True)
class Header:
    """One line of a text, taken as the names of the columns below it."""

    names: list[str]
    line: int
    separator: str
    data: bytes
    """The whole text, in UTF-8."""

    def read(self, positions: Sequence[int], source: str) -> pd.DataFrame:
        """The columns at `positions`, indexed by line."""
        try:
            frame = self._rows(positions, source)
        except (pa.ArrowInvalid, csv.Error, InputError):
            self._first_lines(positions, source)  # An open quote may be the cause.
            raise
        if frame.index[-1] != _count_lines(self.data):
            frame.index = pd.Index(self._first_lines(positions, source), name="line")
        return frame.iloc[1:]

    def _rows(self, positions: Sequence[int], source: str) -> pd.DataFrame:
        """From the header on, numbered as if each took one line."""
        uneven: dict[int, str] = {}

        def set_aside(row: pyarrow.csv.InvalidRow) -> str:
            uneven[row.number] = row.text
            return "skip"

        names = [str(at) for at in range(len(self.names))]
        wanted = [names[at] for at in positions]
        frame = pyarrow.csv.read_csv(
            pa.BufferReader(self.data),
            # Arrow numbers the rows only when it reads with one thread.
            pyarrow.csv.ReadOptions(use_threads=False, skip_rows=self.line - 1, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=self.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(wanted, pa.large_string()),
                include_columns=wanted,
            ),
        ).to_pandas(types_mapper={pa.large_string(): TEXT}.get)
        lines = pd.RangeIndex(self.line, self.line + len(frame) + len(uneven), name="line")
        frame.index = lines.drop(list(uneven)) if uneven else lines
        if uneven:
            rows = [
                self._even_out(text, positions, f"{source}, line {line}")
                for line, text in uneven.items()
            ]
            extra = pd.DataFrame(rows, pd.Index(list(uneven), name="line"), names, TEXT)
            frame = pd.concat([frame, extra[wanted]]).sort_index()
        return frame

    def _even_out(self, text: str, positions: Sequence[int], where: str) -> list[str]:
        """A row may leave out empty cells at its end, or have spare ones there, or be a remark."""
        cells, width = _split(text, self.separator), len(self.names)
        if _REMARK.match(text) and not max(*positions, 1) < len(cells) <= width:
            cells = []
        if any(cells[width:]):
            raise InputError(
                f"{where}: {text[:80]!r} has {len(cells)} cells, and the header has {width}. "
                f"Put quotes around a value that contains {self.separator!r}."
            )
        return (cells + [""] * width)[:width]

    def _first_lines(self, positions: Sequence[int], source: str) -> list[int]:
        """The line on which each row begins, where quoted cells run over several."""
        starts, row = [self.line], list[str]()

        def noted() -> Iterator[str]:
            for line in islice(_lines(self.data), self.line - 1, None):
                row.append(line)
                yield line

        try:
            for _ in csv.reader(noted(), delimiter=self.separator):
                if len(row) > 1:
                    self._check_long_row(row, positions)
                starts.append(starts[-1] + len(row))
                row.clear()
        except csv.Error:
            raise InputError(
                f'{source}, line {starts[-1]}: a quote (") opens a cell and is not closed, so the '
                "cell takes in the rows below. Close it on that line, or remove it."
            ) from None
        return starts[:-1]

    def _check_long_row(self, lines: list[str], positions: Sequence[int]) -> None:
        """A note may have several lines. But a stray quote may also be closed by another."""
        next(csv.reader(lines, delimiter=self.separator, strict=True))

        def digits(line: str) -> list[bool] | None:
            cells = line.split(self.separator)
            whole = len(cells) > max(*positions, 1)
            return [any(map(str.isdigit, cells[at])) for at in positions] if whole else None

        first, *others = map(digits, lines)
        if first and first in others:
            raise csv.Error


def headers(data: bytes, lines: int) -> list[Header]:
    """Each of the first `lines`, split by each separator."""
    return [
        Header(_split(line, separator), number, separator, data)
        for number, line in enumerate(islice(_lines(data), lines), 1)
        for separator in _SEPARATORS
        if line.strip()
    ]


def _lines(data: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")


def _count_lines(data: bytes) -> int:
    lone_returns = data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0
    return data.count(b"\n") + lone_returns + (not data.endswith((b"\n", b"\r")))


def _split(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]
