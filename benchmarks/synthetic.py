"""Logs with a known truth, for checking plans.

A family draws the transitions [arms, states, 2, states] of a population in which higher states
are better. None is of the form that the planner's prior has.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np
import pandas as pd
from numpy.random import Generator

Policy = Literal["random", "bad state", "worst arms", "leaning"]


def ladder(rng: Generator, arms: int, states: int) -> np.ndarray:
    """Each arm has its own chances of a step up and down, and the action shifts them."""
    up, down, effect = rng.beta(2, 4, arms), rng.beta(2, 6, arms), rng.uniform(0, 0.5, arms)
    return _pair(_steps(up, down, states), _steps(_raise(up, effect), down * (1 - effect), states))


def types(rng: Generator, arms: int, states: int) -> np.ndarray:
    """Arms recover by themselves, can be persuaded, or cannot be helped."""
    means = np.array([[0.7, 0.1, 0.1], [0.25, 0.25, 0.55], [0.08, 0.55, 0.06]])
    mean = means[rng.choice(3, arms, p=[0.4, 0.3, 0.3])]
    up, down, effect = rng.beta(20 * mean, 20 * (1 - mean)).T
    return _pair(_steps(up, down, states), _steps(_raise(up, effect), down * (1 - effect), states))


def scattered(rng: Generator, arms: int, states: int) -> np.ndarray:
    """Every row is drawn apart from the others; the action may lift an arm to the top."""
    weights = rng.gamma(3 / states + 2 * np.eye(states), size=(arms, states, states))
    passive = weights / weights.sum(-1, keepdims=True)
    return _pair(passive, _towards(passive, np.eye(states)[-1], rng.beta(2, 6, arms)))


def graded(rng: Generator, arms: int, states: int) -> np.ndarray:
    """The next state is a noisy grade of the present one, the arm's health and the action."""
    health, effect = rng.standard_t(5, arms) * 0.7, rng.lognormal(-0.4, 0.6, arms)
    level = health[:, None] + np.linspace(-1, 1.5, states)
    cuts = np.linspace(-2, 2, states + 1)[1:-1]

    def grades(level: np.ndarray) -> np.ndarray:
        return np.diff(1 / (1 + np.exp(level[..., None] - cuts)), prepend=0, append=1)

    return _pair(grades(level), grades(level + effect[:, None]))


def ordered(rng: Generator, arms: int, states: int) -> np.ndarray:
    """Uniform rows, sorted so that a higher state and the action both do better."""
    below = np.sort(rng.random((arms, states, 2, states - 1)))
    return np.diff(-np.sort(np.sort(-below, axis=1), axis=2), prepend=0, append=1)


def responders(rng: Generator, arms: int, states: int) -> np.ndarray:
    """A third of the arms respond strongly, more often the frail ones; the rest hardly do."""
    frailty = rng.random(arms)
    responds = rng.random(arms) < 0.1 + 0.5 * frailty
    effect = np.where(responds, rng.uniform(0.3, 0.6, arms), rng.uniform(0.02, 0.2, arms))
    passive = _steps(0.55 - 0.4 * frailty, rng.uniform(0.05, 0.2, arms) + 0.2 * frailty, states)
    return _pair(passive, _towards(passive, np.eye(states)[-1], effect))


def wear(rng: Generator, arms: int, states: int) -> np.ndarray:
    """Machines wear at their own rate, which differs by state, and a repair may fail."""
    rate = rng.gamma(3, 0.06, (arms, 1)) * rng.lognormal(0, 0.3, (arms, states))
    passive = _steps(rng.uniform(0.02, 0.15, arms), 1 - np.exp(-rate), states)
    return _pair(passive, _towards(passive, np.eye(states)[-1], rng.beta(5, 3, arms)))


def hump(rng: Generator, arms: int, states: int) -> np.ndarray:
    """The action does most for arms of middling health."""
    health = rng.beta(1.5, 1.5, arms)
    effect = (0.08 + 1.6 * health * (1 - health)) * rng.uniform(0.4, 1.3, arms)
    up, down = 0.1 + 0.6 * health, (0.5 - 0.4 * health) * rng.uniform(0.7, 1.3, arms)
    return _pair(_steps(up, down, states), _steps(_raise(up, effect), down * (1 - effect), states))


FAMILIES: dict[str, Callable[[Generator, int, int], np.ndarray]] = {
    family.__name__: family
    for family in (ladder, types, scattered, graded, ordered, responders, wear, hump)
}


def state_values(states: int) -> np.ndarray:
    return np.linspace(0, 1, states)


def first_states(P: np.ndarray) -> np.ndarray:
    """[arms, states]: the chances of each arm's first state, after 4 periods left alone."""
    return np.linalg.matrix_power(P[:, :, 0], 4).mean(1)


def simulate(
    P: np.ndarray, periods: int, budget: int, rng: Generator, policy: Policy = "random"
) -> pd.DataFrame:
    """A log in which `budget` arms a period took an action other than 0.

    `worst arms` picks among the fifth of the arms that do worst when left alone; `leaning`
    favours those, but may pick any.
    """
    arms, states, actions, _ = P.shape
    chances = first_states(P)
    standing = (chances @ state_values(states)).argsort().argsort() / arms
    state = _sample(chances, rng)
    history = np.zeros((2, periods, arms), np.int8)
    for period in range(periods):
        favour = {
            "random": 0,
            "bad state": -2.0 * state / (states - 1),
            "worst arms": 100.0 * (standing < 0.2),
            "leaning": -6 * standing,
        }[policy]
        action = np.zeros(arms, int)
        chosen = np.argsort(favour + rng.gumbel(size=arms))[arms - budget :]
        action[chosen] = rng.integers(1, actions, budget)
        history[:, period] = state, action
        state = _sample(P[np.arange(arms), state, action], rng)
    time, arm = np.indices((periods, arms)).reshape(2, -1)
    state, action = history.reshape(2, -1)
    reward = state_values(states)[state]
    return pd.DataFrame(dict(arm=arm, time=time, state=state, action=action, reward=reward))  # noqa: C408


def _sample(chances: np.ndarray, rng: Generator) -> np.ndarray:
    return (chances.cumsum(1)[:, :-1] < rng.random((len(chances), 1))).sum(1)


def _steps(up: np.ndarray, down: np.ndarray, states: int) -> np.ndarray:
    """A walk of one step at a time, from chances that are [arms] or [arms, states]."""
    up, down = (chance.reshape(len(chance), -1, 1) for chance in (up, down))
    moves = up * np.eye(states, k=1) + down * np.eye(states, k=-1)
    moves /= np.maximum(moves.sum(-1, keepdims=True), 1)
    return moves + np.eye(states) * np.maximum(1 - moves.sum(-1, keepdims=True), 0)


def _raise(chance: np.ndarray, effect: np.ndarray) -> np.ndarray:
    return chance + effect * (1 - chance)


def _towards(rows: np.ndarray, target: np.ndarray, share: np.ndarray) -> np.ndarray:
    return rows + share[:, None, None] * (target - rows)


def _pair(passive: np.ndarray, active: np.ndarray) -> np.ndarray:
    return np.stack([passive, active], axis=2)
