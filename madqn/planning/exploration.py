"""Using the model to decide what to try next: posterior sampling, with optimism for the untried.

Everything is measured in the problem's own rewards, so their scale and sign do not matter.
"""

import torch
from torch import Tensor

from madqn.core import streams
from madqn.core.empirical import Estimate
from madqn.planning.solving import Solve, ordered_sum, reward_size

_SOLVE = Solve(tolerance=1e-2)
_PRIOR_SAMPLES = 2
"""A pair's noise is shrunk towards that of all pairs, as if by this many more samples."""
_OPTIMISM = 3
"""An untried pair is taken to beat the best known state by this many of the largest reward."""


def sample_outlook(
    model: Estimate, outlook: Tensor, gamma: float, moment: Tensor
) -> tuple[Tensor, Tensor]:
    """The Q of one plausible model, from the last such `outlook`; and that of an untried pair.

    Each reward is moved by a normal draw with the standard error of its pair's target. Where pairs
    always do the same thing that error is 0, and nothing is tried twice out of doubt.
    """
    values = model.best(_SOLVE.q_values(outlook[:, None], model, gamma))[:, 0]
    scatter, repeats = model.scatter(values, gamma), (model.visits - 1).clamp(min=0)
    pooled = (ordered_sum(scatter) / repeats.sum((1, 2)).clamp(min=1)).view(-1, 1, 1)
    variance = (scatter + _PRIOR_SAMPLES * pooled) / (repeats + _PRIOR_SAMPLES)

    actions = torch.arange(model.actions, device=outlook.device)
    drawn = streams.draw(moment.view(-1, 1, 1), model.state_ids[:, None] * model.actions + actions)
    normal = torch.special.ndtri((drawn.double() + 0.5) / streams.RANGE)
    rewards = model.rewards + normal * (model.visits.clamp(min=1) / variance).rsqrt()

    best = values.where(model.visited.any(-1), -torch.inf).amax(1)
    optimism = best + _OPTIMISM * reward_size(model)
    return _SOLVE.q_values(outlook[:, None], model, gamma, rewards, optimism)[:, 0], optimism
