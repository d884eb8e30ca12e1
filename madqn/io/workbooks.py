"""Tables in the sheets of Excel and OpenDocument files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from python_calamine import CalamineWorkbook

from madqn.io.parsing import TEXT


@dataclass(frozen=True)
class Header:
    """One row of a sheet, taken as the names of the columns below it."""

    names: list[str]
    row: int
    sheet: str
    cells: list[list[Any]]

    def read(self, positions: Sequence[int], source: str) -> pd.DataFrame:
        """The columns at `positions` as text, indexed by row."""
        rows = [[_text(row[at]) for at in positions] for row in self.cells[self.row :]]
        index = pd.RangeIndex(self.row + 1, len(self.cells) + 1, name="row")
        return pd.DataFrame(rows, index, list(positions), TEXT)


def headers(path: Path, rows: int) -> list[Header]:
    """Each of the first `rows` of each sheet."""
    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    sheets = {
        name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
        for name in book.sheet_names
    }
    return [
        Header([_text(cell).strip() for cell in row], number, name, cells)
        for name, cells in sheets.items()
        for number, row in enumerate(cells[:rows], 1)
    ]


def _text(cell: Any) -> str:
    """A sheet keeps whole numbers as floats."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
