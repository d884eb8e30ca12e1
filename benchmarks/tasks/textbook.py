"""Six classic problems of operations research, in their textbook forms.

Their numbers are such that no one action, taken in every state, is a good policy.
"""

from dataclasses import replace

import numpy as np
from scipy import stats

from madqn.problems.dynamics import Dynamics, apart, joined, poisson


def admission():
    """Calls of three classes share a link of 10 lines. Time is uniformised.

    The state is the calls of each class, and the class that asks for a line, or 3 for none.
    """
    lines, fares = 10, np.array([1.0, 3.0, 9.0])
    arrivals, hang_ups = np.array([3.6, 3.2, 2.8]), np.array([0.6, 0.5, 0.4])
    classes = np.arange(3)

    def admitted(state, accept):
        has_room = state[..., :3].sum(-1) < lines
        return (state[..., 3:] == classes) * (accept * has_room)[..., None]

    def chances(state, accept):
        leaving = (state[..., :3] + admitted(state, accept)) * hang_ups
        idle = (lines * hang_ups.max() - leaving.sum(-1)).clip(min=0)
        rates = joined(*arrivals, *apart(leaving), idle)
        return (rates / rates.sum(-1, keepdims=True))[..., None, :]

    def result(state, accept, event):
        new = admitted(state, accept)
        calls = (state[..., :3] + new - (event == 3 + classes)).clip(min=0)
        return joined(*apart(calls), np.minimum(event[..., 0], 3)), new @ fares

    dynamics = Dynamics([lines + 1] * 3 + [4], 2, [0, 0, 0, 3], chances, result)
    return dynamics.problem("admission", gamma=0.99, time_limit=500)


def maintenance():
    """Four components in series wear out. Any of them may be replaced, for one set-up cost."""
    failed, wear = 4, poisson([0.3, 0.4, 0.5, 0.6], 2)
    set_up, preventive, corrective, downtime = 8, 3, 10, 30

    def result(state, action, worn):
        replaced = action[..., None] >> np.arange(4) & 1
        kept = state * (1 - replaced)
        cost = (replaced * np.where(state == failed, corrective, preventive)).sum(-1)
        cost += set_up * (action > 0) + downtime * (kept == failed).any(-1)
        return np.minimum(kept + worn, failed), -cost

    return Dynamics([failed + 1] * 4, 16, [0] * 4, lambda *_: wear, result).problem("maintenance")


def pricing():
    """Twenty units to sell in 30 periods, to Poisson demand that falls exponentially in price."""
    units, periods, prices = 20, 30, np.arange(5, 45, 5)
    demand = poisson(4 * np.exp(-prices / 10), 10)[:, None]

    def result(state, action, drawn):
        stock, left = apart(state)
        sold = np.minimum(stock, drawn[..., 0]) * (left > 0)
        return joined(stock - sold, np.maximum(left - 1, 0)), prices[action] * sold

    sizes, start = [units + 1, periods + 1], [units, periods]
    dynamics = Dynamics(sizes, len(prices), start, lambda _, action: demand[action], result)
    problem = dynamics.problem("pricing", gamma=1.0, time_limit=periods)
    ends = (problem.observations.decode_all(problem.outcomes.next_state) == 0).any(1)
    return replace(problem, outcomes=replace(problem.outcomes, terminated=ends))


def perishables():
    """Platelets keep for three days, and the oldest sell first. An order arrives the next morning.

    The state is the stock by age, the oldest first. Demand is gamma, of mean 4 and deviation 2.
    """
    most, delivery, holding, shortage, waste = 10, 10, 1, 20, 5
    demand = np.diff(stats.gamma(4).cdf(np.arange(16) + 0.5), prepend=0, append=1)[None]

    def result(state, order, drawn):
        unsold = (state.cumsum(-1) - drawn).clip(0, state)
        expired, *kept = apart(unsold)
        short = (drawn[..., 0] - state.sum(-1)).clip(min=0)
        cost = delivery * (order > 0) + holding * sum(kept) + shortage * short + waste * expired
        return joined(*kept, order), -cost

    dynamics = Dynamics([most + 1] * 3, most + 1, [0, 0, 4], lambda *_: demand, result)
    return dynamics.problem("perishables", gamma=0.99)


def car_rental():
    """Jack's two sites of up to 20 cars. Up to 5 move overnight, at 2 each, and a rental pays 10.

    A day pays its expected rent, which keeps the list of outcomes to two million.
    """
    most, moves = 20, np.arange(-5, 6)
    rentals, evenings = map(np.array, zip(_site(most, 3, 3), _site(most, 4, 2), strict=True))
    sites = np.arange(2)

    def morning(state, action):
        return state + moves[action][..., None] * np.array([-1, 1])

    def chances(state, action):
        cars = morning(state, action)
        return evenings[sites, cars.clip(0, most)] * (cars >= 0)[..., None]

    def result(state, action, drawn):
        rented = rentals[sites, morning(state, action).clip(0, most)].sum(-1)
        return drawn, 10 * rented - 2 * abs(moves[action])

    dynamics = Dynamics([most + 1] * 2, len(moves), [10, 10], chances, result)
    return dynamics.problem("car-rental", gamma=0.9)


def _site(most, requests, returns):
    """For each number of cars in the morning: the mean rented, and the law of the evening's."""
    cars, asked, back = np.ogrid[: most + 1, : 2 * most + 1, : 2 * most + 1]
    chance = np.outer(poisson(requests, 2 * most), poisson(returns, 2 * most))
    rented = np.minimum(cars, asked)
    evening = np.minimum(cars - rented + back, most)
    laws = [np.bincount(own.ravel(), chance.ravel(), most + 1) for own in evening]
    return (rented * chance).sum((1, 2)), laws


def battery():
    """Buy or sell up to 2 units an hour, of 10, and lose a tenth each way.

    The price is a daily cycle plus an AR(1) process on 9 levels. The state is the charge, that
    level and the hour.
    """
    capacity, efficiency, flows = 10, 0.9, np.arange(-2, 3)
    levels, cycle = np.linspace(-20, 20, 9), 40 - 12 * np.cos((np.arange(24) - 4) * np.pi / 12)
    below = stats.norm.cdf((levels[:-1] + levels[1:]) / 2, 0.85 * levels[:, None], 5)
    chain = np.diff(below, prepend=0, append=1)[:, None]

    def result(state, action, drawn):
        charge, level, hour = apart(state)
        stored = (charge + flows[action]).clip(0, capacity) - charge
        bought = np.where(stored > 0, stored / efficiency, stored * efficiency)
        following = joined(charge + stored, drawn[..., 0], (hour + 1) % 24)
        return following, -bought * (cycle[hour] + levels[level])

    sizes = [capacity + 1, len(levels), 24]
    dynamics = Dynamics(sizes, len(flows), [0, 4, 0], lambda state, _: chain[state[..., 1]], result)
    return dynamics.problem("battery", gamma=0.99, time_limit=7 * 24)
