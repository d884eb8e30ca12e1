"""An MDP from a file: NumPy arrays, or a table with one row an outcome."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from madqn.core.arrays import as_numbers, outcomes_from_arrays
from madqn.core.errors import InputError, did_you_mean
from madqn.core.memory import require_memory
from madqn.core.outcomes import Outcomes
from madqn.core.problem import Problem
from madqn.io import archives, formats, parsing, tables
from madqn.problems import model_tables
from madqn.problems.model_tables import flagged, numbered

_BYTES_PER_PAIR = 64


def read_mdp(
    source: tables.Source, start: str | int | None = None, columns: Mapping[str, str] | None = None
) -> Problem:
    """`start` names the state in which episodes start, in place of what the file says."""
    if is_archive(source):
        return _from_arrays(Path(source), start, columns or {})
    return _from_table(source, start, columns or {})


def is_archive(source: tables.Source) -> bool:
    return not isinstance(source, pd.DataFrame) and Path(source).suffix.lower() == formats.ARRAYS


def problem_name(source: tables.Source) -> str:
    return "table" if isinstance(source, pd.DataFrame) else Path(source).stem


def model_arrays(path: Path, known: list[str], columns: Mapping[str, str]) -> dict[str, np.ndarray]:
    """The `known` arrays, and `gamma` and `terminal`."""
    if columns:
        raise InputError(f"columns is for tables, and {path} holds arrays.")
    arrays = archives.read_arrays(path, [*known, "gamma", "terminal", "horizon", "truncated"])
    for key in [key for key in arrays if key.endswith(("horizon", "truncated"))]:
        if as_numbers(arrays.pop(key), key).any():
            raise InputError(f"{path} has an array {key}, {model_tables.NO_TIME_LIMIT}")
    return arrays


def with_gamma(problem: Problem, gamma: Any) -> Problem:
    """The discount that the file gives, if it gives one."""
    if gamma is None:
        return problem
    gamma = as_numbers(gamma, "gamma")
    if gamma.size != 1 or not 0 <= gamma.item() <= 1:
        raise InputError(f"gamma must be one number from 0 to 1, not {gamma}.")
    return replace(problem, gamma=gamma.item())


def _from_arrays(path: Path, start: str | int | None, columns: Mapping[str, str]) -> Problem:
    arrays = model_arrays(path, ["P", "R", "start"], columns)
    for name in {"P", "R"} - arrays.keys():
        raise InputError(f"{path} has no array {name}. Save it with np.savez(path, P=P, R=R).")
    if start is not None:
        arrays["start"] = _only(start, [str(at) for at in range(len(np.atleast_1d(arrays["P"])))])
    try:
        outcomes = outcomes_from_arrays(
            arrays["P"], arrays["R"], arrays.get("start"), arrays.get("terminal")
        )
        return with_gamma(Problem.from_outcomes(path.stem, outcomes), arrays.get("gamma"))
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def _from_table(
    source: tables.Source, start: str | int | None, columns: Mapping[str, str]
) -> Problem:
    table = model_tables.read_outcomes(source, columns)
    where = table.attrs["source"]
    (state, next_state), states = numbered(table, "state", "next_state")
    (action,), actions = numbered(table, "action")
    shape = len(states), len(actions)
    require_memory(
        shape[0] * shape[1] * _BYTES_PER_PAIR,
        f"{where}, with {shape[0]:,} states and {shape[1]:,} actions,",
    )
    model_tables.refuse_mistyped_states(table, states, state, action, next_state)
    probability, reward = model_tables.probabilities(table), parsing.numbers(table, "reward")
    terminated, gamma = flagged(table, "terminated"), model_tables.settings(table, "gamma")
    starts = _start_column(table, state, states) if start is None else _only(start, states)
    try:
        outcomes = Outcomes.collect(
            shape, state, action, next_state, probability, reward, terminated, starts,
            labels=(states, actions),
        )  # fmt: skip
        problem = Problem.from_outcomes(
            problem_name(source), outcomes, state_labels=tuple(states), action_labels=tuple(actions)
        )
        return with_gamma(problem, gamma.get("gamma"))
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def _start_column(table: pd.DataFrame, state: np.ndarray, states: list[str]) -> np.ndarray:
    """An equal chance for each state marked in `start`; by default, the first state with rows."""
    marked = state[flagged(table, "start")]
    starts = np.zeros(len(states))
    starts[marked if len(marked) else state.min()] = 1
    return starts / starts.sum()


def _only(start: str | int, states: list[str]) -> np.ndarray:
    if str(start) not in states:
        raise InputError(
            f"There is no state {start} to start in.{did_you_mean(str(start), states)}"
        )
    return np.eye(1, len(states), states.index(str(start)))[0]
