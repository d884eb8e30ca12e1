"""Six problems of control and economics, whose laws and rewards are mostly curved."""

import numpy as np

from madqn.problems.dynamics import Dynamics, apart, coins, joined, poisson


def tandem():
    """Two stations in a row. An action says whether to admit, and which of them a helper joins."""
    most, fare = 10, 12

    def chances(_, action):
        return coins(
            joined(0.55 * (action % 2), *(0.3 + 0.4 * (action // 2 == at) for at in (0, 1)))
        )

    def result(state, _, drawn):
        (first, second), (comes, *served) = apart(state), apart(drawn)
        moves, leaves = served[0] * (first > 0) * (second < most), served[1] * (second > 0)
        following = joined(np.minimum(first - moves + comes, most), second + moves - leaves)
        return following, fare * leaves - 0.4 * first - 0.8 * second

    return Dynamics([most + 1] * 2, 4, [0, 0], chances, result).problem("tandem", gamma=0.98)


def reservoir():
    """The state is the water and the season. A release earns its root, and a spill costs."""
    most, inflows, prices = 30, poisson([6, 3, 0.5, 2], 12), np.array([1, 2, 5, 3])
    turning = np.pad([0.7, 0.3], (0, 11))

    def chances(state, _):
        return joined(inflows[state[..., 1]], turning).swapaxes(-1, -2)

    def result(state, release, drawn):
        (water, season), (inflow, turns) = apart(state), apart(drawn)
        used = np.minimum(release, water)
        spill = (water - used + inflow - most).clip(min=0)
        following = joined(water - used + inflow - spill, (season + turns) % 4)
        return following, prices[season] * np.sqrt(used) - 2 * spill

    return Dynamics([most + 1, 4], 9, [15, 0], chances, result).problem("reservoir", gamma=0.97)


def fishery():
    """A stock with logistic growth, and a price that wanders. An action fishes in tenths."""
    most, wander = 50, np.pad([0.25, 0.5, 0.25], (0, 48))

    def chances(state, effort):
        left = state[..., 0] * (1 - effort / 10)
        growth = poisson(0.2 + left + 0.5 * left * (1 - left / 40), most)
        return joined(growth, wander).swapaxes(-1, -2)

    def result(state, effort, drawn):
        (stock, price), (grown, move) = apart(state), apart(drawn)
        return joined(grown, (price + move - 1).clip(0, 4)), effort * (stock * (2 + price) / 10 - 3)

    return Dynamics([most + 1, 5], 7, [20, 2], chances, result).problem("fishery")


def crossing():
    """Two roads share a light. Nobody passes in a step that switches it."""
    most, arrivals = 14, poisson([0.9, 0.5], 3)

    def result(state, switch, drawn):
        queues, green = state[..., :2], state[..., 2]
        passing = 3 * (green[..., None] == np.arange(2)) * (1 - switch[..., None])
        following = ((queues - passing).clip(min=0) + drawn).clip(max=most)
        return joined(*apart(following), green ^ switch), -(queues**2).sum(-1) / 10

    return Dynamics([most + 1] * 2 + [2], 2, [3, 3, 0], lambda *_: arrivals, result).problem(
        "crossing"
    )


def depot():
    """A depot orders 0, 4 or 8, and ships up to 4 to a shop. One number codes both."""
    demand = poisson([2.0], 7)

    def result(state, action, drawn):
        (held, shelf), order, asked = apart(state), action // 5 * 4, drawn[..., 0]
        shipped = np.minimum(action % 5, np.minimum(held, 10 - shelf))
        sold = np.minimum(shelf, asked)
        following = joined(np.minimum(held - shipped + order, 14), shelf - sold + shipped)
        return following, 6 * sold - 2 * order - 4 * (order > 0) - 0.1 * held - 0.5 * shelf

    return Dynamics([15, 11], 15, [6, 3], lambda *_: demand, result).problem("depot")


def epidemic():
    """Measures slow the cases, but tire people, and the tired comply less."""
    most, tiring = 40, np.arange(41) == np.arange(2)[:, None]

    def chances(state, measures):
        cases, fatigue = apart(state)
        spread = 1.3 - 0.2 * measures * (1 - fatigue / 10)
        return joined(poisson(1 + spread * cases, most), tiring.mean(0)).swapaxes(-1, -2)

    def result(state, measures, drawn):
        (cases, fatigue), (new, felt) = apart(state), apart(drawn)
        following = joined(new, (fatigue + felt * np.sign(measures - 2)).clip(0, 5))
        return following, -(cases**2) / 40 - measures**2 / 2

    return Dynamics([most + 1, 6], 5, [8, 0], chances, result).problem("epidemic")
