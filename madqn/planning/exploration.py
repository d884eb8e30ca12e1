"""Using the model to decide what to try next: posterior sampling, with optimism for the untried.

Everything is measured in the problem's own rewards, so their scale and sign do not matter.
"""

import torch
from torch import Tensor

from madqn.core import streams
from madqn.core.empirical import Estimate
from madqn.planning.pooling import squared_errors
from madqn.planning.solving import Solve, reward_size

_SOLVE = Solve(tolerance=1e-2)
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
    actions = torch.arange(model.actions, device=outlook.device)
    drawn = streams.draw(moment.view(-1, 1, 1), model.state_ids[:, None] * model.actions + actions)
    normal = torch.special.ndtri((drawn.double() + 0.5) / streams.RANGE)
    rewards = model.rewards + normal * squared_errors(model, values, gamma).sqrt()

    best = values.where(model.visited.any(-1), -torch.inf).amax(1)
    optimism = best + _OPTIMISM * reward_size(model)
    return _SOLVE.q_values(outlook[:, None], model, gamma, rewards, optimism)[:, 0], optimism
