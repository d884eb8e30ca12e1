"""What each arm earns: given by state and action, or estimated from the log's reward column."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import sparse

from madqn.core.errors import InputError
from madqn.offline.events import FEW_STATES, Events, indicators
from madqn.offline.logs import Log
from madqn.offline.options import LogOptions
from madqn.offline.seasons import seasonal_rewards

_EM_ROUNDS = 60
_EM_ARMS = 5_000
_EXACT = 1e-10
"""Rewards that vary by less than this share of their variance within a move are not noisy."""


@dataclass(frozen=True, eq=False)
class Rewards:
    """An arm's reward for a move is `common + design @ weights`, with weights of its own."""

    events: Events
    common: np.ndarray
    """[moves]"""
    error: np.ndarray
    """[states * actions]: the standard error of what all arms have in common."""
    design: np.ndarray
    """[moves, terms]. There are no terms where all arms earn alike."""
    weights: np.ndarray
    """[arms, terms]: the posterior mean."""
    spread: np.ndarray
    """[arms, terms, terms]: a square root of the posterior covariance."""

    @classmethod
    def alike(cls, events: Events, common: np.ndarray) -> Self:
        arms, pairs = events.counts.shape[1], events.pooled[..., 0].size
        no_terms = np.zeros((events.moves, 0)), np.zeros((arms, 0)), np.zeros((arms, 0, 0))
        return cls(events, common, np.zeros(pairs), *no_terms)

    def expected(self, chances: np.ndarray, by_move: np.ndarray | None = None) -> np.ndarray:
        """[arms, states, actions], from the chances [events, arms]."""
        events = self.events
        by_move = self.common[:, None] if by_move is None else by_move
        chances = chances[: events.moves].astype(float)
        R = (events.pairs @ (chances * by_move)) / (events.pairs @ chances)
        return R.T.reshape(-1, *events.pooled.shape[:2])

    def draw(
        self, chances: np.ndarray, arms: np.ndarray, shock: np.ndarray, rng: Generator
    ) -> np.ndarray:
        """As `expected`, for one draw. All arms share the normals `shock` [states * actions]."""
        by_move = (self.common + (self.error * shock)[self.events.row[: self.events.moves]])[
            :, None
        ]
        if terms := self.design.shape[1]:
            noise = np.einsum("aij,aj->ai", self.spread[arms], rng.normal(size=(len(arms), terms)))
            by_move = by_move + self.design @ (self.weights[arms] + noise).T
        return self.expected(chances, by_move)


def given_rewards(log: Log, options: LogOptions) -> np.ndarray:
    """[states, actions]: the value of the state, if given, less the cost of the action."""
    state_values = options.state_values
    values = np.zeros(len(log.states))
    if isinstance(state_values, dict):
        values = log.states.values(state_values, "state values", np.nan)
    elif state_values is not None:
        if log.states.numbers is None:
            raise InputError(
                "One number as the state values needs states that are numbers. "
                f"Give a value for each: {','.join(f'{name}=...' for name in log.states.names[:9])}"
            )
        values = state_values * log.states.numbers
    elif log.reward is None or np.isnan(log.reward).all():
        raise InputError(
            "The log has no rewards. Name their column with --columns reward=NAME, or give each "
            f"state a value: --state-values {','.join(f'{s}=...' for s in log.states.names[:9])}"
        )
    return values[:, None] - log.actions.values(options.action_costs, "action costs", 0)


def estimate_rewards(log: Log, events: Events, options: LogOptions) -> Rewards:
    """What `options` give, plus the reward column if it was read."""
    given = np.zeros(events.pooled.shape[:2])
    given[: len(log.states)] = given_rewards(log, options)
    common = given[events.state, events.action]
    if log.reward is None:
        return Rewards.alike(events, common)
    rows = log.moved & ~np.isnan(log.reward)
    if not rows.any():
        raise InputError("No row of the log has both a reward and a next state.")
    move, reward = events.move_numbers(log, rows), log.reward[rows]
    counts = np.bincount(move, minlength=events.moves)
    means, noise = _means(move, reward, counts)
    exact = noise <= _EXACT * reward.var() or np.ptp(reward) == 0
    if not exact:
        reward = reward - seasonal_rewards(log, rows, reward - means[move])
        means, noise = _means(move, reward, counts)
    final = final_states(log, events)
    pooled = _smooth(events, counts, means, noise)
    pooled = np.where(final[events.state], _mean_by_state(log)[events.state], pooled)
    if exact:
        return Rewards.alike(events, common + pooled)

    design = _ways_to_differ(events, pooled) * ~final[events.state, None]
    shape = len(log.arms), events.moves
    arm_counts, arm_sums = (
        sparse.csr_array((values, (log.arm[rows], move)), shape)
        for values in (np.ones(len(move)), reward - pooled[move])
    )
    squares = np.bincount(log.arm[rows], (reward - pooled[move]) ** 2, len(log.arms))
    weights, covariances, noise = _mixed_model(design, arm_counts, arm_sums, squares, noise)
    error = np.sqrt(noise / np.maximum(events.pairs @ counts, 1)) * ~final.repeat(len(given.T))
    return Rewards(events, common + pooled, error, design, weights, np.linalg.cholesky(covariances))


def final_states(log: Log, events: Events) -> np.ndarray:
    """[states]: the absorbing ones in which nothing shows that an action changes the reward."""
    telling = events.pooled[:, 1:].sum((1, 2)) > 0
    for state in np.flatnonzero(events.absorbing & telling):
        earned = [] if log.reward is None else log.reward[log.state == state]
        telling[state] = pd.Series(earned).nunique() > 1
    return events.absorbing & ~telling


def _mean_by_state(log: Log) -> np.ndarray:
    """[states]: from all rows, as those of a final state may have no next one. 0 without any."""
    means = pd.Series(log.reward).groupby(log.state).mean()
    return means.reindex(range(log.state_count)).fillna(0).to_numpy()


def _means(move: np.ndarray, reward: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, float]:
    """Each move's mean reward, and the variance about those."""
    means = np.bincount(move, reward, len(counts)) / np.maximum(counts, 1)
    return means, ((reward - means[move]) ** 2).sum() / max(len(move) - np.count_nonzero(counts), 1)


def _smooth(events: Events, counts: np.ndarray, means: np.ndarray, noise: float) -> np.ndarray:
    """Each move's mean reward, shrunk to a sum of parts for state, action and next state."""
    parts = sparse.hstack([indicators(p) for p in (events.state, events.action, events.next_state)])
    centre = np.average(means, weights=counts)
    gram = (parts.T @ (parts * counts[:, None])).toarray()
    fit = np.linalg.lstsq(gram, parts.T @ (counts * (means - centre)), rcond=1e-12)[0]
    additive = centre + parts @ fit
    rest = np.where(counts > 0, means - additive, 0)
    real = max((counts @ rest**2 - noise * np.count_nonzero(counts)) / counts.sum(), 0)
    return additive + rest * (counts * real / (counts * real + noise) if noise else 1)


def _ways_to_differ(events: Events, pooled: np.ndarray) -> np.ndarray:
    """[moves, terms]: an arm has its own scale, level by state, and cost of each active action."""
    levels = indicators(events.state * (len(events.pooled) <= FEW_STATES)).toarray()
    scale = pooled / (np.sqrt(np.mean(pooled**2)) or 1)
    # One or two actions say little about an arm's own cost, so EM starts it ten times smaller.
    costs = 0.1 * indicators(events.action).toarray()[:, 1:]
    return np.column_stack([np.ones(events.moves), scale, 0.3 * levels, costs])


def _mixed_model(
    design: np.ndarray,
    counts: sparse.csr_array,
    sums: sparse.csr_array,
    squares: np.ndarray,
    noise: float,
) -> tuple[np.ndarray, np.ndarray, float]:
    """Regress each arm's rewards on `design`, under a normal prior that EM learns across arms."""
    terms = design.shape[1]
    products = (design[:, :, None] * design[:, None]).reshape(len(design), -1)
    gram, moments = (counts @ products).reshape(-1, terms, terms), sums @ design
    floor = 1e-6 * noise
    mean, covariance = np.zeros(terms), 0.3 * noise * np.eye(terms)

    def posterior(arms: slice) -> tuple[np.ndarray, np.ndarray]:
        precision = np.linalg.inv(covariance)
        covariances = np.linalg.inv(precision + gram[arms] / noise)
        pull = precision @ mean + moments[arms] / noise
        return np.einsum("aij,aj->ai", covariances, pull), covariances

    some = slice(None, None, -(-len(gram) // _EM_ARMS))
    rows = max(counts.sum(1)[some].sum(), 1)
    for _ in range(_EM_ROUNDS):
        weights, covariances = posterior(some)
        second = covariances + weights[:, :, None] * weights[:, None]
        left = (
            squares[some].sum() - 2 * (weights * moments[some]).sum() + (gram[some] * second).sum()
        )
        # A Newton step: EM's own step for the mean crawls where few rows show an action.
        information = gram[some] - gram[some] @ covariances @ gram[some] / noise
        slope = moments[some] - np.einsum("aij,aj->ai", gram[some], weights)
        deviations = weights - mean
        covariance = covariances.mean(0) + deviations.T @ deviations / len(weights)
        covariance += floor * np.eye(terms)
        mean = mean + np.linalg.lstsq(information.sum(0), slope.sum(0), rcond=1e-8)[0]
        noise = max(left / rows, floor)  # Last, as all the above belongs to the old noise.
    return *posterior(slice(None)), noise
