"""Arms from a file: NumPy arrays, or a table with one row an outcome."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from madqn.core.errors import InputError, did_you_mean
from madqn.core.memory import require_memory
from madqn.core.outcomes import Outcomes
from madqn.core.problem import Problem
from madqn.io import parsing, tables
from madqn.problems import own_arms
from madqn.problems.files import COLUMNS, numbered, open_arrays
from madqn.problems.options import build
from madqn.problems.own_arms import Arm

_RULES = ("active", "budget")
_MARKS = ("type", "count", "cost", *_RULES)
_AXES = {"P0": 2, "P1": 2, "R0": 1, "R1": 1, "P": 3, "R": 2}
_AXES |= {"cost": 1, "levels": 1, "start": 1, "count": 0}
"""Of each array, for one type. An axis more, in front, counts types."""
_BYTES_PER_PAIR = 64
_RESTING = {"rest", "resting", "passive", "idle", "wait", "none", "nothing", "no", "off", "false"}


def holds_arms(path: str | Path) -> bool:
    """Whether the file describes arms, and not a plain MDP."""
    path = Path(path)
    if path.suffix.lower() != ".npz":
        return any(tables.has_columns(path, [mark]) for mark in _MARKS)
    with open_arrays(path) as file:
        return any("/" in name or name.lower() in (*_MARKS, "p0", "p1") for name in file)


def read_arms(path: str | Path, options: Mapping[str, Any]) -> Problem:
    """The options `active`, `budget` and `count` take the place of what the file says."""
    path = Path(path)

    def problem(
        active: int | None = None, budget: float | None = None, count: Any = None
    ) -> Problem:
        kinds, rules = (_from_arrays if path.suffix.lower() == ".npz" else _from_table)(path)
        given = {"active": active, "budget": budget}
        rules = {name: value for name, value in given.items() if value is not None} or rules
        with _naming(path):
            return _join(path.stem, kinds if count is None else _recount(kinds, count), rules)

    return build(str(path), problem, options)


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
            """actions may cost). Put it in the file, or in --env-kwargs '{"active": 1}'."""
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


def _from_arrays(path: Path) -> tuple[list[Arm], dict[str, Any]]:
    with open_arrays(path) as file:
        arrays = dict(file)
    known = {name.lower(): name for name in (*_AXES, *_RULES)}
    groups: dict[str, dict[str, np.ndarray]] = {}
    for key, array in arrays.items():
        group, _, name = key.rpartition("/")
        if name.lower() in known:
            groups.setdefault(group, {})[known[name.lower()]] = array
        elif hint := did_you_mean(name, known.values()):
            raise InputError(f"{path} has an array {key}.{hint}")
    shared = groups.pop("", {})
    with _naming(path):
        rules = {name: shared.pop(name).item() for name in _RULES if name in shared}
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


def _from_table(path: Path) -> tuple[list[Arm], dict[str, Any]]:
    table = tables.read_table(path, COLUMNS, (*_MARKS, "level", "start", "terminated"))
    if "type" not in table:
        table["type"] = "0"
    (kind,), names = numbered(table, "type")
    (state, next_state), states = numbered(table, "state", "next_state")
    (action,), actions = numbered(table, "action")
    probability, reward = (parsing.numbers(table, name) for name in ("probability", "reward"))
    parsing.refuse(table, "probability", (probability < 0) | (probability > 1), "not from 0 to 1.")
    if "terminated" in table:
        parsing.refuse(
            table, "terminated", parsing.flags(table, "terminated"), "but arms never end."
        )
    starts = parsing.flags(table, "start") if "start" in table else np.zeros(len(table), bool)
    count = _constant(table, "count", kind, "type")
    cost, level = (
        _constant(table, name, kind * len(actions) + action, "type and action")
        for name in ("cost", "level")
    )
    rules = {name: _constant(table, name, 0 * kind, "file") for name in _RULES}

    kinds = []
    for at, rows in pd.Series(kind).groupby(kind).indices.items():
        own_states, places = np.unique([state[rows], next_state[rows]], return_inverse=True)
        _, first, own_action = np.unique(action[rows], return_index=True, return_inverse=True)
        labels = [states[s] for s in own_states], [actions[a] for a in action[rows[first]]]
        start = np.zeros(len(own_states))
        start[places[0][starts[rows]] if starts[rows].any() else places[0].min()] = 1
        with _naming(f"{path}, type {names[at]}"):
            require_memory(_BYTES_PER_PAIR * len(own_states) * len(first), "It")
            outcomes = Outcomes.collect(
                (len(own_states), len(first)), places[0], own_action, places[1],
                probability[rows], reward[rows], start=start / start.sum(), labels=labels,
            )  # fmt: skip
            own_cost = _costs(labels[1]) if cost is None else cost[rows[first]]
            own_count = 1 if count is None else count[rows[0]].item()
            levels = None if level is None else level[rows[first]]
            kinds.append(Arm(outcomes, own_cost, own_count, names[at], levels, *labels))
    return kinds, {name: rule[0].item() for name, rule in rules.items() if rule is not None}


def _constant(table: pd.DataFrame, column: str, groups: np.ndarray, what: str) -> np.ndarray | None:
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
