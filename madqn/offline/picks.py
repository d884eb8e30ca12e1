"""What being picked for an action says about an arm.

Those who pick arms often know more than the log shows, so a pick is evidence of an arm's kind. But
a pick made from the log itself, as a plan's is, would count the arm's record twice. So picks count
only up to an arm's first, since later ones may follow how it responded; and only against arms that
the log made as likely to be picked.
"""

import numpy as np
from scipy.special import expit, logit

from madqn.offline.logs import Log

_RECENT = 3
_FITTED_ROWS, _NEWTON_STEPS = 50_000, 12
_LOG_ODDS = -6, 3
"""Strata are one unit wide, and open beyond these."""


def first_picks(log: Log) -> tuple[np.ndarray, np.ndarray]:
    """The rows up to each arm's first pick, and the number of each one's stratum of propensity."""
    (rows,) = ((log.action >= 0) & (_so_far(log, log.action > 0) == 0)).nonzero()
    picked = log.action[rows] > 0
    history = _history(log, rows, picked)
    some = slice(None, None, -(-len(rows) // _FITTED_ROWS))
    propensity = history @ _logistic_regression(history[some], picked[some])
    stratum = (propensity.clip(*_LOG_ODDS).round() - _LOG_ODDS[0]).astype(int)
    return rows, (np.cumsum(np.bincount(stratum) > 0) - 1)[stratum]


def _history(log: Log, rows: np.ndarray, picked: np.ndarray) -> np.ndarray:
    """[rows, 5]: a constant, the period, the state, all earlier states and the recent ones.

    A period or a state is measured by how often it leads to a pick.
    """
    periods = log.period_numbers[rows]
    busy = _log_odds(periods, picked, periods.max() + 1)[periods]
    need = _log_odds(log.state[rows], picked, log.state_count)[log.state]
    sums = _so_far(log, need - need.mean()) / (need.std() or 1)
    seen = rows - log.first_rows[log.arm[rows]]
    recent = (sums[rows] - sums[rows - np.minimum(seen, _RECENT)]) / _RECENT
    return np.column_stack([np.ones(len(rows)), busy, need[rows], sums[rows] / (seen + 1), recent])


def _so_far(log: Log, values: np.ndarray) -> np.ndarray:
    """[rows]: the sum of `values` over the arm's earlier rows."""
    sums = values.cumsum() - values
    return sums - sums[log.first_rows][log.arm]


def _log_odds(group: np.ndarray, picked: np.ndarray, groups: int) -> np.ndarray:
    """[groups]: of a pick, less those over all groups."""
    overall = (picked.sum() + 0.5) / (len(picked) + 1)
    picks, rows = (np.bincount(group, weights, groups) for weights in (picked, None))
    return logit((picks + overall) / (rows + 1)) - logit(overall)


def _logistic_regression(design: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """With a slight ridge, since a strict rule separates the picks perfectly."""
    weights, ridge = np.zeros(design.shape[1]), 0.1
    for _ in range(_NEWTON_STEPS):
        chance = expit(design @ weights)
        curvature = (design.T * chance * (1 - chance)) @ design + ridge * np.eye(len(weights))
        weights += np.linalg.solve(curvature, design.T @ (outcome - chance) - ridge * weights)
    return weights
