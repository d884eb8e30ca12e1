"""Spending the budget, and what that is expected to gain over simpler ways."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from madqn.core.budget import allowance
from madqn.planning.knapsack import knapsack

INTERVAL = 0.05, 0.95
_KNAPSACK_WORK = 100_000


@dataclass(frozen=True, eq=False)
class Budget:
    amount: float
    costs: np.ndarray
    """[actions]. Action 0 is free."""
    candidates: np.ndarray
    """The arms that may be acted on. Of equal ones, the earlier is taken."""
    spend_all: bool

    def spend(self, gains: np.ndarray) -> np.ndarray:
        """The best action for each arm, from `gains` [arms, active actions]."""
        actions = np.zeros(len(gains), np.int64)
        if not len(self.candidates):
            return actions
        values = gains[self.candidates].astype(float)
        if len(self.costs) == 2:
            places = int(min(allowance(self.amount) / self.costs[1], len(values)))
            best = np.argsort(-values[:, 0], kind="stable")[:places]
            actions[self.candidates[best]] = self.spend_all | (values[best, 0] > 0)
            return actions
        if self.spend_all:
            values += (1 + 2 * abs(values).max()) * self.costs[1:] / self.costs[1:].min()
        values = np.column_stack([np.zeros(len(values)), values])
        actions[self.candidates] = knapsack(values, self.costs, self.amount, _KNAPSACK_WORK).choice
        return actions

    def chances(self, gains: np.ndarray) -> np.ndarray:
        """[arms]: the share of the draws in which an arm is among the best."""
        full = replace(self, spend_all=self.spend_all or len(self.costs) == 2)
        return np.mean([full.spend(draw) > 0 for draw in gains], axis=0)


def interval(draws: np.ndarray) -> np.ndarray:
    """Along the first axis. Weibull's quantiles cover what they claim even with few draws."""
    return np.quantile(draws, INTERVAL, axis=0, method="weibull")


def advantages(
    gains: np.ndarray, actions: np.ndarray, states: np.ndarray, budget: Budget
) -> tuple[pd.DataFrame, np.ndarray]:
    """The gain of `actions` over each simpler way, with its interval; and the best rule's actions.

    That rule sees only `states`, which may include a pending action: it serves them in the best
    order, and the arms within one at random.
    """
    candidates = budget.candidates
    members = np.maximum(np.bincount(states[candidates], minlength=states.max() + 1), 1)
    by_state = np.zeros((len(gains), len(members), gains.shape[2]))
    for draw, action in np.ndindex(len(gains), gains.shape[2]):
        sums = np.bincount(states[candidates], gains[draw, candidates, action], len(members))
        by_state[draw, :, action] = sums / members
    rule = budget.spend(by_state.mean(0)[states])
    (served,), (chosen,) = rule.nonzero(), actions.nonzero()
    # Random choice is given as much as the plan spends, so that holding back is not the gain.
    picks = min(budget.costs[actions].sum() / budget.costs[1:].mean(), len(candidates))
    totals = {
        "doing nothing": 0,
        "choosing at random": picks * gains[:, candidates].mean((1, 2)) if picks else 0,
        "the best rule by state": by_state[:, states[served], rule[served] - 1].sum(1),
    }
    own = gains[:, chosen, actions[chosen] - 1].sum(1, dtype=float)
    rows = {way: ((own - total).mean(), *interval(own - total)) for way, total in totals.items()}
    return pd.DataFrame.from_dict(rows, "index", columns=["gain", "low", "high"]), rule
