"""Problems from operations research, whose states have parts."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from madqn.core.errors import InputError
from madqn.core.problem import Problem
from madqn.problems.dynamics import Dynamics, apart, coins, joined, poisson
from madqn.problems.options import Probability, TwoOrMore

Cost = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Demand = Annotated[float, Field(gt=0, le=1e6)]


def lost_sales(
    lead: NonNegativeInt = 2,
    demand: Demand = 4.0,
    holding: Cost = 1.0,
    penalty: Cost = 4.0,
    capacity: PositiveInt = 20,
    max_order: PositiveInt = 8,
) -> Problem:
    """The state is the stock, then the `lead` orders under way, the next to arrive first."""
    law = poisson([demand], math.ceil(demand + 5 * math.sqrt(demand)))

    def result(state: np.ndarray, order: np.ndarray, drawn: np.ndarray) -> tuple:
        stock, arriving, *later = *apart(state), order
        surplus = stock - drawn[..., 0]
        left, short = np.maximum(surplus, 0), np.maximum(-surplus, 0)
        following = joined(np.minimum(left + arriving, capacity), *later)
        return following, -holding * left - penalty * short

    sizes = [capacity + 1] + [max_order + 1] * lead
    start = [min(round(2 * demand), capacity)] + [min(round(demand), max_order)] * lead
    return Dynamics(sizes, max_order + 1, start, lambda *_: law, result).problem("lost-sales")


def queues(
    arrivals: tuple[Probability, ...] = (0.2, 0.15, 0.1),
    services: tuple[Probability, ...] = (0.8, 0.5, 0.35),
    costs: tuple[Cost, ...] = (1.0, 2.5, 1.5),
    capacity: PositiveInt = 12,
) -> Problem:
    """One server chooses a queue. Every job that waits has its queue's cost, at each step."""
    count = len(arrivals)
    if not 1 < count == len(services) == len(costs):
        raise InputError("queues: arrivals, services and costs need one entry each for 2 or more.")

    def chances(state: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        return coins(joined(np.take(services, chosen), *arrivals))

    def result(state: np.ndarray, chosen: np.ndarray, drawn: np.ndarray) -> tuple:
        served = drawn[..., :1] * (chosen[..., None] == np.arange(count))
        following = np.minimum(np.maximum(state - served, 0) + drawn[..., 1:], capacity)
        return following, -state @ costs

    sizes, start = [capacity + 1] * count, [capacity // 3] * count
    return Dynamics(sizes, count, start, chances, result).problem("queues")


def sysadmin(
    machines: TwoOrMore = 10,
    failure: Probability = 0.05,
    contagion: Probability = 0.3,
    recovery: Probability = 0.05,
    reboot_cost: Cost = 0.75,
) -> Problem:
    """A ring. A machine fails with the chance `contagion` while the one before it is down.

    Action i reboots machine i, and the last action none.
    """

    def chances(up: np.ndarray, action: np.ndarray) -> np.ndarray:
        stays = 1 - np.where(np.roll(up, 1, -1), failure, contagion)
        rebooted = action[..., None] == np.arange(machines)
        return coins(np.where(rebooted, 1.0, np.where(up, stays, recovery)))

    def result(up: np.ndarray, action: np.ndarray, drawn: np.ndarray) -> tuple:
        return drawn, up.sum(-1) - reboot_cost * (action < machines)

    dynamics = Dynamics([2] * machines, machines + 1, [1] * machines, chances, result)
    return dynamics.problem("sysadmin")
