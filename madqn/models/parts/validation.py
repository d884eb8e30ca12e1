"""Parts against counts, by how well each predicts the newest transitions from the others."""

from typing import NamedTuple

import numpy as np

from madqn.models.parts.columns import numbered
from madqn.models.parts.data import Data
from madqn.models.parts.forest import Forest, predictions
from madqn.models.parts.structure import find_structure

FEWEST_SAMPLES = 10
_HELD_OUT = 0.2
_WEIGHTS = 4.0 ** np.arange(8, -3, -1)[:, None]
"""In samples, from the largest down, since ties go to the first."""


class Verdict(NamedTuple):
    gain: float
    """The nats a transition by which the blend with parts predicts better than counts alone."""
    error: float
    """Its standard error."""
    noise: float
    """The nats a transition that the blend still takes, where it breaks no rule."""
    doubt: float
    """How far pairs go their own ways, from 0 to 1: by breaking rules, or gaining from counts."""
    familiar: float
    """The share of the next states that had been seen."""
    transition_weight: float
    reward_weight: float
    """The samples of a pair's own that count as much as the parts do."""


def validate(data: Data) -> Verdict:
    """Both are Dirichlet posteriors for each pair. They differ in the mean of the prior."""
    cut = int(len(data.rewards) * (1 - _HELD_OUT))
    forest = Forest.of(find_structure(data.columns, data.rows[:cut], data.rewards[:cut]))
    log_chances, rewards, broke = predictions(forest, data.as_of_now)
    outcomes = data.rows[:, data.columns.time + 1 :]

    def earlier(groups: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        """For each held-out transition, the count or the sum over its group among the others."""
        own = None if values is None else values[:cut]
        return np.bincount(groups[:cut], own, groups.max() + 1)[groups[cut:]]

    tries, arrivals = earlier(data.pairs), earlier(numbered(outcomes))
    hits = earlier(numbered(np.column_stack([data.pairs, outcomes])))

    def blended(log_prior: np.ndarray, rewards: np.ndarray) -> tuple[np.ndarray, ...]:
        with np.errstate(divide="ignore"):
            logs = np.logaddexp(np.log(hits), np.log(_WEIGHTS) + log_prior)
        logs -= np.log(tries + _WEIGHTS)
        errors = data.rewards - rewards
        squares = (errors[cut:] - earlier(data.pairs, errors) / (tries + _WEIGHTS)) ** 2
        best, least = _first_among_equals(logs), _first_among_equals(-squares)
        return logs[best], squares[least].mean(), _WEIGHTS[best, 0], _WEIGHTS[least, 0]

    # Counts know only how often each next state has come, and for a new one each of its values.
    columns = (np.unique(column, return_inverse=True)[1] for column in outcomes.T)
    marginal = sum(np.log((earlier(own) + 1 / (own.max() + 1)) / (cut + 1)) for own in columns)
    with np.errstate(divide="ignore"):
        anywhere = np.logaddexp(np.log(arrivals / cut), marginal) - np.log(2)
    by_parts, parts_square, *weights = blended(log_chances[cut:], rewards)
    by_counts, counts_square, *_ = blended(anywhere, data.rewards[:cut].mean())
    floor = 0.01 * data.rewards.var() + 1e-300
    gains = by_parts - by_counts + np.log((counts_square + floor) / (parts_square + floor)) / 2
    noise = -(by_parts * ~broke[cut:]).mean()
    broken = (broke[cut:] & (tries == 0)).sum() / ((tries == 0).sum() + 1)
    doubt = min(broken + max((by_parts - log_chances[cut:]).mean(), 0), 1)
    error, familiar = gains.std() / np.sqrt(len(gains)), (arrivals > 0).mean()
    return Verdict(gains.mean(), error, noise, doubt, familiar, *map(float, weights))


def _first_among_equals(scores: np.ndarray) -> int:
    """The first row whose mean is within two standard errors of the best row's."""
    shortfalls = scores[scores.sum(1).argmax()] - scores
    return int((shortfalls.mean(1) <= 2 * shortfalls.std(1) / np.sqrt(scores.shape[1])).argmax())
