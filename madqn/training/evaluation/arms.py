"""Measuring a learner on a problem with arms."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from madqn.agents.learner import Learner
from madqn.arms.oracle import ArmsOracle, PolicyValues
from madqn.arms.rollouts import Effort
from madqn.core.problem import Problem
from madqn.training.evaluation.measures import Measures, share_of_gap


class ArmsEvaluator:
    def __init__(self, learner: Learner, problem: Problem) -> None:
        self.learner = learner
        self.oracle = ArmsOracle(problem, learner.settings.gamma)

    @cached_property
    def constants(self) -> Measures:
        names = ("optimal_value", "upper_bound", "reference_value", "random_value", "exact_indices")
        values = {name: getattr(self.oracle, name) for name in names}
        return {
            name: np.asarray(value).tolist() for name, value in values.items() if value is not None
        }

    def __call__(self, seeds: Sequence[int], final: bool) -> list[Measures]:
        learner = self.learner
        effort: Effort = "high" if final else "low"
        if not learner.pricing.indexed:
            return self._of_knapsack(list(seeds), effort)
        indices = learner.pricing.indices(learner.settings.gamma).numpy(force=True)[list(seeds)]
        found, exact = self.oracle.index_policy_value(indices, effort), self.oracle.exact_indices
        measures = [
            self._of_value(found, at) | {"indices": own.tolist()} for at, own in enumerate(indices)
        ]
        if exact is not None and found.wrong_decisions is not None:
            for own, error, wrong in zip(
                measures, abs(indices - exact).mean(1), found.wrong_decisions, strict=True
            ):
                own |= {"index_error": float(error), "wrong_decisions": float(wrong)}
        return measures

    def _of_knapsack(self, seeds: list[int], effort: Effort) -> list[Measures]:
        learner = self.learner
        q, prices = (
            learner.all_q_values()[seeds],
            learner.pricing.prices.numpy(force=True)[seeds, :, 0],
        )
        found = self.oracle.knapsack_policy_value(
            q, prices, learner.settings.prices.add_back, effort
        )
        assert found.price is not None
        return [
            self._of_value(found, at)
            | {"price": float(found.price[at]), "budget_used": float(found.budget_used[at])}
            | {"effort": found.effort[at].tolist()}
            for at in range(len(seeds))
        ]

    def _of_value(self, found: PolicyValues, at: int) -> Measures:
        value, known = float(found.value[at]), self.constants
        measures = {"value": value}
        if found.half_width[at]:
            measures["value_interval"] = float(found.half_width[at])
        for name, best in (("score", "optimal_value"), ("gap_closed", "reference_value")):
            if best in known:
                measures |= share_of_gap(name, value, known["random_value"], known[best])
        return measures
