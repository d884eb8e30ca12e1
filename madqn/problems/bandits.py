"""The bandits of the two papers, and deadline scheduling."""

import numpy as np
from pydantic import PositiveInt

from madqn.core.memory import require_memory
from madqn.core.outcomes import Outcomes
from madqn.core.problem import Problem
from madqn.problems.options import Probability, TwoOrMore
from madqn.problems.own_arms import Arm, rested, restless

_BYTES_PER_STATE = 500
_TEN_STATES_PERCENT = (
    (20, 10, 30, 10, 30, 0, 0, 0, 0, 0),
    (0, 10, 20, 30, 25, 15, 0, 0, 0, 0),
    (0, 0, 15, 15, 25, 15, 30, 0, 0, 0),
    (0, 0, 0, 10, 30, 30, 25, 5, 0, 0),
    (0, 0, 0, 0, 10, 30, 30, 25, 5, 0),
    (0, 0, 0, 0, 0, 20, 10, 30, 10, 30),
    (30, 0, 0, 0, 0, 0, 20, 30, 10, 10),
    (25, 5, 0, 0, 0, 0, 0, 30, 10, 30),
    (15, 25, 30, 0, 0, 0, 0, 0, 15, 15),
    (30, 20, 10, 30, 0, 0, 0, 0, 0, 10),
)


def rested_3(arms: PositiveInt = 2, active: PositiveInt = 1) -> Problem:
    """The first rested bandit of MAQL section 5.1."""
    P = [[0.3, 0, 0.7], [0.3, 0.3, 0.4], [0.3, 0.3, 0.4]]
    arm = Arm.rested(P, 0.9 ** np.arange(1, 4), count=arms, start=_anywhere(3))
    return rested(arm, active, name="rested-3")


def rested_10(arms: PositiveInt = 5, active: PositiveInt = 1) -> Problem:
    """The second rested bandit of MAQL section 5.1."""
    P = np.divide(_TEN_STATES_PERCENT, 100)
    arm = Arm.rested(P, np.arange(1, 11) / 10, count=arms, start=_anywhere(10))
    return rested(arm, active, name="rested-10")


def circular(
    states: TwoOrMore = 4, stay: Probability = 0.6, arms: PositiveInt = 3, active: PositiveInt = 1
) -> Problem:
    """Acting moves up a ring and resting moves down. The first state pays -1, and the last +1."""
    require_memory(states * _BYTES_PER_STATE, f"An arm of {states:,} states")
    state, action = np.arange(states)[:, None, None], np.arange(2)[:, None]
    landing = (state + (2 * action - 1) * np.arange(2)) % states
    reward = 1.0 * (state == states - 1) - (state == 0)
    outcomes = Outcomes.collect(
        (states, 2), state, action, landing, [stay, 1 - stay], reward, start=_anywhere(states)
    )
    return restless(Arm(outcomes, np.arange(2.0), arms), active, name="circular")


def restart(arms: PositiveInt = 5, active: PositiveInt = 1) -> Problem:
    """A resting arm drifts up to states that pay less. Acting pays nothing and restarts it."""
    to_first, upwards = np.eye(5)[[0] * 5], np.eye(5)[[1, 2, 3, 4, 4]]
    P0, R0 = 0.9 * upwards + 0.1 * to_first, 0.9 ** np.arange(1, 6)
    arm = Arm.restless(P0, to_first, R0, 0, count=arms, start=_anywhere(5))
    return restless(arm, active, name="restart")


def deadline(arms: PositiveInt = 100, active: PositiveInt = 25) -> Problem:
    """Jobs with T steps left and B units of work. State (T, B) is 10 (T - 1) + B; 120 is empty."""
    jobs = [(time, work) for time in range(1, 13) for work in range(10)]
    arrival = np.append([0.7 / (12 * 9) * (work > 0) for _, work in jobs], 0.3)
    P, R = np.tile(arrival, (len(arrival), 2, 1)), np.zeros((len(arrival), 2))
    for state, (time, work) in enumerate(jobs):
        for action, left in enumerate((work, max(work - 1, 0))):
            R[state, action] = 0.5 * (work - left) - 0.2 * left**2 * (time == 1)
            if time > 1:
                P[state, action] = np.arange(len(arrival)) == jobs.index((time - 1, left))
    labels = [f"T={time} B={work}" for time, work in jobs] + ["empty"]
    arm = Arm.from_arrays(P, R, count=arms, start=arrival, state_labels=labels)
    return restless(arm, active, gamma=0.99, name="deadline")


def _anywhere(states: int) -> np.ndarray:
    return np.full(states, 1 / states)
