"""A cautious policy from the log of one MDP.

Solving the log's own frequencies favours whatever was tried once and went well. Here an action
needs `min_support` tries to be chosen over a better-tried one, and is judged by a lower
confidence bound on its value.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from madqn.core.errors import InputError
from madqn.core.mdp import MDP
from madqn.core.memory import require_memory
from madqn.core.outcomes import Outcomes
from madqn.core.validation import validated
from madqn.io import formats, tables
from madqn.io.columns import candidates, misspelling, renamed
from madqn.offline.logs import Log, Source, announce, read_log
from madqn.offline.options import LogOptions
from madqn.offline.rewards import given_rewards
from madqn.planning.exact import solve_mdp

_TELLING = ("time", "state", "action", "next_state", "probability")
_STANDARD_ERRORS = 1.645
_POOLED_TRIES = 2
"""The variance over all pairs counts as this many tries of each one."""
_ROUNDS = 3
_BYTES_PER_PAIR = 200


@dataclass(frozen=True, eq=False)
class LogSolution:
    table: pd.DataFrame
    """One row a state in which something was done: `state`, `action`, `value` (of the policy, by
    the log's frequencies), `cautious_value`, `support` (the tries of that action there), `visits`
    (of all actions), and `well_supported`.
    """
    value: float
    """From the states in which the log's arms or episodes start."""
    gamma: float
    terminal_states: list[str]
    """Those that were entered, and in which nothing was ever done."""

    @property
    def values(self) -> np.ndarray:
        return self.table["value"].to_numpy()

    @property
    def policy(self) -> np.ndarray:
        """The label of the action in each of `table.state`."""
        return self.table["action"].to_numpy()

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON. The lists run over `states`."""
        names = {"state": "states", "action": "policy", "value": "values"}
        names["cautious_value"] = "cautious_values"
        columns = self.table.astype({"state": str, "action": str}).rename(columns=names)
        answer = {"gamma": self.gamma, "value": self.value, **columns.to_dict("list")}
        return answer | {"terminal_states": self.terminal_states}

    def __str__(self) -> str:
        table = self.table.to_string(index=False, float_format="{:.4g}".format)
        ends = ", ".join(self.terminal_states)[:300]
        ends = ends and f"Terminal states: {ends}\n"
        return f"{table}\n\n{ends}Value from the start: {self.value:.6g} (gamma {self.gamma:g})"


def is_log(source: Source, columns: Mapping[str, str] | str | None = None) -> bool:
    """Whether a table is a log rather than a model, by its header: a model has probabilities."""
    if not isinstance(source, pd.DataFrame) and not (
        Path(source).suffix.lower() in formats.TABLES and Path(source).is_file()
    ):
        return False
    own = validated(LogOptions, {"columns": columns or {}}).columns
    if own.keys() & {"arm", "time", "probability"}:
        return "probability" not in own
    wanted = [own.get(role, role) for role in _TELLING]
    names = tables.column_names(source, wanted)
    found = candidates(names, wanted)
    time, _, _, next_state, probability = (found.get(name) for name in wanted)
    if time:  # A log may record the chance of its actions.
        return not (next_state and probability) or renamed(names[probability[0]], "probability")
    return not (probability or misspelling(names, "probability"))


def solve_log(
    source: Source,
    gamma: float | None = None,
    columns: Mapping[str, str] | str | None = None,
    min_support: int = 10,
    tolerance: float | None = None,
    **options: Any,
) -> LogSolution:
    """All arms, if the log has any, are taken as episodes of one MDP.

    `gamma` defaults to 0.95, and `options` are the fields of `LogOptions`.
    """
    gamma = 0.95 if gamma is None else gamma
    if not 0 <= gamma < 1:
        raise InputError(f"For a log, gamma must be from 0 to below 1, not {gamma}.")
    settings = validated(LogOptions, {"columns": columns or {}, **options})
    log = read_log(source, settings, needs_arms=False)
    announce(log)
    shape = len(log.states), len(log.actions)
    require_memory(shape[0] * shape[1] * _BYTES_PER_PAIR, "A model of this log")
    reward = given_rewards(log, settings)[log.state, log.action]
    reward = reward if log.reward is None else reward + log.reward
    rows = (log.action >= 0) & ((log.next_state >= 0) | log.terminated) & ~np.isnan(reward)
    if not rows.any():
        raise InputError("The log shows no transition: no two rows of an arm are a period apart.")
    state, action, reward = log.state[rows], log.action[rows], reward[rows]
    next_state, ended = log.next_state[rows].clip(0), log.terminated[rows]
    pair = state * shape[1] + action
    tries = np.bincount(pair, minlength=shape[0] * shape[1]).reshape(shape)
    known = tries.any(1)
    mdp = MDP.from_outcomes(
        Outcomes.collect(shape, state, action, next_state, 1 / tries.flat[pair], reward, ended)
    )
    # Where the log merely stops, ending would look like an escape from all later costs.
    unexplored = ~known & (np.bincount(log.state[log.action >= 0], minlength=shape[0]) > 0)
    rewards = mdp.rewards.clone()
    lost = ~ended & unexplored[next_state]
    worst = min(reward.min(), 0) * gamma / (1 - gamma)
    rewards[0] += torch.from_numpy(worst * _mean(pair, lost, tries))

    enough = tries >= np.minimum(min_support, tries.max(1, keepdims=True))
    cautious = replace(mdp, rewards=rewards, legal=mdp.legal & torch.from_numpy(enough))
    solution = solve_mdp(cautious, gamma)
    for _ in range(_ROUNDS):
        targets = reward + gamma * solution.values[next_state] * ~ended
        penalty = _STANDARD_ERRORS * _standard_errors(pair, targets, tries)
        solution = solve_mdp(replace(cautious, rewards=rewards - torch.from_numpy(penalty)), gamma)

    chosen = np.arange(shape[1]) == solution.policy[:, None]
    values = solve_mdp(replace(mdp, legal=torch.from_numpy(chosen)[None]), gamma, tolerance).values
    table = pd.DataFrame(
        {
            "state": log.states.cells,
            "action": log.actions.cells.iloc[solution.policy].array,
            "value": values,
            "cautious_value": solution.values,
            "support": tries[chosen],
            "visits": tries.sum(1),
            "well_supported": tries[chosen] >= min_support,
        }
    )
    terminal = [log.states.names[at] for at in np.flatnonzero(~known & ~unexplored)]
    value = values[_starts(log)].mean()
    return LogSolution(table[known].reset_index(drop=True), value, gamma, terminal)


def _starts(log: Log) -> np.ndarray:
    return log.state[np.union1d(log.first_rows, np.flatnonzero(log.terminated[:-1]) + 1)]


def _mean(pair: np.ndarray, values: np.ndarray, tries: np.ndarray) -> np.ndarray:
    return np.bincount(pair, values, tries.size).reshape(tries.shape) / np.maximum(tries, 1)


def _standard_errors(pair: np.ndarray, targets: np.ndarray, tries: np.ndarray) -> np.ndarray:
    squares = tries * _mean(pair, (targets - _mean(pair, targets, tries).flat[pair]) ** 2, tries)
    freedom = np.maximum(tries - 1, 0)
    pooled = squares.sum() / max(freedom.sum(), 1)
    variances = (squares + _POOLED_TRIES * pooled) / (freedom + _POOLED_TRIES)
    return np.sqrt(variances / np.maximum(tries, 1)) * (tries > 0)
