"""The default MBUpdate for one MDP: let noisy pairs borrow from the rest, then solve."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from madqn.core.counted import CountedMDP
from madqn.core.mdp import MDP
from madqn.core.pricing import Pricing
from madqn.planning.mbupdate import Targets
from madqn.planning.model_solving import Solve, planning_discount, reward_size
from madqn.planning.posterior import Posterior, pooled_mdp, posterior
from madqn.planning.warm import solve_warm


@dataclass(frozen=True)
class Pooled(Solve):
    """Solves the posterior mean of the model, in which each pair, as far as it is in doubt, does
    what its state's mean action does and earns its own action's advantage in all states.

    The doubt vanishes with more samples, where outcomes are certain, and where actions differ by
    more than the noise explains.
    """

    def __call__(self, q: Tensor, model: MDP, pricing: Pricing, gamma: float) -> Targets:
        solved, mask, _ = super().__call__(q, model, pricing, gamma)
        # Only counted outcomes tell their noise.
        if not isinstance(model, CountedMDP) or gamma == 0:
            return Targets(solved, mask)
        belief = posterior(model, solved[:, 0], gamma)
        if not (doubtful := belief.doubt.flatten(1).any(1)).any():
            return Targets(solved, mask)
        q, discount = solved[:, 0], planning_discount(model, gamma)
        untried = Exit((~model.visited).double(), q)
        pooled = solve_pooled(model, belief, untried, q, discount, self.tolerance)
        return Targets(pooled[:, None].where(doubtful.view(-1, 1, 1, 1), solved), mask)


class Exit(NamedTuple):
    """[seeds, states, actions]: each pair's chance of leaving the model, and what that is worth."""

    chance: Tensor
    value: Tensor


def solve_with(model: MDP, leaving: Exit, q: Tensor, discount: Tensor, tolerance: Tensor) -> Tensor:
    """The optimal Q [seeds, states, actions], from a warm start."""
    staying = (1 - leaving.chance).flatten().repeat_interleave(model.offsets.diff())
    rewards = (1 - leaving.chance) * model.rewards + leaving.chance * leaving.value
    model = replace(model, probabilities=model.probabilities * staying)
    start = q.where(leaving.chance < 1, leaving.value)
    return solve_warm(model, rewards[:, None], discount, start[:, None], tolerance)[:, 0]


def solve_pooled(
    model: CountedMDP,
    belief: Posterior,
    leaving: Exit,
    q: Tensor,
    discount: Tensor,
    tolerance: float,
    shift: Tensor | float = 0.0,
) -> Tensor:
    """`solve_with` on the posterior mean, with `shift` added to the rewards."""
    mdp = pooled_mdp(model, belief, discount)
    mdp.rewards[:, : model.states] += shift
    leaving = Exit(*(torch.cat([part, torch.zeros_like(part)], 1) for part in leaving))
    start = torch.cat([q, (belief.share * q).sum(2, keepdim=True).expand_as(q)], 1)
    solved = solve_with(mdp, leaving, start, discount, tolerance * reward_size(model))
    return solved[:, : model.states]
