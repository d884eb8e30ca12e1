"""Numbers, flags and labels from the columns of a table, as people write them."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from madqn.core.errors import InputError

TEXT = pd.StringDtype("pyarrow")
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
"""How people write "no number". As a label, only the empty cell is missing."""

_FLAGS = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "t", "yes", "y"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "f", "no", "n", ""), False),
}
_CURRENCY = "[$€£¥₹]"
_GROUPED = r"[+-]?[1-9]\d{{0,2}}(?:[{0} ']\d{{3}})+"
_NUMBER = {
    mark: rf"(?:{_GROUPED.format(other)}|[+-]?\d+)(?:[{mark}]\d*)?(?:e[+-]?\d+)?|[+-]?[{mark}]\d+"
    for mark, other in (".,", ",.")
}
"""For each decimal mark, a number written with it, perhaps with its thousands in groups."""


def refuse(table: pd.DataFrame, column: str, wrong: np.ndarray, message: str) -> None:
    """Stop at the first row where `wrong` holds, naming its line and its value in `column`."""
    if wrong.any():
        at = int(wrong.argmax())
        value = "" if pd.isna(value := table[column].iloc[at]) else str(value)
        raise InputError(
            f"{table.attrs['source']}, {table.index.name} {table.index[at]}: "
            f"{column} is {repr(value[:60]) if value else 'empty'}, {message}"
        )


def numbers(table: pd.DataFrame, column: str, allow_missing: bool = False) -> np.ndarray:
    """A column of finite numbers, as a spreadsheet may show them. Missing ones become NaN."""
    cells = table[column]
    if pd.api.types.is_numeric_dtype(cells):
        values = cells.to_numpy(np.float64, na_value=np.nan)
    else:
        values = _parse_numbers(table, column)
    wrong = np.isinf(values) if allow_missing else ~np.isfinite(values)
    refuse(table, column, wrong, "but a finite number is needed.")
    return values


def flags(table: pd.DataFrame, column: str) -> np.ndarray:
    """A column of true and false, yes and no, or 1 and 0. An empty cell is false."""
    values = truth(table[column])
    refuse(table, column, values.isna().to_numpy(), "but true or false is needed.")
    return values.to_numpy(bool)


def truth(cells: pd.Series) -> pd.Series:
    """As `flags`, with NaN for a cell that is neither."""
    return trimmed(cells).str.lower().map(_FLAGS)


def labels(cells: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Number the distinct cells in order of appearance; an empty one gets -1. Also their text.

    "007" and "NA" stay as they are. 3.0 is the label "3", as exports write whole numbers so.
    """
    codes, distinct = pd.factorize(cells)
    release_memory()
    text = trimmed(pd.Series(distinct)).str.normalize("NFC").astype(TEXT)
    text = text.str.replace(r"^(-?\d+)[.,]0$", r"\1", regex=True)
    merged, names = pd.factorize(text.mask(text == ""))
    return np.append(merged, -1)[codes], names.tolist()


def release_memory() -> None:
    """Arrow keeps what it has freed, and NumPy cannot use that."""
    pa.default_memory_pool().release_unused()


def trimmed(cells: pd.Series) -> pd.Series:
    text = cells.astype(TEXT)
    text = text.fillna("") if text.hasnans else text
    parts = pa.chunked_array(pa.array(text)).cast(pa.large_string()).chunks
    return text.str.strip() if any(map(_may_be_padded, parts)) else text


def _may_be_padded(cells: pa.LargeStringArray) -> bool:
    """Whether a cell begins or ends with anything but visible ASCII. Looking beats copying."""
    _, offsets, data = cells.buffers()
    if not data:
        return False
    edges = np.frombuffer(offsets, np.int64, len(cells) + 1, 8 * cells.offset)
    signed = np.frombuffer(data, np.int8)  # What is not ASCII is negative.
    return any(signed.take(at, mode="clip").min() <= ord(" ") for at in (edges, edges - 1))


def _parse_numbers(table: pd.DataFrame, column: str) -> np.ndarray:
    text = trimmed(table[column])
    if (values := _plain_numbers(table, text)) is not None:
        return values
    text = text.str.normalize("NFKC").astype(TEXT).str.lower().str.replace("\N{MINUS SIGN}", "-")
    text = text.mask(text.isin(MISSING))
    percent = text.str.endswith("%").to_numpy(bool, na_value=False)
    text = _unformatted(text)
    if (values := _plain_numbers(table, text)) is None:
        values = _marked_numbers(table, column, text)
    return np.where(percent, values / 100, values)


def _unformatted(text: pd.Series) -> pd.Series:
    """Without a percent sign or the column's currency. Accountants write -5 as (5) or 5-."""
    for first in text[text.str.contains(_CURRENCY, na=False)].head(1):
        text = text.str.replace(f" ?[{re.findall(_CURRENCY, first)[0]}] ?", "", regex=True)
    text = text.str.replace(r" ?%$", "", regex=True)
    for negative in (r"^\((.+)\)$", r"^(.+)-$"):
        text = text.str.replace(negative, r"-\1", regex=True)
    return text


def _plain_numbers(table: pd.DataFrame, text: pd.Series) -> np.ndarray | None:
    # Semicolons go with decimal commas, where even a plain 1.200 may be twelve hundred.
    if table.attrs.get("separator") != ";" or not _written_with(",", text).all():
        with suppress(pa.ArrowInvalid):
            return _cast(text)
    return None


def _marked_numbers(table: pd.DataFrame, column: str, text: pd.Series) -> np.ndarray:
    """With a decimal comma, or groups of thousands."""
    point, comma = (_written_with(mark, text) for mark in ".,")
    refuse(table, column, ~(point | comma), "which is not a number.")
    if point.all() and comma.all() and text.str.contains("[.,]").any():
        mark = _decimal_mark_elsewhere(table, column)
    else:
        mark = "." if point.sum() >= comma.sum() else ","
        wrong = ~(point if mark == "." else comma)
        refuse(table, column, wrong, f"but other rows have {mark!r} as the decimal mark.")
    grouping = "[, ']" if mark == "." else "[. ']"
    return _cast(text.str.replace(grouping, "", regex=True).str.replace(",", "."))


def _cast(text: pd.Series) -> np.ndarray:
    return np.asarray(pa.array(text).cast(pa.float64()))


def _written_with(mark: str, text: pd.Series) -> np.ndarray:
    return text.str.fullmatch(f"(?:{_NUMBER[mark]})").to_numpy(bool, na_value=True)


def _decimal_mark_elsewhere(table: pd.DataFrame, column: str) -> str:
    """Every mark in `column` could be either kind, as in 1,234. See what the other columns use."""
    marks = set()
    for name in table.columns:
        point, comma = (_written_with(mark, trimmed(table[name])) for mark in ".,")
        marks |= {mark for mark, only in ((".", point > comma), (",", comma > point)) if only.any()}
    if len(marks) != 1:
        marked = trimmed(table[column]).str.contains("[.,]").to_numpy(bool)
        advice = "Save the column without thousands separators, and with a decimal point."
        refuse(table, column, marked, f"which could be a decimal or thousands. {advice}")
    return marks.pop()
