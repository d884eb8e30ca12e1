"""Comparing actions with arms that were left alone at the same time.

Where actions were taken more in some periods than in others, whatever else set those periods apart
would pass for their effect.
"""

import numpy as np
import pandas as pd

from madqn.offline.logs import Log

_BUSY = 0.9
"""A period is fully in season from this quantile on, by the odds of an action over all actions."""
_NEGLIGIBLE = 0.5
"""A bias, in standard errors of the action's effect."""


def off_season(log: Log) -> np.ndarray | None:
    """[periods, states]: the share of the passive moves that is no control for the actions.

    The rest are spread over time as the active moves from that state are. None where matching them
    so would change nothing.
    """
    states = log.state_count
    cell = log.period_numbers * states + log.state
    shape = log.period_numbers.max() + 1, states, states
    passive, active = (
        np.bincount(cell[rows] * states + log.next_state[rows], minlength=np.prod(shape))
        for rows in (log.moved & (log.action == 0), log.moved & (log.action > 0))
    )
    passive, acted = passive.reshape(shape), active.reshape(shape).sum(2)
    acted = acted * passive.any(2)
    odds = acted / np.maximum(passive.sum(2), 1)

    # What the treated would have done alone, going by their own periods and by all periods.
    matched = np.einsum("ts,tsn->sn", odds, passive)
    pooled = passive.sum(0) * (acted.sum(0) / np.maximum(passive.sum((0, 2)), 1))[:, None]
    seen = pooled > 0
    if ((matched - pooled)[seen] ** 2 / pooled[seen]).sum() <= _NEGLIGIBLE**2:
        return None
    shares = np.zeros_like(odds)
    for state in np.flatnonzero(acted.any(0)):
        busy = np.quantile(odds[:, state].repeat(acted[:, state]), _BUSY)
        shares[:, state] = np.maximum(1 - odds[:, state] / busy, 0)
    return shares


def seasonal_rewards(log: Log, rows: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """The part of the `residuals` of `rows` that goes with how many arms were being acted on.

    It is measured on the rows with no action, each arm against itself.
    """
    period, action, arm = log.period_numbers[rows], log.action[rows], log.arm[rows]
    shape = period.max() + 1, len(log.actions)
    uses = np.bincount(period * shape[1] + action, minlength=np.prod(shape)).reshape(shape)
    shares = (uses / np.maximum(uses.sum(1, keepdims=True), 1))[:, 1:]
    if not np.ptp(shares[uses.any(1)], axis=0).any():
        return np.zeros(len(period))
    alone = action == 0
    within = pd.DataFrame(shares[period[alone]])
    within -= within.groupby(arm[alone]).transform("mean")
    slopes = np.linalg.lstsq(within.round(12), residuals[alone])[0]
    by_row = (shares @ slopes)[period]
    return by_row - by_row.mean()
