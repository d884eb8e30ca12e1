"""Q as a table."""

import numpy as np
import torch
from torch import Tensor

from madqn.agents.learner import Learner
from madqn.agents.settings import AgentSettings, TableSettings
from madqn.agents.tabular import arms, episodes, rehearsal
from madqn.agents.tabular.updates import Rate, Table
from madqn.arms.spending import Budget, budget_of, spend_all
from madqn.core.pricing import Pricing
from madqn.core.problem import Problem
from madqn.core.trees import as_arrays

_REHEARSALS, _MOST_REHEARSED = 200, 10_000_000
"""A table's update is so cheap that it makes this many for each of a network's, up to a limit."""


class TableLearner(Learner):
    """On one MDP. The kernels work on NumPy views of its tensors."""

    def __init__(self, problem: Problem, settings: AgentSettings, pricing: Pricing) -> None:
        super().__init__(problem, settings, pricing)
        assert problem.state_count
        self.q = pricing.prices.new_zeros(*pricing.prices.shape[:2], *problem.legal.shape)
        self._arrays = as_arrays(self.experience)
        q, prices, cost, references, counts = as_arrays(
            (self.q, pricing.prices, pricing.cost, pricing.references, pricing.counts)
        )
        self._table = Table(
            q,
            prices,
            cost,
            references,
            counts,
            pricing.is_relative(settings.gamma),
            _rate(settings.table),
            self.rules,
            settings.guided,
            settings.table.dyna_updates * (settings.algo == "dyna"),
        )
        active = int(problem.arms.budget) * pricing.indexed
        rested, scratch = pricing.rule == "gittins", np.empty(problem.state_count * pricing.indexed)
        self._bandit = arms.Bandit(problem.arms.types, active, rested, scratch)

    def act(self) -> None:
        episodes.observe_and_act(self._table, self._arrays, False, True)

    def observe(self, then_act: bool) -> None:
        episodes.observe_and_act(self._table, self._arrays, True, then_act)

    def simulate(self) -> None:
        episodes.simulate(self._table, self._arrays, self.problem.simulator, False)

    def simulate_chosen(self) -> None:
        episodes.simulate(self._table, self._arrays, self.problem.simulator, True)

    def rehearse(self, updates: int, supported: Tensor | None) -> None:
        visits, types = self.experience.visitation.visits, self.problem.arms.state_types
        counted, work = visits.clone(), self.problem.arms.informative * self.q.shape[1]
        visits.zero_()
        steps = min(_REHEARSALS * updates, _MOST_REHEARSED // work)
        rehearsal.rehearse(self._table, self._bandit, self._arrays, types, steps)
        visits.copy_(counted)

    def q_values(self, observations: Tensor) -> Tensor:
        return self._completed(self.q[:, :, observations], observations)

    def q_here(self) -> Tensor:
        return self.q[torch.arange(len(self.q)), 0, self.experience.actor.observation[:, 0]]

    def fit(self, states: Tensor, targets: Tensor, mask: Tensor) -> None:
        self.q[:, :, states] = targets.where(mask, self.q[:, :, states])

    def saved(self) -> dict[str, Tensor]:
        return super().saved() | {"q": self.q}


class ArmsTableLearner(TableLearner):
    def act(self) -> None:
        if self.pricing.indexed:
            arms.activate(self._table, self._bandit, self._arrays)
        else:
            spend_all(self._table.q, self._budget, self.rules, self._arrays.actor)

    def observe(self, then_act: bool) -> None:
        arms.observe(self._table, self._bandit, self._arrays)

    def simulate(self) -> None:
        parts = self._table, self._bandit, self._arrays, self.problem.simulator
        if self.pricing.indexed:
            arms.simulate_indices(*parts)
        else:
            arms.simulate_budget(*parts, self._budget)

    @property
    def _budget(self) -> Budget:
        return budget_of(self.problem, self.pricing, self.settings.prices.add_back)


def _rate(settings: TableSettings) -> Rate:
    horizon, stair, power = {
        "constant": (0, 1, 0.0),
        "polynomial": (0, 1, settings.power),
        "horizon": (settings.horizon, 1, 1.0),
        "staircase": (0, settings.horizon, 1.0),
    }[settings.rate]
    return Rate(settings.alpha, horizon, stair, power, settings.clock == "local")
