"""Which action is the passive one, what the others cost, and which arms may not have them."""

import logging

import numpy as np

from madqn.core.errors import InputError
from madqn.io import tables
from madqn.offline.logs import Log
from madqn.offline.options import PlanOptions

_PASSIVE_NAMES = (
    *("0", "false", "no", "n", "none", "nothing", "donothing", "noaction", ""),
    *("passive", "wait", "skip", "keep", "idle", "control"),
)


def put_passive_first(log: Log, options: PlanOptions) -> Log:
    if options.passive is not None:
        return log.with_first_action(log.actions.find(options.passive, "passive"))
    free = log.actions.values(options.budget_costs, "budget costs", 1) == 0
    named = [tables.plain_name(name) in _PASSIVE_NAMES for name in log.actions.names]
    for likely in (named, free):
        if np.count_nonzero(likely) == 1:
            return log.with_first_action(int(np.argmax(likely)))
    uses = np.bincount(log.action[log.action >= 0], minlength=len(log.actions))
    if uses.max() < 2 / 3 * uses.sum():
        raise InputError(
            f"Which of the actions {', '.join(log.actions.names)} means doing nothing? "
            "Name it with --passive."
        )
    logging.getLogger("madqn").warning(
        f"Taking {log.actions.names[uses.argmax()]!r}, the commonest action, as doing nothing. "
        "If that is wrong, use --passive."
    )
    return log.with_first_action(int(uses.argmax()))


def budget_costs(log: Log, options: PlanOptions) -> np.ndarray:
    """[actions]"""
    names = log.actions.names
    costs = log.actions.values({names[0]: 0} | options.budget_costs, "budget costs", 1)
    if costs[0] or (costs[1:] <= 0).any():
        raise InputError(f"Budget costs must be 0 for {names[0]!r}, and above 0 for other actions.")
    if len(names) > 2 and not options.budget_costs:
        logging.getLogger("madqn").warning(
            f"Each of {', '.join(names[1:])} takes 1 from the budget; see --budget-costs."
        )
    return costs


def barred_arms(log: Log, final: np.ndarray, options: PlanOptions) -> np.ndarray:
    """[arms]: why an arm gets no action, or an empty text. No action matters in `final` states."""
    reasons = np.full(len(log.arms), "", "U8")
    recent = (log.action > 0) & (log.age <= options.rest)
    reasons[log.arm[recent]] = "resting"
    reasons[log.ended | final[log.current_states]] = "ended"
    reasons[[log.arms.find(arm, "exclude") for arm in options.exclude]] = "excluded"
    return reasons
