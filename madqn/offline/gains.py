"""What acting on an arm now is worth, under each draw of its dynamics."""

import numpy as np
from numpy.random import Generator

from madqn.arms.dual import best_context, price_grid
from madqn.core.arms import Arms
from madqn.core.formulas import bellman_target
from madqn.offline.posterior import draw_arms
from madqn.offline.prior import Prior
from madqn.offline.rewards import Rewards
from madqn.planning.indices import estimate_indices

_PRICES = 64
_MOST_IMPROVEMENTS = 50


def draw_gains(
    rewards: Rewards,
    features: np.ndarray,
    states: np.ndarray,
    pending: np.ndarray,
    costs: np.ndarray,
    budget: float,
    gamma: float,
    draws: int,
    rng: Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The gains [draws, arms, active actions] of arms last in `states`, and their mean transitions.

    Where an arm's action there is `pending`, its gain is averaged over the states that may follow.
    With two actions a gain is the Whittle index. With more it is the action's advantage over
    doing nothing, when later actions are charged the price that minimises the Lagrangian dual.
    """
    events = rewards.events
    prior = Prior(events, _worth(rewards, gamma), features.shape[1])
    gains = np.empty((draws, len(states), len(costs) - 1), np.float32)
    shocks = rng.normal(size=(draws, len(rewards.error)))
    price, total = None, np.zeros(len(events.row))
    for draw, arms, chances in draw_arms(prior, features, draws, rng):
        P, R = events.transitions(chances), rewards.draw(chances, arms, shocks[draw], rng)
        total += chances.sum(1)
        now = P[np.arange(len(arms)), states[arms], pending[arms]]
        known = pending[arms] < 0
        now[known] = np.eye(P.shape[1])[states[arms][known]]
        if len(costs) == 2:
            indices, _ = estimate_indices(P[:, :, 0], P[:, :, 1], R[..., 0], R[..., 1], gamma)
            gains[draw, arms, 0] = np.vecdot(now, indices)
            continue
        if price is None:
            price = dual_price(P, R, now, costs, budget * len(arms) / len(states), gamma)
        q = _q_now(P, R - price * costs, now, gamma) + price * costs
        gains[draw, arms] = q[:, 1:] - q[:, :1]
    return gains, events.transitions(total[:, None])[0]


def q_values(P: np.ndarray, R: np.ndarray, gamma: float) -> np.ndarray:
    """Policy iteration on many small arms: P is [arms, S, A, S], and R and Q are [arms, S, A]."""
    arm, state = np.ogrid[: len(R), : R.shape[1]]
    policy = R.argmax(-1)
    for _ in range(_MOST_IMPROVEMENTS):
        taken = arm, state, policy
        values = np.linalg.solve(np.eye(R.shape[1]) - gamma * P[taken], R[taken][..., None])
        q = bellman_target(R, 0.0, gamma, np.einsum("asbt,at->asb", P, values[..., 0]))
        if (q.max(-1) - q[taken] <= 1e-10 * abs(q).max()).all():
            break
        policy = q.argmax(-1)
    return q


def dual_price(
    P: np.ndarray, R: np.ndarray, now: np.ndarray, costs: np.ndarray, budget: float, gamma: float
) -> float:
    """What a unit of budget is worth in later periods. `now` holds chances [arms, states]."""
    count, size, actions = R.shape
    arms = Arms("budget", np.zeros(count, np.int64), np.array([0, size]), costs[None], budget)
    prices = price_grid(arms, gamma, float(np.ptp(R)) or 1.0, _PRICES)
    each = np.arange(count)
    q = np.stack([_q_now(P, R - price * costs, now, gamma) for price in prices])
    return prices[best_context(q, prices, each, np.ones((count, actions), bool), budget, gamma)]


def _q_now(P: np.ndarray, R: np.ndarray, now: np.ndarray, gamma: float) -> np.ndarray:
    return np.einsum("as,asb->ab", now, q_values(P, R, gamma))


def _worth(rewards: Rewards, gamma: float) -> np.ndarray:
    """[states]: the value of each for the average arm, left alone."""
    usual = rewards.events.usual[:, None]
    P, R = rewards.events.transitions(usual), rewards.expected(usual)
    return q_values(P[:, :, :1], R[:, :, :1], max(gamma, 0.5)).ravel()
