"""An MDP from a file: NumPy arrays, or a table with one row an outcome."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from madqn.core.arrays import outcomes_from_arrays
from madqn.core.errors import InputError, did_you_mean
from madqn.core.memory import require_memory
from madqn.core.outcomes import Outcomes
from madqn.core.problem import Problem
from madqn.io import parsing, tables

COLUMNS = ("state", "action", "next_state", "probability", "reward")
_ARRAYS = ("P", "R", "start", "terminal")
_BYTES_PER_PAIR = 64


def read_mdp(path: str | Path, start: str | int | None = None) -> Problem:
    """`start` names the state in which episodes start, in place of what the file says."""
    path = Path(path)
    return (_from_arrays if path.suffix.lower() == ".npz" else _from_table)(path, start)


def _from_arrays(path: Path, start: str | int | None) -> Problem:
    arrays = _load(path)
    for name in {"P", "R"} - arrays.keys():
        raise InputError(f"{path} has no array {name}. Save it with np.savez(path, P=P, R=R).")
    if start is not None:
        arrays["start"] = _only(start, [str(at) for at in range(len(np.atleast_1d(arrays["P"])))])
    try:
        return Problem.from_outcomes(path.stem, outcomes_from_arrays(**arrays))
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def _load(path: Path) -> dict[str, np.ndarray]:
    """The known arrays, whatever the letter case of their names."""
    known = {name.lower(): name for name in _ARRAYS}
    with open_arrays(path) as file:
        for name in file:
            if name.lower() not in known and (hint := did_you_mean(name, _ARRAYS)):
                raise InputError(f"it has an array {name}.{hint}")
        return {known[name.lower()]: file[name] for name in file if name.lower() in known}


@contextmanager
def open_arrays(path: Path) -> Iterator[Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            require_memory(2 * sum(member.file_size for member in archive.infolist()), "Reading it")
        with np.load(path, allow_pickle=False) as file:
            yield file
    except (OSError, RuntimeError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read as arrays of numbers: {reason}") from None


def _from_table(path: Path, start: str | int | None) -> Problem:
    table = tables.read_table(path, COLUMNS, ("terminated", "start"))
    (state, next_state), states = numbered(table, "state", "next_state")
    (action,), actions = numbered(table, "action")
    shape = len(states), len(actions)
    require_memory(
        shape[0] * shape[1] * _BYTES_PER_PAIR,
        f"{path}, with {shape[0]:,} states and {shape[1]:,} actions,",
    )
    probability, reward = (parsing.numbers(table, name) for name in ("probability", "reward"))
    parsing.refuse(table, "probability", (probability < 0) | (probability > 1), "not from 0 to 1.")
    terminated = parsing.flags(table, "terminated") if "terminated" in table else False
    starts = _start_column(table, state, states) if start is None else _only(start, states)
    try:
        outcomes = Outcomes.collect(
            shape, state, action, next_state, probability, reward, terminated, starts,
            labels=(states, actions),
        )  # fmt: skip
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return Problem.from_outcomes(
        path.stem, outcomes, state_labels=tuple(states), action_labels=tuple(actions)
    )


def numbered(table: pd.DataFrame, *columns: str) -> tuple[np.ndarray, list[str]]:
    """Number the labels that `columns` share: whole numbers by size, text as it first appears."""
    codes, names = parsing.labels(pd.concat([table[name].astype(parsing.TEXT) for name in columns]))
    codes = codes.reshape(len(columns), -1)
    spellings: dict[str, int] = {}
    first = np.array([spellings.setdefault(name.casefold(), at) for at, name in enumerate(names)])
    for column, found in zip(columns, codes, strict=True):
        parsing.refuse(table, column, found < 0, "but a label is needed.")
        respelt = first[found] != found
        other = names[first[found[respelt.argmax()]]]
        parsing.refuse(table, column, respelt, f"and elsewhere {other!r}. Use one letter case.")
    if all(re.fullmatch(r"-?\d{1,18}", name) for name in names):
        order = np.argsort([int(name) for name in names], kind="stable")
        return order.argsort()[codes], [names[at] for at in order]
    return codes, names


def _start_column(table: pd.DataFrame, state: np.ndarray, states: list[str]) -> np.ndarray:
    """An equal chance for each state marked in `start`; by default, the first state with rows."""
    marked = state[parsing.flags(table, "start")] if "start" in table else state[:0]
    starts = np.zeros(len(states))
    starts[marked if len(marked) else state.min()] = 1
    return starts / starts.sum()


def _only(start: str | int, states: list[str]) -> np.ndarray:
    if str(start) not in states:
        raise InputError(
            f"There is no state {start} to start in.{did_you_mean(str(start), states)}"
        )
    return np.eye(1, len(states), states.index(str(start)))[0]
