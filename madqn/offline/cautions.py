"""What the person who follows a plan should know about its weak points."""

from itertools import compress

import numpy as np

from madqn.offline.allocation import Budget
from madqn.offline.events import Events
from madqn.offline.logs import Log

_FEW_TRIES = 30


def find_cautions(
    log: Log, events: Events, budget: Budget, actions: np.ndarray, ties: np.ndarray
) -> list[str]:
    cautions = []
    tries = events.pooled.sum(2)
    for name, total in zip(log.actions.names, tries.sum(0), strict=True):
        if total < _FEW_TRIES:
            cautions.append(f"The action {name!r} was followed up only {total} times.")
    if untried := np.count_nonzero((actions > 0) & (tries[log.current_states, actions] == 0)):
        cautions.append(
            f"For {untried:,} chosen arms the action was never tried in their state; "
            "what it did in other states stands in."
        )
    left_alone = np.bincount(log.arm[log.moved & (log.action == 0)], minlength=len(log.arms)) > 0
    if (blind := 1 - left_alone[log.arm[log.moved & (log.action > 0)]].mean()) > 0.5:
        cautions.append(
            f"{blind:.0%} of past actions went to arms that were never left alone, so the log "
            "cannot separate what the action does from who gets it."
        )
    acted, alone = (
        log.period_numbers[log.moved & is_] for is_ in (log.action > 0, log.action == 0)
    )
    if (unmatched := 1 - np.isin(acted, alone).mean()) > 0.5:
        cautions.append(
            f"{unmatched:.0%} of past actions fell in periods when no arm was left alone, so the "
            "log cannot separate what the action does from when it was taken."
        )
    if absorbing := list(compress(log.states.names, events.absorbing)):
        listing = ", ".join(map(repr, absorbing[:9])) + ", ..." * (len(absorbing) > 9)
        cautions.append(f"No arm was seen to leave {listing}, so none is expected to.")
    last = log.last_rows
    if stale := np.count_nonzero((actions > 0) & (log.age[last] > (log.action[last] >= 0))):
        cautions.append(
            f"{stale:,} chosen arms have no row in the log's last period; their latest "
            "row is used. Exclude those that have left."
        )
    split = np.isin(ties, ties[actions > 0]) & np.isin(ties, ties[actions == 0])
    if split.any():
        cautions.append(
            f"{split.sum():,} arms with equal records tie for {np.count_nonzero(actions[split]):,} "
            "places; the seed chose among them."
        )
    left = budget.amount - budget.costs[actions].sum()
    if left >= budget.costs[1:].min() and (actions[budget.candidates] == 0).any():
        cautions.append(
            f"{left:g} of the budget of {budget.amount:g} is left: no further action is expected "
            "to gain more than it costs. Use --spend-all to spend it anyway."
        )
    return cautions
