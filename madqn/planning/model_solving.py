"""Solving the empirical model of one MDP."""

from dataclasses import dataclass

import torch
from torch import Tensor

from madqn.core.mdp import MDP
from madqn.core.pricing import Pricing
from madqn.planning.mbupdate import Targets
from madqn.planning.warm import solve_warm


@dataclass(frozen=True)
class Solve:
    """Solves the model from a warm start, to `tolerance` times the largest reward.

    An untried action is taken to be worth what acting at random is. It gets a target too, so that
    whatever the learner held there cannot win the argmax.
    """

    tolerance: float = 1e-3
    seen_states_only = True

    def __call__(self, q: Tensor, model: MDP, pricing: Pricing, gamma: float) -> Targets:
        acted_in = model.visited.any(-1, keepdim=True)
        return Targets(self.q_values(q, model, gamma), acted_in & model.legal)

    def q_values(self, q: Tensor, model: MDP, gamma: float | Tensor) -> Tensor:
        """`gamma` may be [seeds] of discounts below 1."""
        discount = gamma if isinstance(gamma, Tensor) else planning_discount(model, gamma)
        pairs = model.visited.sum((1, 2)).clamp(min=1)
        untried = ordered_sum(model.rewards) / (pairs - discount * ordered_sum(model.survival))
        untried = untried.view(-1, 1, 1)
        rewards = model.rewards.where(model.visited, untried)
        start = q.where(model.visited[:, None], untried[:, None])
        tolerance = self.tolerance * reward_size(model)
        return solve_warm(model, rewards[:, None], discount, start, tolerance)


def planning_discount(model: MDP, gamma: float) -> Tensor:
    """[seeds]. At gamma 1 an estimate may have loops that the truth lacks, so it is discounted
    over as many steps as were taken."""
    if gamma < 1:
        return model.rewards.new_full((model.batch,), gamma)
    return 1 - 1 / (1 + model.visits.sum((1, 2)))


def reward_size(model: MDP) -> Tensor:
    """[seeds]: the largest reward in size, or 1 while all are 0."""
    size = model.rewards.abs().amax((1, 2))
    return size.where(size > 0, 1)


def ordered_sum(values: Tensor) -> Tensor:
    """Each seed's sum, rounded the same way however many zeros other seeds' states add."""
    return torch.cumsum(values.flatten(1), 1)[:, -1]
