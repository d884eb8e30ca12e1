"""Writing users' text where a spreadsheet may open it."""

import re
from typing import Any

_FORMULA = re.compile(r"(?![+-]?\d+(\.\d+)?\Z)[=+\-@\t\r]")


def defused(cell: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running text as a formula. Numbers need none."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
