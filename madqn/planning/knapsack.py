"""The multiple-choice knapsack: one action an arm, the most value, the costs within a budget.

The linear relaxation gives a price, a choice and a bound. A search over the actions that lose
little at that price then closes the gap, unless it runs out of the work that it was allowed.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from madqn.core.arrays import as_numbers
from madqn.core.budget import ROUNDING, add, allowance, require_affordable
from madqn.core.errors import InputError
from madqn.core.jit import kernel, lean_kernel

_SAME = 2e-15
"""Sums of costs this close, as a share of the budget, differ only in the order of adding."""
_BRACKETS = 200
_WORK = 3_000_000


class Packing(NamedTuple):
    choice: np.ndarray
    """[arms]: an action for each."""
    value: float
    cost: float
    gap: float
    """No choice within the budget is worth more than `value + gap`. 0 if this one is the best."""


def knapsack(values: ArrayLike, costs: ArrayLike, budget: float, work: int = _WORK) -> Packing:
    """`values` is [arms, actions], with -inf for an illegal action; `costs` broadcasts to it.

    `work` limits the partial choices that the exact search may look at; the default takes up to
    a few hundredths of a second.
    """
    values, costs = (
        np.require(as_numbers(values, "values"), None, ["C", "W"]),
        as_numbers(costs, "costs"),
    )
    if values.ndim != 2 or not values.shape[1]:
        raise InputError(f"values must be [arms, actions], not {values.shape}.")
    try:
        costs = np.broadcast_to(costs, values.shape).copy()
    except ValueError:
        raise InputError(f"costs {costs.shape} do not fit values {values.shape}.") from None
    legal = values != -np.inf
    for name, array, wrong in (
        ("value", values, legal & ~np.isfinite(values)),
        ("cost", costs, legal & ~(np.isfinite(costs) & (costs >= 0))),
    ):
        for arm, action in np.argwhere(wrong)[:1]:
            raise InputError(f"Arm {arm}, action {action}: {array[arm, action]} is not a {name}.")
    for arm in np.flatnonzero(~legal.any(1))[:1]:
        raise InputError(f"Arm {arm} has no legal action: all its values are -inf.")
    require_affordable(np.where(legal, costs, np.inf).min(1).sum(), budget)

    costs[~legal] = 0
    choice = np.empty(len(values), np.int64)
    gap = pack(values, costs, float(min(budget, costs.sum())), work, choice)
    chosen = np.arange(len(values)), choice
    return Packing(choice, float(values[chosen].sum()), float(costs[chosen].sum()), gap)


@kernel
def pack(
    values: np.ndarray, costs: np.ndarray, budget: float, work: int, choice: np.ndarray
) -> float:
    """`knapsack` without its checks: write `choice`, and return the gap.

    If the budget cannot be met, each arm gets its cheapest action.
    """
    arms, actions = values.shape
    for arm in range(arms):
        cheapest, least, most = 0, np.inf, -np.inf
        for action in range(actions):
            cost, value = costs[arm, action], values[arm, action]
            if value > -np.inf and (cost < least or (cost == least and value > most)):
                cheapest, least, most = action, cost, value
        choice[arm] = cheapest

    limit = allowance(budget)
    ceilings, tops = np.empty(arms), np.empty(arms)
    price = _upgrade(values, costs, limit, ceilings, choice)
    bound = size = price * budget
    for arm in range(arms):
        best = _best_at(values, costs, arm, price, -np.inf, ceilings[arm], choice[arm])
        tops[arm] = values[arm, best] - price * costs[arm, best]
        size += abs(tops[arm])
        bound += tops[arm]

    noise = 10 * ROUNDING * size
    gap, before = bound - _total(values, choice), np.inf
    while noise < gap < before:
        _upgrade(values, costs, limit, ceilings, choice)
        gap, before = bound - _total(values, choice), gap
    if gap > noise and arms <= work:
        gap = _search(values, costs, price, tops, limit, gap, noise, work, choice)
    return gap if gap > noise else 0.0


@lean_kernel
def _total(table: np.ndarray, choice: np.ndarray) -> float:
    total = lost = 0.0
    for arm in range(len(choice)):
        total, lost = add(total, lost, table[arm, choice[arm]])
    return total


@lean_kernel
def _best_at(
    values: np.ndarray,
    costs: np.ndarray,
    arm: int,
    price: float,
    floor: float,
    ceiling: float,
    best: int,
) -> int:
    """The most value net of the charge, among `best` and actions costing `floor` to `ceiling`."""
    top = values[arm, best] - price * costs[arm, best]
    for action in range(values.shape[1]):
        cost = costs[arm, action]
        net = values[arm, action] - price * cost if (floor <= cost) & (cost <= ceiling) else -np.inf
        best = action if net > top else best
        top = net if net > top else top
    return best


@kernel
def _upgrade(
    values: np.ndarray, costs: np.ndarray, limit: float, ceilings: np.ndarray, choice: np.ndarray
) -> float:
    """Spend what `choice` leaves of the budget as the relaxation would, and return its price.

    `choice` is within the budget and `rich` is beyond it. The price at which they are worth the
    same gives a third choice, which replaces one of them, until there is none in between.
    """
    arms = len(choice)
    scratch = np.empty((3, arms), np.int64)
    rich, middle, undecided = scratch[0], scratch[1], scratch[2]
    slack = limit - _total(costs, choice)
    count, price = 0, 0.0
    for arm in range(arms):
        floor = costs[arm, choice[arm]]
        ceilings[arm] = floor + slack
        rich[arm] = _best_at(values, costs, arm, 0.0, floor, ceilings[arm], choice[arm])
        undecided[count] = arm
        count += rich[arm] != choice[arm]

    for _ in range(_BRACKETS):
        gain = extra = step = lost = 0.0
        for at in range(count):
            arm = undecided[at]
            gain += values[arm, rich[arm]] - values[arm, choice[arm]]
            extra += costs[arm, rich[arm]] - costs[arm, choice[arm]]
        if extra <= max(slack, 0.0):
            break
        price = gain / extra
        new_low = new_high = False
        for at in range(count):
            arm = undecided[at]
            floor, ceiling = costs[arm, choice[arm]], costs[arm, rich[arm]]
            middle[arm] = _best_at(values, costs, arm, price, floor, ceiling, choice[arm])
            step, lost = add(step, lost, costs[arm, middle[arm]] - floor)
            new_low |= middle[arm] != choice[arm]
            new_high |= middle[arm] != rich[arm]
        if not (new_low and new_high):
            break
        fits, left = step <= slack, 0
        for at in range(count):
            arm = undecided[at]
            choice[arm] = middle[arm] if fits else choice[arm]
            rich[arm] = rich[arm] if fits else middle[arm]
            undecided[left] = arm
            left += rich[arm] != choice[arm]
        count, slack = left, slack - step * fits

    spent, lost = _total(costs, choice), 0.0
    for at in range(count):
        arm = undecided[at]
        extra = costs[arm, rich[arm]] - costs[arm, choice[arm]]
        if spent + extra <= limit:
            spent, lost = add(spent, lost, extra)
            choice[arm] = rich[arm]
    return price


@kernel
def _search(
    values: np.ndarray,
    costs: np.ndarray,
    price: float,
    tops: np.ndarray,
    limit: float,
    gap: float,
    noise: float,
    work: int,
    choice: np.ndarray,
) -> float:
    """Improve `choice` by dynamic programming over changes to it, and return the gap left.

    A node is a set of changes to the arms so far. The front holds, in order of cost, the nodes
    that no other beats in both cost and value. A choice falls short of the bound by what its
    actions lose against `tops` plus the price of its unspent budget, so a node that has lost as
    much as the gap is dropped.
    """
    arms, actions = values.shape
    slack = limit - _total(costs, choice)
    # The most that the arms from each one on can still save, and can still spend.
    saving, spending = np.zeros(arms + 1), np.zeros(arms + 1)
    for arm in range(arms - 1, -1, -1):
        low = high = held = costs[arm, choice[arm]]
        for action in range(actions):
            if tops[arm] - values[arm, action] + price * costs[arm, action] < gap:
                low, high = min(low, costs[arm, action]), max(high, costs[arm, action])
        saving[arm], spending[arm] = saving[arm + 1] + held - low, spending[arm + 1] + high - held

    extras, gains = np.empty(work + 1), np.empty(work + 1)
    parents, changes = np.empty(work + 1, np.int64), np.empty(work + 1, np.int64)
    lists = np.empty((3, work + 1), np.int64)
    extras[0] = gains[0] = lists[0, 0] = 0
    front, size, nodes, best = 0, 1, 1, 0
    held_loss = 0.0
    for arm in range(arms):
        held = choice[arm]
        held_loss += tops[arm] - values[arm, held] + price * costs[arm, held]
        if saving[arm] == saving[arm + 1] and spending[arm] == spending[arm + 1]:
            continue
        merged, spare, length = (front + 1) % 3, (front + 2) % 3, 0
        for action in range(actions):
            left = gap - gains[best]
            loss = tops[arm] - values[arm, action] + price * costs[arm, action]
            if loss >= left or left <= noise or work < 0:
                continue
            work -= size + length
            first = nodes
            for node in lists[front, : size * (work >= 0)]:
                extra = extras[node] + (costs[arm, action] - costs[arm, held])
                gain = gains[node] + (values[arm, action] - values[arm, held])
                unspent = max(slack - extra - spending[arm + 1], 0.0)
                lost = held_loss - gain + price * (extra + unspent)
                if lost < left and extra - saving[arm + 1] <= slack:
                    extras[nodes], gains[nodes] = extra, gain
                    parents[nodes], changes[nodes] = node, arm * actions + action
                    best = nodes if extra <= slack and gain > gains[best] else best
                    nodes += 1
            length = _merge(
                lists[merged, :length], first, nodes, extras, gains, limit, lists[spare]
            )
            merged, spare = spare, merged
        front, size = merged, length

    gap -= gains[best]
    while best:
        choice[changes[best] // actions] = changes[best] % actions
        best = parents[best]
    return gap if work < 0 else 0.0


@lean_kernel
def _merge(
    old: np.ndarray,
    new: int,
    end: int,
    extras: np.ndarray,
    gains: np.ndarray,
    limit: float,
    front: np.ndarray,
) -> int:
    """Write the front of the nodes in `old` and those from `new` to `end`; return its length."""
    at = length = 0
    while at < len(old) or new < end:
        from_old = new == end or (at < len(old) and extras[old[at]] <= extras[new])
        node = old[at] if from_old else new
        at, new = at + from_old, new + (not from_old)
        if length == 0 or gains[node] > gains[front[length - 1]]:
            same_cost = length > 0 and extras[node] - extras[front[length - 1]] < _SAME * limit
            length += not same_cost
            front[length - 1] = node
    return length
