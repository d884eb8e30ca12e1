"""One decision under a budget: the price from the dual, then the knapsack (talk Eq. 11)."""

from functools import partial

import numpy as np

from madqn.core.arms import Arms
from madqn.core.jit import kernel, lean_kernel
from madqn.planning.knapsack import pack

PRICES = 24

_WORK = 4_000
"""Enough for the exact knapsack of a few arms. With many arms the gap is small without it."""
_FULL_SCAN = 100_000
"""Entries of Q. With more in play, the dual is taken to be convex, as the exact one is."""
_LOWEST = 0.03


def price_grid(arms: Arms, gamma: float, span: float, count: int = PRICES) -> np.ndarray:
    """[count] rising prices, in proportion to `span`, the highest reward less the lowest.

    After 0 they rise by a constant factor, from a small share of the span per unit of the dearest
    action to a price that the dual's minimum cannot exceed: either the spare budget is worth more
    than all arms can gain, or no step up in cost can pay for itself.
    """
    steps = np.diff(np.sort(arms.cost, axis=1), axis=1)
    if not steps.any():
        return np.linspace(0, span, count)
    spare = arms.budget - arms.cost.min(1)[arms.types].sum()
    horizon = 1 / max(1 - gamma, 1e-3)
    top = horizon / steps[steps > 0].min()
    if spare > 0:
        top = min(top, arms.count / spare)
    bottom = _LOWEST * min(1 / steps.sum(1).max(), top)
    return span * np.append(0, np.geomspace(top, bottom, count - 1)[::-1])


@partial(kernel, _nrt=True)  # It allocates, even when a lean kernel calls it.
def decide(
    q: np.ndarray,
    prices: np.ndarray,
    arm_states: np.ndarray,
    arm_types: np.ndarray,
    cost: np.ndarray,
    legal: np.ndarray,
    budget: float,
    gamma: float,
    add_back: bool,
    out_actions: np.ndarray,
) -> float:
    """Write an action for each arm, within the budget, and return the price behind them.

    `q` is [contexts, states, actions], with one of the rising `prices` a context. `cost` is
    [types, actions] and `legal` is [states, actions]. Q already charges the price for this step's
    action, and the knapsack charges for it again; `add_back` undoes the first charge.
    """
    context = best_context(q, prices, arm_states, legal, budget, gamma)
    refund = prices[context] if add_back else 0.0
    shape = len(arm_states), q.shape[2]
    values, costs = np.empty(shape), np.empty(shape)
    for arm in range(len(arm_states)):
        state, kind = arm_states[arm], arm_types[arm]
        for action in range(q.shape[2]):
            costs[arm, action] = cost[kind, action]
            value = q[context, state, action] + refund * cost[kind, action]
            values[arm, action] = value if legal[state, action] else -np.inf
    choice = np.empty(len(arm_states), np.int64)
    pack(values, costs, float(budget), np.int64(_WORK), choice)
    for arm in range(len(choice)):
        out_actions[arm] = choice[arm]
    return prices[context]


@kernel
def best_context(
    q: np.ndarray,
    prices: np.ndarray,
    arm_states: np.ndarray,
    legal: np.ndarray,
    budget: float,
    gamma: float,
) -> int:
    """The context whose price minimises the dual. Needs gamma below 1."""
    counts = np.zeros(q.shape[1], np.int64)
    occupied, distinct = np.empty(len(arm_states), np.int64), 0
    for state in arm_states:
        occupied[distinct] = state
        distinct += counts[state] == 0
        counts[state] += 1
    states, income = occupied[:distinct], budget / (1 - gamma)

    low, high = 0, len(prices) - 1
    while low < high and (high - low) * distinct * q.shape[2] > _FULL_SCAN:
        middle = (low + high) // 2
        saved = _worth(q, middle, states, counts, legal)
        saved -= _worth(q, middle + 1, states, counts, legal)
        if saved > (prices[middle + 1] - prices[middle]) * income:
            low = middle + 1
        else:
            high = middle
    best, least = low, np.inf
    for context in range(low, high + 1 if low < high else low):
        dual = _worth(q, context, states, counts, legal) + prices[context] * income
        if dual < least:
            best, least = context, dual
    return best


@lean_kernel
def _worth(
    q: np.ndarray, context: int, states: np.ndarray, counts: np.ndarray, legal: np.ndarray
) -> float:
    total = 0.0
    for state in states:
        best = -np.inf
        for action in range(q.shape[2]):
            value = q[context, state, action] if legal[state, action] else -np.inf
            best = value if value > best else best
        total += counts[state] * best
    return total
