"""The default MBUpdate for one MDP: solve the model, then let states learn from each other."""

from dataclasses import dataclass

from torch import Tensor

from madqn.core.empirical import Estimate
from madqn.core.mdp import MDP
from madqn.core.pricing import Pricing
from madqn.planning.mbupdate import Targets
from madqn.planning.solving import Solve, ordered_sum

_PRIOR_SAMPLES = 2
"""A pair's noise is shrunk towards that of all pairs, as if by this many more samples."""
_LEAST_SIGNAL = 0.05


@dataclass(frozen=True)
class Pooled(Solve):
    """Shrinks each noisy advantage towards that action's mean advantage in all states.

    The weight is that of empirical Bayes, so the shrinkage vanishes with more samples, where
    outcomes are certain, and where states differ by more than the noise explains.
    """

    def __call__(self, q: Tensor, model: MDP, pricing: Pricing, gamma: float) -> Targets:
        solved, mask, _ = super().__call__(q, model, pricing, gamma)
        if not isinstance(model, Estimate):  # Only counted outcomes tell their noise.
            return Targets(solved, mask)
        noise = squared_errors(model, model.best(solved)[:, 0], gamma)
        q, tried = solved[:, 0], model.visited
        counts = tried.sum(2, keepdim=True)
        compared = tried & (counts > 1)

        def of_state(values: Tensor) -> Tensor:
            return (values * tried).sum(2, keepdim=True) / counts.clamp(min=1)

        def overall(values: Tensor) -> Tensor:
            total = ordered_sum(values * compared)
            return (total / compared.sum((1, 2)).clamp(min=1)).view(-1, 1, 1)

        advantages = ((q - of_state(q)) * compared).cumsum(1)[:, -1:]
        typical = advantages / compared.sum(1, keepdim=True).clamp(min=1)
        surprise = q - typical - of_state(q - typical)
        spread = overall(surprise**2 * counts / (counts - 1).clamp(min=1))
        signal = (spread - overall(noise)).maximum(_LEAST_SIGNAL * spread)
        doubt = (noise / (noise + signal)).nan_to_num()
        return Targets((q - doubt * surprise * tried)[:, None], mask)


def squared_errors(model: Estimate, values: Tensor, gamma: float) -> Tensor:
    """[seeds, states, actions]: the squared standard error of each pair's mean target."""
    scatter, repeats = model.scatter(values, gamma), (model.visits - 1).clamp(min=0)
    pooled = (ordered_sum(scatter) / repeats.sum((1, 2)).clamp(min=1)).view(-1, 1, 1)
    variance = (scatter + _PRIOR_SAMPLES * pooled) / (repeats + _PRIOR_SAMPLES)
    return variance / model.visits.clamp(min=1)
