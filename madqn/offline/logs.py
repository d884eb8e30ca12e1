"""Reading a log: who was in which state, what was done, and what followed."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from madqn.core.errors import InputError, did_you_mean
from madqn.io import parsing, tables
from madqn.offline import samples
from madqn.offline.labels import Labels
from madqn.offline.options import LogOptions
from madqn.offline.times import in_periods, periods_ago, read_times

ROLES = ("arm", "time", "state", "action", "reward", "next_state", "terminated", "truncated")
Source: TypeAlias = pd.DataFrame | str | Path


class Skipped(NamedTuple):
    reason: str
    rows: int
    examples: str


@dataclass(frozen=True, eq=False)
class Log:
    """The usable rows, by arm and then by time. Where a label is not known, its number is -1."""

    arms: Labels
    states: Labels
    actions: Labels
    arm: np.ndarray
    periods_ago: np.ndarray
    """0 in the log's last period."""
    state: np.ndarray
    action: np.ndarray
    next_state: np.ndarray
    """Unknown before a missed period and at the end of an arm's rows."""
    terminated: np.ndarray
    reward: np.ndarray | None
    """NaN where the cell is empty; None without the column."""
    last_seen: pd.Series
    """[arms]: the time of the last row, as the log has it."""
    features: pd.DataFrame
    """[arms]: the last value given in each feature column."""
    period: str
    source: str
    lines: pd.Index
    """Where each row stands in the source."""
    rows_read: int
    skipped: list[Skipped]

    @cached_property
    def last_rows(self) -> np.ndarray:
        return _last_rows(self.arm)

    @cached_property
    def first_rows(self) -> np.ndarray:
        return np.append(0, self.last_rows[:-1] + 1)

    @cached_property
    def current_states(self) -> np.ndarray:
        following = self.next_state[self.last_rows]
        return np.where((following >= 0) & ~self.ended, following, self.state[self.last_rows])

    @cached_property
    def ended(self) -> np.ndarray:
        """[arms]"""
        return self.terminated[self.last_rows]

    @cached_property
    def state_count(self) -> int:
        """With the state that `with_end_state` adds."""
        return max(len(self.states), self.next_state.max() + 1)

    @cached_property
    def last_stops(self) -> np.ndarray:
        """[states]: whether an arm's record stops there while the log goes on."""
        stopped = self.ended | (self.periods_ago[self.last_rows] > 0)
        return np.bincount(self.current_states[stopped], minlength=self.state_count) > 0

    @cached_property
    def period_numbers(self) -> np.ndarray:
        """Each row's period, counting only those that have rows."""
        return pd.factorize(self.periods_ago, sort=True)[0].astype(np.int32)

    @cached_property
    def age(self) -> np.ndarray:
        """How many periods each row lies before the one to be planned.

        That is the log's last period if nothing was done in it yet, and otherwise the next.
        Action 0 needs to be the passive one.
        """
        last = self.last_rows[self.periods_ago[self.last_rows] == 0]
        done = (self.action[last] > 0) | ((self.next_state[last] >= 0) & ~self.terminated[last])
        return self.periods_ago + done.any()

    @cached_property
    def pending_actions(self) -> np.ndarray:
        """[arms]: the action taken in the current state, whose outcome is not logged; or -1."""
        last = self.last_rows
        return np.where((self.age[last] > 0) & (self.next_state[last] < 0), self.action[last], -1)

    @cached_property
    def moved(self) -> np.ndarray:
        """The rows that show a whole transition."""
        return (self.action >= 0) & (self.next_state >= 0)

    def with_first_action(self, first: int) -> "Log":
        order = np.argsort(np.arange(len(self.actions)) != first, kind="stable")
        numbers = np.append(order.argsort(), -1).astype(np.int32)
        return replace(self, actions=self.actions.take(order), action=numbers[self.action])

    def with_end_state(self) -> "Log":
        """Rows that end an episode lead to one more state, which has no label and pays nothing."""
        if not self.terminated.any():
            return self
        action = np.where(self.terminated, self.action.clip(0), self.action)
        next_state = np.where(self.terminated, len(self.states), self.next_state)
        return replace(self, action=action, next_state=next_state)


def announce(log: Log) -> None:
    """Say what was read and what was skipped."""
    logger = logging.getLogger("madqn")
    logger.info(
        f"Read {log.rows_read:,} rows: {len(log.arms):,} arms, {len(log.states):,} states, "
        f"{len(log.actions):,} actions, {log.moved.sum():,} transitions. One period: {log.period}."
    )
    for reason, rows, examples in log.skipped:
        logger.warning(f"Skipped {rows:,} ({examples}): {reason}.")


def read_log(
    source: Source, options: LogOptions, features: Sequence[str] = (), needs_arms: bool = True
) -> Log:
    """Without `needs_arms`, a log with no such column is the record of one arm."""
    table, name = _read(source, options, features, needs_arms)
    skipped: list[Skipped] = []

    def skip(reason: str, rows: np.ndarray) -> None:
        if len(rows):
            places = ", ".join(map(str, table.index[np.sort(rows)[:3]]))
            more = ", ..." if len(rows) > 3 else ""
            skipped.append(Skipped(reason, len(rows), f"{table.index.name} {places}{more}"))

    arm_cells = table[name["arm"]] if "arm" in name else pd.Series(0, table.index)
    arm, arms = Labels.read("arm", arm_cells, any_case=False)
    time, dated = read_times(table, name["time"], options.date_format)
    state, next_state, states = _states(table, name)
    action, actions = _actions(table[name["action"]])
    reward = parsing.numbers(table, name["reward"], True) if "reward" in name else None
    ends = np.zeros(len(table), bool)
    if "terminated" in name:
        ends = parsing.flags(table, name["terminated"])

    usable = (arm >= 0) & ~np.isnan(time) & (state >= 0)
    skip("no arm, time or state", np.flatnonzero(~usable))
    if not usable.any():
        raise InputError(f"{table.attrs['source']} has no row with an arm, a time and a state.")
    rows = _in_order(np.flatnonzero(usable), arm, time)
    repeats = np.flatnonzero((np.diff(arm[rows]) == 0) & (np.diff(time[rows]) == 0))
    earlier, later = rows[repeats], rows[repeats + 1]
    differs = _differ(earlier, later, state, action, next_state, reward)
    if differs.any() and not options.keep_last:
        raise _conflict(table, name, earlier[differs][0], later[differs][0])
    skip("a copy of another row", earlier[~differs])
    skip("replaced by a later row for the same arm and time", earlier[differs])
    rows = np.delete(rows, repeats)

    same_arm = np.diff(arm[rows]) == 0
    clock, period_in_words = in_periods(time[rows], same_arm, dated, options.period)
    if next_state is None:
        gap = np.diff(clock)
        open_ended = same_arm & ~ends[rows[:-1]]
        if "truncated" in name:
            open_ended &= ~parsing.flags(table, name["truncated"])[rows[:-1]]
        skip("no transition: the next period is missing", rows[:-1][open_ended & (gap >= 1.5)])
        skip("no transition: the next row comes too soon", rows[:-1][open_ended & (gap <= 0.5)])
        next_state = np.full_like(state, -1)
        next_state[rows[:-1]] = np.where(open_ended & (abs(gap - 1) < 0.5), state[rows[1:]], -1)
    skip("no transition: the action is empty", rows[(action[rows] < 0) & (next_state[rows] >= 0)])
    if reward is not None:
        skip("no reward", rows[np.isnan(reward[rows]) & (action[rows] >= 0)])

    last = rows[_last_rows(arm[rows])]
    renumbered = np.append(0, np.cumsum(~same_arm))  # An arm with no usable row drops out.
    return Log(
        arms=arms.take(arm[last]),
        states=states,
        actions=actions,
        arm=renumbered,
        periods_ago=periods_ago(clock, _last_rows(renumbered)),
        state=state[rows],
        action=action[rows],
        next_state=next_state[rows],
        terminated=ends[rows],
        reward=None if reward is None else reward[rows],
        last_seen=table[name["time"]].iloc[last].reset_index(drop=True),
        features=_last_values(table[list(features)], rows, renumbered),
        period=period_in_words,
        source=table.attrs["source"],
        lines=table.index[rows].astype(np.int32),
        rows_read=len(table),
        skipped=skipped,
    )


def _read(
    source: Source, options: LogOptions, features: Sequence[str], needs_arms: bool
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The table, and the name in it of each role that it has."""
    columns = options.columns
    for role in columns.keys() - set(ROLES):
        raise InputError(
            f"columns: {role!r} is not one of {', '.join(ROLES)}.{did_you_mean(role, ROLES)} "
            "Put the log's own name on the right, as in arm=bus_id."
        )
    name = {role: columns.get(role, role) for role in ROLES}
    required = {"state", "action", *columns} | ({"arm", "time"} if needs_arms else set())
    unused = {*columns.values(), *(() if options.state_values is None else ("reward",))}
    roles = [role for role in ROLES if role in required or role not in unused]
    needed = [*(name[role] for role in roles if role in required), *features]
    optional = [role for role in roles if role not in required]
    try:
        if isinstance(source, pd.DataFrame):
            table = tables.from_frame(source, needed, optional)
        else:
            table = tables.read_table(source, needed, optional)
    except tables.MissingColumn as error:
        hint = "" if columns else " Other names can be mapped: --columns arm=bus_id,time=period."
        raise InputError(f"{error}{hint}") from None
    if name["time"] not in table:
        table["time"] = samples.in_order(table, name)
    return table, {role: name[role] for role in roles if name[role] in table}


def _states(
    table: pd.DataFrame, name: dict[str, str]
) -> tuple[np.ndarray, np.ndarray | None, Labels]:
    cells = [table[name[role]] for role in ("state", "next_state") if role in name]
    codes, states = Labels.read("state", pd.concat(cells))
    return codes[: len(table)], codes[len(table) :] if len(cells) == 2 else None, states


def _actions(cells: pd.Series) -> tuple[np.ndarray, Labels]:
    """Where one action is named and most cells are empty, those mean that nothing was done."""
    codes, actions = Labels.read("action", cells)
    if len(actions) == 1 and (codes < 0).mean() > 0.5:
        return Labels.read("action", pd.Series(np.where(codes < 0, "none", actions.names[0])))
    return codes, actions


def _in_order(rows: np.ndarray, arm: np.ndarray, time: np.ndarray) -> np.ndarray:
    """By arm, then by time, then as in the file."""
    rank, distinct = pd.factorize(time[rows], sort=True)
    return rows[np.argsort(arm[rows].astype(np.int64) * len(distinct) + rank, kind="stable")]


def _last_rows(arm: np.ndarray) -> np.ndarray:
    return np.append(np.flatnonzero(np.diff(arm)), len(arm) - 1)


def _differ(these: np.ndarray, those: np.ndarray, *columns: np.ndarray | None) -> np.ndarray:
    given = [column for column in columns if column is not None]
    return ~np.all([np.isclose(c[these], c[those], 0, 0, equal_nan=True) for c in given], axis=0)


def _conflict(table: pd.DataFrame, name: dict[str, str], one: int, other: int) -> InputError:
    what = " and ".join(
        f"{name[role]} {table[name[role]].iloc[one]}" for role in ("arm", "time") if role in name
    )
    return InputError(
        f"{table.attrs['source']}: {table.index.name}s {table.index[one]} and {table.index[other]} "
        f"both have {what}, and they disagree. Remove one, or use --keep-last to keep the later."
    )


def _last_values(features: pd.DataFrame, rows: np.ndarray, arm: np.ndarray) -> pd.DataFrame:
    """Indexed by the line of each arm's last row, for messages."""
    if features.columns.empty:
        return pd.DataFrame(index=range(arm[-1] + 1))
    values = features.iloc[rows]
    last = values.mask(values.isin([""])).groupby(arm).last()
    last.index, last.attrs = values.index[_last_rows(arm)], features.attrs
    return last
