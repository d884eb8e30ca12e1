"""What tables of an MDP and of arms have in common: one row an outcome."""

import logging
import re
import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from madqn.core.errors import InputError, did_you_mean
from madqn.io import parsing, tables
from madqn.io.spelling import slips

COLUMNS = ("state", "action", "next_state", "probability", "reward")
ARM_MARKS = ("type", "count", "cost", "active", "budget")
"""Any of these makes it a table of arms."""
OPTIONAL = ("terminated", "truncated", "start", "gamma", "horizon", *ARM_MARKS)
NO_TIME_LIMIT = (
    "but a model has no time limit: values are over an endless future. Remove it, and put the "
    "time in the states if it matters."
)

_SUMMARY = r"(?i)((grand |sub)?totals?|sum)?:?"
_MOST_SUSPECTS = 100


def read_outcomes(
    source: tables.Source, columns: Mapping[str, str], optional: Sequence[str] = OPTIONAL
) -> pd.DataFrame:
    """`columns` gives the table's own names, where they differ."""
    roles = (*COLUMNS, *optional)
    for role in columns.keys() - set(roles):
        raise InputError(
            f"columns: {role!r} is not one of {', '.join(roles)}.{did_you_mean(role, roles)} "
            "Put the table's own name on the right, as in state=from."
        )
    own = {columns.get(role, role): role for role in (*COLUMNS, *columns)}
    if len(own) < len({*COLUMNS, *columns}):
        raise InputError("columns: one column cannot play two parts.")
    others = [role for role in optional if role not in columns and role not in own]
    try:
        table = tables.read_table(source, list(own), others).rename(columns=own)
    except tables.MissingColumn as error:
        hint = "" if columns else " Other names can be mapped: --columns state=from,next_state=to."
        raise InputError(f"{error}{hint}") from None
    table = _without_summaries(table)
    if "horizon" in table:
        given = parsing.trimmed(table.horizon) != ""
        parsing.refuse(table, "horizon", given.to_numpy(bool), NO_TIME_LIMIT)
    if "truncated" in table:
        parsing.refuse(table, "truncated", parsing.flags(table, "truncated"), NO_TIME_LIMIT)
    return table


def probabilities(table: pd.DataFrame) -> np.ndarray:
    values = parsing.numbers(table, "probability")
    parsing.refuse(table, "probability", (values < 0) | (values > 1), "not from 0 to 1.")
    return values


def flagged(table: pd.DataFrame, column: str) -> np.ndarray:
    return parsing.flags(table, column) if column in table else np.zeros(len(table), bool)


def numbered(table: pd.DataFrame, *columns: str) -> tuple[np.ndarray, list[str]]:
    """Number the labels that `columns` share: whole numbers by size, text as it first appears."""
    codes, names = parsing.labels(pd.concat([table[name].astype(parsing.TEXT) for name in columns]))
    codes = codes.reshape(len(columns), -1)
    for column, found in zip(columns, codes, strict=True):
        parsing.refuse(table, column, found < 0, "but a label is needed.")
    spellings: dict[str, int] = {}
    first = np.array([spellings.setdefault(name.casefold(), at) for at, name in enumerate(names)])
    for column, found in zip(columns, codes, strict=True):
        respelt = first[found] != found
        other = names[first[found[respelt.argmax()]]]
        parsing.refuse(table, column, respelt, f"and elsewhere {other!r}. Use one letter case.")
    if all(re.fullmatch(r"-?\d{1,18}", name) for name in names):
        order = np.argsort([int(name) for name in names], kind="stable")
        return order.argsort()[codes], [names[at] for at in order]
    return codes, names


def constant(table: pd.DataFrame, column: str, groups: np.ndarray, what: str) -> np.ndarray | None:
    """A number that a group of rows shares, and that need stand in only one of them."""
    if column not in table:
        return None
    values = parsing.numbers(table, column, allow_missing=True)
    if np.isnan(values).all():
        return None
    shared = pd.Series(values).groupby(groups).transform("first").to_numpy()
    parsing.refuse(table, column, np.isnan(shared), f"and no other row of this {what} gives it.")
    differs = abs(values - shared) > 0
    earlier = shared[differs.argmax()]
    parsing.refuse(table, column, differs, f"but an earlier row of this {what} has {earlier:g}.")
    return shared


def settings(table: pd.DataFrame, *columns: str) -> dict[str, float]:
    """The numbers that hold for the whole file."""
    found = {name: constant(table, name, np.zeros(len(table)), "file") for name in columns}
    return {name: values[0].item() for name, values in found.items() if values is not None}


def refuse_mistyped_states(
    table: pd.DataFrame,
    names: Sequence[str],
    state: np.ndarray,
    action: np.ndarray,
    next_state: np.ndarray,
) -> None:
    """A slip makes a state that has no way out, or one with no way in that takes another's rows."""
    left, entered = (np.bincount(codes, minlength=len(names)) for codes in (state, next_state))
    unmarked = ~flagged(table, "terminated")
    dead_ends = (left == 0) & (np.bincount(next_state[unmarked], minlength=len(names)) > 0)
    for slip, meant in _slips(names, dead_ends, left > 0, entered):
        message = (
            f"which has no rows of its own. Did you mean {names[meant]}? If not, give it rows or, "
            "where episodes end there, true in a column terminated."
        )
        parsing.refuse(table, "next_state", (next_state == slip) & unmarked, message)
    refuse_split(table, "state", names, state, action, entered == 0)


def refuse_split(
    table: pd.DataFrame,
    column: str,
    names: Sequence[str],
    codes: np.ndarray,
    parts: np.ndarray,
    suspects: np.ndarray,
) -> None:
    """Two labels are one if they are spelt nearly alike, and each lacks the other's `parts`."""
    uses = np.bincount(codes, minlength=len(names))
    for slip, meant in _slips(names, suspects, uses > 0, uses):
        if not np.isin(parts[codes == slip], parts[codes == meant]).any():
            message = (
                f"with rows that {names[meant]} lacks. Did you mean {names[meant]}? "
                "If not, give it a name that is less like it."
            )
            parsing.refuse(table, column, codes == slip, message)


def _slips(
    names: Sequence[str], suspects: np.ndarray, known: np.ndarray, uses: np.ndarray
) -> list[tuple[int, int]]:
    """Each suspect that is nearly a known label, with that label. The rarest come first."""
    if not suspects.any():
        return []
    words = [unicodedata.normalize("NFKC", name).casefold() for name in names]

    def near(label: int) -> set[int]:
        return {at for at in slips(words[label], words) if known[at] and at != label}

    rarest = np.flatnonzero(suspects)[np.argsort(uses[suspects], kind="stable")][:_MOST_SUSPECTS]
    # Among labels that are all alike, as room_a and room_b, one more is no sign of a slip.
    return [(at, meant) for at in rarest for meant in [*near(at)][:1] if not near(meant) - {at}]


def _without_summaries(table: pd.DataFrame) -> pd.DataFrame:
    """A row of totals or of units names no action and no next state."""
    bare = table[(parsing.trimmed(table.action) == "").to_numpy(bool)]
    lines = bare.index[
        (parsing.trimmed(bare.next_state) == "")
        & parsing.trimmed(bare.state).str.fullmatch(_SUMMARY)
    ]
    if not 0 < len(lines) < len(table):
        return table
    logging.getLogger("madqn").warning(
        f"{table.attrs['source']}: ignoring {table.index.name} "
        f"{', '.join(map(str, lines[:9]))}, with no action and no next state."
    )
    return table.drop(lines)
