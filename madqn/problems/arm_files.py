"""Arms from a file: NumPy arrays, or a table with one row an outcome."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from madqn.core.arrays import as_numbers
from madqn.core.errors import InputError, did_you_mean
from madqn.core.memory import require_memory
from madqn.core.outcomes import Outcomes
from madqn.core.problem import Problem
from madqn.io import archives, parsing, tables
from madqn.io.columns import candidates
from madqn.problems import files, model_tables, own_arms
from madqn.problems.model_tables import ARM_MARKS, COLUMNS, constant, flagged, numbered
from madqn.problems.options import Columns, build
from madqn.problems.own_arms import Arm

_RULES = ("active", "budget")
_SETTINGS = (*_RULES, "gamma")
_AXES = {"P0": 2, "P1": 2, "R0": 1, "R1": 1, "P": 3, "R": 2}
_AXES |= {"cost": 1, "levels": 1, "start": 1, "count": 0}
"""Of each array, for one type. An axis more, in front, counts types."""
_BYTES_PER_PAIR = 64
_RESTING = {"rest", "resting", "passive", "idle", "wait", "none", "nothing", "no", "off", "false"}


def holds_arms(source: tables.Source, columns: Mapping[str, str] | None = None) -> bool:
    """Whether the file describes arms, and not a plain MDP."""
    if files.is_archive(source):
        names = archives.array_names(Path(source))
        return bool(candidates(names, (*ARM_MARKS, "P0", "P1"))) or any("/" in n for n in names)
    columns = columns or {}
    own = [columns.get(role, role) for role in (*COLUMNS, *columns)]
    found = candidates(tables.column_names(source, own), (*own, *ARM_MARKS))
    return any(mark in columns or (mark in found and mark not in own) for mark in ARM_MARKS)


def read_arms(source: tables.Source, options: Mapping[str, Any]) -> Problem:
    """The options `active`, `budget` and `count` take the place of what the file says."""

    def problem(
        active: int | None = None,
        budget: float | None = None,
        count: Any = None,
        columns: Columns | None = None,
    ) -> Problem:
        read = _from_arrays if files.is_archive(source) else _from_table
        kinds, rules = read(source, columns or {})
        gamma, given = rules.pop("gamma", None), {"active": active, "budget": budget}
        rules = {name: value for name, value in given.items() if value is not None} or rules
        with _naming(tables.name_of(source)):
            kinds = kinds if count is None else _recount(kinds, count)
            return files.with_gamma(_join(files.problem_name(source), kinds, rules), gamma)

    return build(tables.name_of(source), problem, options)


@contextmanager
def _naming(where: object) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None


def _join(name: str, kinds: list[Arm], rules: dict[str, Any]) -> Problem:
    if len(rules) != 1:
        raise InputError(
            "arms need exactly one of active (how many act at each step) and budget (what their "
            """actions may cost). Put it in the file, or in --env-kwargs '{"active": 1}'. """
            f"If this is one MDP, remove or rename its {' or '.join(ARM_MARKS[:3])}."
        )
    if "budget" in rules:
        return own_arms.coupled(kinds, rules["budget"], name=name)
    kinds = [_two_actions(kind) for kind in kinds]
    is_rested = all(own_arms.is_rested(kind.outcomes) for kind in kinds)
    return (own_arms.rested if is_rested else own_arms.restless)(kinds, rules["active"], name=name)


def _recount(kinds: list[Arm], count: Any) -> list[Arm]:
    """`count` is one number for every type, or a mapping from names to numbers."""
    names = [kind.name or str(at) for at, kind in enumerate(kinds)]
    counts = count if isinstance(count, Mapping) else dict.fromkeys(names, count)
    for name in counts.keys() - set(names):
        raise InputError(f"there is no type {name} to count.{did_you_mean(str(name), names)}")
    return [
        replace(kind, count=counts.get(name, kind.count))
        for name, kind in zip(names, kinds, strict=True)
    ]


def _two_actions(kind: Arm) -> Arm:
    """Make the cheaper action the resting one. An arm with a single action rests by staying put."""
    outcomes, labels = kind.outcomes, kind.action_labels
    state, action = np.divmod(own_arms.pairs_of(outcomes), outcomes.actions)
    columns = [state, action, outcomes.next_state, outcomes.probability, outcomes.reward]
    if outcomes.terminated.any() or outcomes.actions > 2:
        return kind
    if outcomes.actions == 1:
        every = np.arange(outcomes.states)
        columns[1], labels = action + 1, None
        staying = np.broadcast_arrays(every, 0, every, 1.0, 0.0)
        columns = [np.append(*pair) for pair in zip(columns, staying, strict=True)]
    elif kind.cost[1] < kind.cost[0]:
        columns[1], labels = 1 - action, labels and labels[::-1]
    else:
        return kind
    state, action, next_state, probability, reward = columns
    outcomes = Outcomes.collect(
        (outcomes.states, 2), state, action, next_state, probability, reward, start=outcomes.start
    )
    return replace(kind, outcomes=outcomes, cost=np.arange(2.0), action_labels=labels)


def _from_arrays(
    source: tables.Source, columns: Mapping[str, str]
) -> tuple[list[Arm], dict[str, Any]]:
    path = Path(source)
    groups: dict[str, dict[str, np.ndarray]] = {}
    for key, array in files.model_arrays(path, [*_AXES, *_RULES], columns).items():
        group, _, name = key.rpartition("/")
        if group and name in _SETTINGS:
            raise InputError(f"{path} has an array {key}, but all types share one {name}.")
        if name != "terminal":
            groups.setdefault(group, {})[name] = array
        elif as_numbers(array, key).any():
            raise InputError(f"{path} marks terminal states, but arms never end.")
    shared = groups.pop("", {})
    with _naming(path):
        rules = {name: shared.pop(name).item() for name in _SETTINGS if name in shared}
    kinds = []
    for name, own in groups.items() or _unstacked(path, shared):
        with _naming(f"{path}, type {name}"):
            kinds.append(_arm(name, shared | own))
    return kinds, rules


def _unstacked(path: Path, arrays: dict[str, np.ndarray]) -> list[tuple[str, dict[str, Any]]]:
    lead = "P1" if "P1" in arrays else "P"
    if lead not in arrays or arrays[lead].ndim <= _AXES[lead]:
        return [("0", {})]
    stacked = {name: array for name, array in arrays.items() if array.ndim > _AXES[name]}
    types = len(arrays[lead])
    for name in (name for name, array in stacked.items() if len(array) != types):
        raise InputError(f"{path}: {lead} has {types} types, and {name} has {len(stacked[name])}.")
    return [(str(at), {name: array[at] for name, array in stacked.items()}) for at in range(types)]


def _arm(name: str, arrays: dict[str, np.ndarray]) -> Arm:
    details: dict[str, Any] = {key: arrays[key] for key in ("cost", "start") if key in arrays}
    details |= {"name": name, "levels": arrays.get("levels")}
    details["count"] = arrays["count"].item() if "count" in arrays else 1
    if {"P0", "P1", "R0", "R1"} <= arrays.keys():
        return Arm.restless(arrays["P0"], arrays["P1"], arrays["R0"], arrays["R1"], **details)
    if not {"P", "R"} <= arrays.keys():
        raise InputError("it needs the arrays P and R, or P0, P1, R0 and R1.")
    make = Arm.rested if arrays["P"].ndim == 2 else Arm.from_arrays
    return make(arrays["P"], arrays["R"], **details)


def _from_table(
    source: tables.Source, columns: Mapping[str, str]
) -> tuple[list[Arm], dict[str, Any]]:
    table = model_tables.read_outcomes(source, columns, (*model_tables.OPTIONAL, "level"))
    if "type" not in table:
        table["type"] = "0"
    (kind,), names = numbered(table, "type")
    (state, next_state), states = numbered(table, "state", "next_state")
    (action,), actions = numbered(table, "action")
    probability, reward = model_tables.probabilities(table), parsing.numbers(table, "reward")
    parsing.refuse(table, "terminated", flagged(table, "terminated"), "but arms never end.")
    pair, every_type = state * len(actions) + action, np.ones(len(names), bool)
    model_tables.refuse_split(table, "type", names, kind, pair, every_type)
    model_tables.refuse_mistyped_states(
        table, states, state, kind * len(actions) + action, next_state
    )
    starts, count = flagged(table, "start"), constant(table, "count", kind, "type")
    cost, level = (
        constant(table, name, kind * len(actions) + action, "type and action")
        for name in ("cost", "level")
    )

    kinds = []
    for at, rows in pd.Series(kind).groupby(kind).indices.items():
        own_states, places = np.unique([state[rows], next_state[rows]], return_inverse=True)
        _, first, own_action = np.unique(action[rows], return_index=True, return_inverse=True)
        labels = [states[s] for s in own_states], [actions[a] for a in action[rows[first]]]
        start = np.zeros(len(own_states))
        start[places[0][starts[rows]] if starts[rows].any() else places[0].min()] = 1
        with _naming(f"{table.attrs['source']}, type {names[at]}"):
            require_memory(_BYTES_PER_PAIR * len(own_states) * len(first), "It")
            outcomes = Outcomes.collect(
                (len(own_states), len(first)), places[0], own_action, places[1],
                probability[rows], reward[rows], start=start / start.sum(), labels=labels,
            )  # fmt: skip
            own_cost = _costs(labels[1]) if cost is None else cost[rows[first]]
            own_count = 1 if count is None else count[rows[0]].item()
            levels = None if level is None else level[rows[first]]
            kinds.append(Arm(outcomes, own_cost, own_count, names[at], levels, *labels))
    return kinds, model_tables.settings(table, *_SETTINGS)


def _costs(actions: list[str]) -> np.ndarray:
    """Without a column of costs, a number costs as much as it is, and resting costs nothing."""
    resting = np.array([tables.plain_name(action) in _RESTING for action in actions])
    numbers = pd.to_numeric(actions, errors="coerce").astype(float)
    if not np.isnan(numbers).any():
        return numbers
    if len(actions) > 2 or resting.sum() != len(actions) - 1:
        raise InputError(
            f"what do the actions {', '.join(actions)[:200]} cost? Add a column cost, "
            "with 0 for the one that rests."
        )
    return 1.0 - resting
