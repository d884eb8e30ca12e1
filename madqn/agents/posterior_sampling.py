"""Using the model to decide what to try next: posterior sampling, with optimism for the unknown.

Everything is measured in the problem's own rewards, so their scale and sign do not matter.
"""

from dataclasses import replace

import torch
from torch import Tensor

from madqn.core import streams
from madqn.core.counted import CountedMDP
from madqn.core.formulas import bellman_target
from madqn.models.counts import Counts
from madqn.planning.model_solving import Solve, reward_size
from madqn.planning.pooling import squared_errors

_SOLVE = Solve(tolerance=1e-2)
_OPTIMISM = 3
"""An unknown pair is taken to beat the best known state by this many of the largest reward."""
_LEAST_URGENCY = 1 / 32


def resample(counts: Counts, gamma: float, due: Tensor) -> None:
    """Give the seeds that are `due` the Q of another plausible model to explore by."""
    actor, _, _, known = counts.experience
    counted = counts.counted_mdp(seen_only=True)
    old = known.sampled_q[:, counted.state_ids]
    q, optimism, quota = sample_q(counted, old, gamma, streams.moment(actor.key, -1 - actor.step))
    known.sampled_q[:, counted.state_ids] = q.where(due.view(-1, 1, 1), old)
    known.optimism[due], known.quota[due] = optimism[due], quota[due]


def sample_q(
    model: CountedMDP, last: Tensor, gamma: float, moment: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The Q of one plausible model, solved from the `last` such Q; and the optimism and the quota.

    Each reward is moved by a normal draw with the standard error of its pair's target. Where pairs
    always do the same thing that error is 0, and nothing is tried twice out of doubt.
    """
    values = model.best(_SOLVE.q_values(last[:, None], model, gamma))[:, 0]
    actions = torch.arange(model.actions, device=last.device)
    drawn = streams.draw(moment.view(-1, 1, 1), model.state_ids[:, None] * model.actions + actions)
    normal = torch.special.ndtri((drawn.double() + 0.5) / streams.RANGE)
    rewards = model.rewards + normal * squared_errors(model, values, gamma).sqrt()

    best = values.where(model.visited.any(-1), -torch.inf).amax(1)
    optimism, quota = best + _OPTIMISM * reward_size(model), _quota(model, values, gamma)
    known = model.visits >= quota.view(-1, 1, 1)
    hopeful = replace(
        model,
        visits=model.visits * known,
        probabilities=model.probabilities * known.flatten()[model.rows],
    )
    ahead = model.best(_SOLVE.q_values(last[:, None], hopeful, gamma, rewards, optimism))
    q = bellman_target(rewards, 0.0, gamma, model.expect(ahead)[:, 0])
    return q.where(model.visited, 0), optimism, quota


def _quota(model: CountedMDP, values: Tensor, gamma: float) -> Tensor:
    """The visits that make a pair known. It doubles whenever the mean visits have quadrupled.

    Unlucky first samples can look certain, so every pair is tried again, ever more rarely. That
    can wait where most pairs show noise, since the draws then lead back to them anyway.
    """
    repeated = model.visits > 1
    quiet = repeated & (
        model.scatter(values, gamma) <= 1e-12 * reward_size(model).view(-1, 1, 1) ** 2
    )
    urgency = (quiet.sum((1, 2)) / repeated.sum((1, 2)).clamp(min=1)).clamp(min=_LEAST_URGENCY)
    mean = model.visits.sum((1, 2)) / model.visited.sum((1, 2))
    return 2 ** ((urgency * mean / 2).log2() // 2).clamp(min=0).long()
