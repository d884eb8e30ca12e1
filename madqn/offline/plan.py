"""From a log to a decision: which arms to act on next, and how sure that is."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from madqn.core.errors import InputError
from madqn.core.memory import require_memory
from madqn.core.validation import validated
from madqn.io.parsing import release_memory
from madqn.offline.actions import barred_arms, budget_costs, put_passive_first
from madqn.offline.allocation import Budget, advantages, interval
from madqn.offline.cautions import find_cautions
from madqn.offline.events import FEW_STATES, Events
from madqn.offline.features import feature_matrix
from madqn.offline.gains import draw_gains
from madqn.offline.logs import Log, Source, announce, read_log
from madqn.offline.options import PlanOptions
from madqn.offline.rewards import Rewards, estimate_rewards, final_states
from madqn.offline.slips import refuse_slips

MOST_STATES, MOST_ACTIONS = 200, 20
_FEWEST_DRAWS, _MOST_DRAWS = 40, 500
_WORK = 200_000_000
"""Arms times draws times the entries of a transition matrix: some ten seconds."""
_HOW_TO_BIN = (
    "Bin them into a handful of ranges or groups first: round the column or, in pandas, use "
    "pd.qcut(log.{}, 4, labels=False)."
)

logger = logging.getLogger("madqn")


@dataclass(frozen=True, eq=False)
class Plan:
    """The decision, and what a report needs to explain it."""

    table: pd.DataFrame
    """One row an arm, best first."""
    chosen: int
    """This many rows, from the top, get an action."""
    advantages: pd.DataFrame
    rule: pd.Series
    """How many arms the best rule by state serves, by state and action."""
    cautions: list[str]
    log: Log
    """Action 0 is the passive one."""
    rewards: Rewards
    dynamics: np.ndarray
    """[states, actions, states]: the estimated transitions, averaged over the arms."""
    options: PlanOptions


def plan(data_frame: Source, budget: float, gamma: float = 0.95, **options: Any) -> pd.DataFrame:
    """One row for each arm of a log, best first, with the action to take within `budget`.

    The log is a data frame, or the path of a file, with the columns arm, time, state, action and
    reward. `options` are the fields of `PlanOptions`, as the flags of `madqn plan`.
    """
    settings = validated(PlanOptions, {"budget": budget, "gamma": gamma, **options})
    return make_plan(data_frame, settings).table


def make_plan(source: Source, options: PlanOptions) -> Plan:
    log = read_log(source, options, options.features)
    release_memory()
    announce(log)
    _check_size(log)
    if not options.keep_outliers:
        refuse_slips(log)
    log = put_passive_first(log, options).with_end_state()
    events = Events.count(log)
    _check_evidence(log, events)
    rewards, features = estimate_rewards(log, events, options), feature_matrix(log.features)
    costs, barred = budget_costs(log, options), barred_arms(log, final_states(log, events), options)
    draws = options.draws or _default_draws(log)
    require_memory(16 * draws * len(log.arms) * len(costs), f"A plan with {draws:,} draws")

    rng = np.random.default_rng(options.seed)
    states, pending = log.current_states, log.pending_actions
    gains, dynamics = draw_gains(
        rewards, features, states, pending, costs, options.budget, options.gamma, draws, rng
    )
    shuffled = rng.permutation(len(states))
    budget = Budget(options.budget, costs, shuffled[barred[shuffled] == ""], options.spend_all)
    ties = _ties(rewards, features, states, pending, barred)
    expected = _share(gains.mean(0, dtype=float), ties)
    actions = budget.spend(expected)

    # An arm that gets no action shows the index of the one that would suit it best.
    shown = np.where(actions > 0, actions, 1 + (expected / costs[1:]).argmax(1))
    each = np.arange(len(states))
    index = expected[each, shown - 1] / costs[shown]
    low, high = _share(interval(gains[:, each, shown - 1]).T / costs[shown, None], ties).T
    table = pd.DataFrame(
        {
            "arm": log.arms.cells,
            "state": log.states.cells.iloc[states].array,
            "action": log.actions.cells.iloc[actions].array,
            "index": index,
            "index_low": np.minimum(low, index),
            "index_high": np.maximum(high, index),
            "probability": _share(budget.chances(gains)[:, None], ties)[:, 0],
            **_counts(log),
            "tied": np.bincount(ties)[ties],
            "last_seen": log.last_seen,
            "pending_action": log.actions.cells.convert_dtypes().reindex(pending).array,
            "note": barred,
        }
    )
    order = np.lexsort((shuffled.argsort(), -index, barred != "", actions == 0))
    situations = states * (len(costs) + 1) + pending + 1
    over_others, rule = advantages(gains, actions, situations, budget)
    served = pd.DataFrame({"state": states, "action": rule})[rule > 0].value_counts()
    cautions = find_cautions(log, events, budget, actions, ties)
    for caution in cautions:
        logger.warning(caution)
    table, chosen = table.iloc[order].reset_index(drop=True), int(np.count_nonzero(actions))
    return Plan(table, chosen, over_others, served, cautions, log, rewards, dynamics, options)


def _check_size(log: Log) -> None:
    for labels, most in ((log.states, MOST_STATES), (log.actions, MOST_ACTIONS)):
        if len(labels) > most:
            raise InputError(
                f"The log has {len(labels):,} different {labels.kind}s, and a plan can have "
                f"{most}. {_HOW_TO_BIN.format(labels.kind)}"
            )
    moves = np.bincount((log.state * len(log.states) + log.next_state)[log.moved])
    if len(log.states) > FEW_STATES and 2 * (unique := (moves == 1).sum()) > moves.sum():
        raise InputError(
            f"The log has {len(log.states):,} different states, too many to learn from: "
            f"{unique:,} of its {moves.sum():,} transitions are like no other. "
            f"{_HOW_TO_BIN.format('state')}"
        )
    if len(log.actions) < 2:
        raise InputError("The log shows fewer than two actions, so it cannot compare them.")


def _check_evidence(log: Log, events: Events) -> None:
    if not events.pooled.any():
        raise InputError("The log shows no transition: no two rows of an arm are a period apart.")
    for action in np.flatnonzero(events.pooled.sum((0, 2)) == 0)[:1]:
        raise InputError(
            f"The log never shows what follows the action {log.actions.names[action]!r}: no row "
            "with it has a row in the next period. Correct those rows, or leave their action empty."
        )


def _default_draws(log: Log) -> int:
    size = len(log.arms) * len(log.actions) * max(len(log.states), 4) ** 2
    return int(np.clip(_WORK // size, _FEWEST_DRAWS, _MOST_DRAWS))


def _ties(rewards: Rewards, features: np.ndarray, *more: np.ndarray) -> np.ndarray:
    """[arms]: one number for the arms that nothing in the log tells apart."""
    counts = rewards.events.counts
    fingerprint = counts.T @ np.random.default_rng(0).random(counts.shape[0])
    record = pd.DataFrame(np.column_stack([fingerprint, features, rewards.weights]).round(10))
    keys = [*(record[column] for column in record), *more]
    return record.groupby(keys, sort=False).ngroup().to_numpy()


def _share(values: np.ndarray, ties: np.ndarray) -> np.ndarray:
    """Average [arms, columns] over tied arms, whose draws come from the same posterior."""
    return pd.DataFrame(values).groupby(ties).transform("mean").to_numpy()


def _counts(log: Log) -> dict[str, np.ndarray]:
    here, acted = log.state == log.current_states[log.arm], log.action > 0
    kinds = {
        "transitions": True,
        "times_acted": acted,
        "passive_in_state": here & ~acted,
        "active_in_state": here & acted,
    }
    arms = len(log.arms)
    return {k: np.bincount(log.arm[log.moved & rows], minlength=arms) for k, rows in kinds.items()}
