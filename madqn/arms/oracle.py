"""Everything that the true model says about a problem with arms, and about policies for it."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from madqn.arms.behaviour import Behaviour
from madqn.arms.dual import price_grid
from madqn.arms.joint import Joint
from madqn.arms.relaxation import Relaxation
from madqn.arms.rollouts import Effort, Rollouts
from madqn.core.errors import InputError
from madqn.core.memory import require_memory
from madqn.core.problem import Problem
from madqn.planning.chains import horizon
from madqn.planning.indices import NotIndexable, gittins_indices, whittle_indices
from madqn.planning.pivoting import TIE

_LONG_DISCOUNT = 0.999
"""Q per price needs a discount. This one stands in for gamma 1."""
_ROUNDING = 1e-6
_NEAR_PRICES = np.linspace(0.75, 1.25, 41)


class PolicyValues(NamedTuple):
    """One entry a seed. Means are over time, weighted by the discount."""

    value: np.ndarray
    """From the start; at gamma 1, the average reward per step."""
    half_width: np.ndarray
    """Of a 95% interval for the value; 0 where it is exact."""
    wrong_decisions: np.ndarray | None
    """The share of activations that the exact index policy would not make, ties aside."""
    price: np.ndarray | None
    budget_used: np.ndarray
    effort: np.ndarray
    """[seeds, states]: the mean level or, without levels, cost. NaN in a state never reached."""


class ArmsOracle:
    """Each figure is computed when it is first asked for."""

    def __init__(self, problem: Problem, gamma: float) -> None:
        assert problem.outcomes is not None
        if not 0 <= gamma <= 1:
            raise InputError(f"gamma must be from 0 to 1, not {gamma}.")
        self.problem, self.arms, self.gamma = problem, problem.arms, float(gamma)
        if self.arms.is_bandit:  # Indices are found on dense matrices.
            sizes = self.arms.sizes.astype(float)
            require_memory(32 * sizes @ sizes, f"Indexing arms of {sizes.max():,.0f} states")
        self._discount = self.gamma if gamma < 1 else _LONG_DISCOUNT
        self._single = Relaxation(problem.outcomes, problem.arms, self.gamma)
        self._joint = Joint(self._single)

    @property
    def exact_indices(self) -> np.ndarray | None:
        """[states], or None if the problem is no bandit or some type is not indexable."""
        return self._indices if isinstance(self._indices, np.ndarray) else None

    @property
    def failure(self) -> NotIndexable | None:
        return self._indices if isinstance(self._indices, NotIndexable) else None

    @property
    def upper_bound(self) -> float:
        return self._single.bound.value

    @property
    def price(self) -> float:
        """The price of the budget, at which the bound is reached."""
        return self._single.bound.price

    @cached_property
    def optimal_value(self) -> float | None:
        """None where the joint problem is too large, unless the Gittins policy is optimal."""
        if self.arms.coupling == "rested" and self.arms.budget == 1:
            return self.reference_value
        value = self._joint.optimal_value()
        return None if value is None else float(self._within_bound(value))

    @cached_property
    def random_value(self) -> float:
        """Of `random_arms` for a bandit, which is exact, and otherwise of `random_actions`."""
        if self.arms.is_bandit:
            value = self._single.value_of_chance(self.arms.budget / self.arms.count)
        else:
            nothing = np.empty((0, 0, 0)), np.empty(0)
            value = self._rollouts.follow_prices(*nothing, self._discount, False, "high").value
        return float(self._within_bound(value))

    @property
    def reference_value(self) -> float:
        return float(self.reference.value[0])

    @cached_property
    def reference(self) -> PolicyValues:
        """Of the exact index policy, or of the knapsack policy on exact Q.

        With exactly M arms active, that knapsack ranks them by their advantage at `price`.
        """
        if self.exact_indices is not None:
            return self.index_policy_value(self.exact_indices[None], "high")
        if self.arms.is_bandit:
            return self.index_policy_value(np.diff(self.exact_q([self.price]))[..., 0], "high")
        grid = price_grid(self.arms, self._discount, self._single.span)
        prices = np.union1d(grid, self.price * _NEAR_PRICES)
        return self.knapsack_policy_value(self.exact_q(prices)[None], prices[None], True, "high")

    def exact_q(self, prices: ArrayLike) -> np.ndarray:
        """[prices, states, actions], with price * cost charged and -inf for illegal actions."""
        prices = np.asarray(prices, float)
        require_memory(8 * len(prices) * self._single.legal.size, "Q at every price")
        return self._single.q_values(prices, self._discount)

    def index_policy_value(self, indices: ArrayLike, effort: Effort = "low") -> PolicyValues:
        """Of activating the arms with the highest `indices` [seeds, states], ties at random."""
        known: dict[bytes, Behaviour] = {}
        found = []
        for row in np.asarray(indices, float):
            order = np.unique(row, return_inverse=True)[1].astype(float)
            if order.tobytes() not in known:
                exact = self._joint.follow_indices(order, self._ranks)
                known[order.tobytes()] = exact or self._rollouts.follow_indices(
                    order, self._ranks, effort
                )
            found.append(known[order.tobytes()])
        values = self._gather(found)._replace(price=None)
        return values._replace(wrong_decisions=None) if self.exact_indices is None else values

    def knapsack_policy_value(
        self, q: ArrayLike, prices: ArrayLike, add_back: bool = True, effort: Effort = "low"
    ) -> PolicyValues:
        """Of `decide`: `q` is [seeds, contexts, states, actions], `prices` [seeds, contexts]."""
        found = []
        for table, grid in zip(np.array(q, float, order="C"), np.array(prices, float), strict=True):
            policy = table, np.ascontiguousarray(grid), self._discount, bool(add_back)
            exact = self._joint.follow_prices(*policy)
            found.append(exact or self._rollouts.follow_prices(*policy, effort))
        return self._gather(found)._replace(wrong_decisions=None)

    def report(self) -> dict[str, Any]:
        """What `madqn solve` prints, as plain Python values. Keys with no meaning are absent."""
        report: dict[str, Any] = {
            "optimal_value": self.optimal_value,
            "upper_bound": self.upper_bound,
            "value": self.reference_value,
            "value_half_width": float(self.reference.half_width[0]),
            "random_value": self.random_value,
            "price": self.price,
            "states": self.problem.state_labels and list(self.problem.state_labels),
        }
        if self.exact_indices is not None:
            report |= {"indexable": True, "exact_indices": self.exact_indices.tolist()}
        elif failure := self.failure:
            where = {"arm": failure.arm, "state": failure.state, "prices": list(failure.prices)}
            report |= {"indexable": False, "not_indexable": where | {"message": str(failure)}}
        else:
            efforts = self.reference.effort[0].tolist()
            report["budget_used"] = float(self.reference.budget_used[0])
            report["effort"] = [None if np.isnan(effort) else effort for effort in efforts]
        return {key: value for key, value in report.items() if value is not None}

    def _gather(self, found: list[Behaviour]) -> PolicyValues:
        value, half_width, usage, wrong, price = map(np.array, zip(*found, strict=True))
        levels = self.arms.cost if self.arms.levels is None else self.arms.levels
        time = usage.sum(2)
        effort = (usage * levels[self.arms.state_types]).sum(2) / np.where(time > 0, time, np.nan)
        used = (usage * self._single.cost).sum((1, 2))
        return PolicyValues(self._within_bound(value), half_width, wrong, price, used, effort)

    def _within_bound(self, value: ArrayLike) -> np.ndarray:
        """Where the bound is reached, rounding must not seem to pass it."""
        size = abs(self._single.rewards).max() * self.arms.count * horizon(self.gamma)
        excess = np.subtract(value, self.upper_bound)
        return np.where((excess > 0) & (excess < _ROUNDING * size), self.upper_bound, value)

    @cached_property
    def _rollouts(self) -> Rollouts:
        return Rollouts(self._single, self.problem.simulator)

    @cached_property
    def _ranks(self) -> np.ndarray:
        exact = np.zeros(len(self._single.start)) if self.exact_indices is None else self._indices
        return np.unique(np.negative(exact), return_inverse=True)[1]

    @cached_property
    def _indices(self) -> Any:
        """The indices; or where they fail; or None for a problem that is no bandit."""
        if not self.arms.is_bandit:
            return None
        indices = np.empty(len(self._single.start))
        for size in np.unique(self.arms.sizes):
            (kinds,) = (self.arms.sizes == size).nonzero()
            states = self.arms.first_states[kinds, None] + np.arange(size)
            (P0, P1), (R0, R1) = (
                self._dense(states),
                np.moveaxis(self._single.rewards[states], 2, 0),
            )
            try:
                if self.arms.coupling == "rested":
                    indices[states] = gittins_indices(P1, R1, self.gamma)
                else:
                    indices[states] = whittle_indices(P0, P1, R0, R1, self.gamma)
            except NotIndexable as error:
                return self._renamed(error, int(kinds[error.arm]))
        return _level_ties(indices, TIE * self._single.span)

    def _dense(self, states: np.ndarray) -> np.ndarray:
        """[2, types, size, size] for types of one size, whose `states` are [types, size]."""
        count, size = states.shape
        P = np.zeros((2, count * size, size))
        for action in range(2):
            entries = self._single.P[2 * states.ravel() + action].tocoo()
            P[action, entries.row, entries.col - states[entries.row // size, 0]] = entries.data
        return P.reshape(2, count, size, size)

    def _renamed(self, error: NotIndexable, kind: int) -> NotIndexable:
        names, labels = self.arms.names, self.problem.state_labels
        state = labels[self.arms.first_states[kind] + error.state] if labels else error.state
        name = names[kind] if names else kind
        return NotIndexable(name, str(state).removeprefix(f"{name}: "), error.prices)


def _level_ties(indices: np.ndarray, tolerance: float) -> np.ndarray:
    """Make indices equal that differ only by rounding, which must not decide between arms."""
    distinct, places = np.unique(indices, return_inverse=True)
    leaders = np.flatnonzero(np.diff(distinct, prepend=np.nan) <= tolerance)
    for at in leaders:
        distinct[at] = distinct[at - 1]
    return distinct[places]
