"""Q as a table."""

from typing import NamedTuple

import torch
from torch import Tensor

from madqn.core.config import Config
from madqn.core.experience import Experience
from madqn.core.learner import Learner
from madqn.core.pricing import Pricing
from madqn.core.problem import Problem
from madqn.core.trees import as_arrays
from madqn.tabular import kernels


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
        dyna_updates = config.dyna_updates if config.algo == "dyna" else 0
        self._table = kernels.Table(
            self.state.q.numpy(), _rate(config), self.rules, config.guided, dyna_updates
        )

    def simulate(self) -> None:
        kernels.simulate(self._table, self._arrays, self.problem.simulator)

    def choose(self) -> None:
        kernels.absorb_and_choose(self._table, self._arrays, False)

    def absorb(self) -> None:
        kernels.absorb_and_choose(self._table, self._arrays, True)

    def q_values(self, observations: Tensor) -> Tensor:
        return self._with_known(self.state.q[:, :, observations], observations)

    def fit(self, states: Tensor, targets: Tensor, mask: Tensor) -> None:
        self.state.q[:, :, states] = targets.where(mask, self.state.q[:, :, states])


def _rate(config: Config) -> kernels.Rate:
    horizon, stair, power = {
        "constant": (0, 1, 0.0),
        "polynomial": (0, 1, config.power),
        "horizon": (config.horizon, 1, 1.0),
        "staircase": (0, config.horizon, 1.0),
    }[config.rate]
    return kernels.Rate(config.alpha, horizon, stair, power, config.clock == "local")
