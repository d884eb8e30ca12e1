"""Writing a plan so that its labels stay text in a spreadsheet."""

import io
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from madqn.core.errors import InputError
from madqn.io import parsing
from madqn.io.cells import defused
from madqn.io.writing import replacing

PLAN_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")
_SHEET_ROWS = 2**20


def check_destination(path: Path, suffixes: Iterable[str], inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work is done, a file that cannot or must not be written."""
    for given in inputs:
        if path.exists() and given.exists() and path.samefile(given):
            raise InputError(f"Writing {path} would overwrite the input {given}. Use another name.")
    if path.suffix.lower() not in suffixes:
        raise InputError(f"The name {path} needs to end in one of {', '.join(suffixes)}.")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"{path} cannot be written: it needs to be a file in an existing folder.")


def save_plan(plan: pd.DataFrame, path: Path) -> None:
    """The format goes by the suffix."""
    with replacing(path) as file:
        file.write_bytes(_encoded(plan, path.suffix.lower()))


def _encoded(plan: pd.DataFrame, suffix: str) -> bytes:
    buffer = io.BytesIO()
    if suffix == ".parquet":
        plan.to_parquet(buffer, index=False)
    elif suffix == ".xlsx":
        if len(plan) >= _SHEET_ROWS:
            raise InputError(f"A sheet cannot hold {len(plan):,} arms. Write CSV or Parquet.")
        as_text = {"options": {"strings_to_formulas": False, "strings_to_urls": False}}
        times = plan.select_dtypes("datetimetz").columns  # Excel has no time zones.
        plan = plan.astype(dict.fromkeys(times, str))
        plan.to_excel(buffer, index=False, engine="xlsxwriter", engine_kwargs=as_text)
    else:
        separator = "\t" if suffix == ".tsv" else ","
        plan.apply(_defused).to_csv(buffer, sep=separator, index=False, float_format=_digits)
    return buffer.getvalue()


def _digits(number: float) -> str:
    return f"{number:.0f}" if number.is_integer() else f"{number:.6g}"


def _defused(cells: pd.Series) -> pd.Series:
    return (
        cells if pd.api.types.is_numeric_dtype(cells) else cells.astype(parsing.TEXT).map(defused)
    )
