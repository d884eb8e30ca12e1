"""Q as a table."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from madqn.core.config import Config
from madqn.core.experience import Experience
from madqn.core.learner import Learner
from madqn.core.pricing import Pricing
from madqn.core.problem import Problem
from madqn.core.trees import as_arrays
from madqn.planning.deciding import budget_of
from madqn.tabular import arms, episodes
from madqn.tabular.updates import Rate, Table


class TableState(NamedTuple):
    experience: Experience
    q: Tensor
    prices: Tensor


class TableLearner(Learner):
    def __init__(
        self, problem: Problem, config: Config, pricing: Pricing, device: torch.device
    ) -> None:
        super().__init__(problem, config, pricing, device)
        assert problem.state_count
        shape = (*pricing.prices.shape[:2], problem.state_count, problem.action_count)
        self.state = TableState(self.experience, pricing.prices.new_zeros(shape), pricing.prices)
        self._arrays = as_arrays(self.experience)
        self._habits = episodes.Habits(config.guided, config.dyna_updates * (config.algo == "dyna"))
        tensors = (self.state.q, pricing.prices, pricing.cost, pricing.references, pricing.counts)
        q, prices, cost, references, counts = as_arrays(tensors)
        relative = pricing.is_relative(config.discount)
        self._table = Table(
            q, prices, cost, references, counts, relative, _rate(config), self.rules
        )

    def simulate(self) -> None:
        problem, rule = self.problem, self.pricing.rule
        if rule == "none":
            episodes.simulate(self._table, self._habits, self._arrays, problem.simulator)
        elif rule == "lagrange":
            budget = budget_of(problem, self.config, self.pricing)
            arms.play_budget(self._table, self._arrays, problem.simulator, budget)
        else:
            bandit = (problem.arms.types, int(problem.arms.budget), rule == "gittins")
            scratch = np.empty(len(self.pricing.state_types))
            arms.play_indices(self._table, self._arrays, problem.simulator, *bandit, scratch)

    def choose(self) -> None:
        episodes.absorb_and_choose(self._table, self._habits, self._arrays, False)

    def absorb(self) -> None:
        episodes.absorb_and_choose(self._table, self._habits, self._arrays, True)

    def q_values(self, observations: Tensor) -> Tensor:
        return self._with_known(self.state.q[:, :, observations], observations)

    def fit(self, states: Tensor, targets: Tensor, mask: Tensor) -> None:
        self.state.q[:, :, states] = targets.where(mask, self.state.q[:, :, states])


def _rate(config: Config) -> Rate:
    horizon, stair, power = {
        "constant": (0, 1, 0.0),
        "polynomial": (0, 1, config.power),
        "horizon": (config.horizon, 1, 1.0),
        "staircase": (0, config.horizon, 1.0),
    }[config.rate]
    return Rate(config.alpha, horizon, stair, power, config.clock == "local")
