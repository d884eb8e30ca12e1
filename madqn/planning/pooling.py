"""The default MBUpdate for one MDP: let noisy pairs borrow from the rest, then solve."""

from dataclasses import dataclass

import torch
from torch import Tensor

from madqn.core.counted import CountedMDP
from madqn.core.mdp import MDP
from madqn.core.pricing import Pricing
from madqn.planning.mbupdate import Targets
from madqn.planning.model_solving import Solve, ordered_sum, planning_discount, reward_size
from madqn.planning.warm import solve_warm

_PRIOR_SAMPLES = 2
"""A pair's noise is shrunk towards that of all pairs, as if by this many more samples."""
_LEAST_SIGNAL = 0.05


@dataclass(frozen=True)
class Pooled(Solve):
    """Solves a model in which each pair, as far as it is in doubt, does what its state's mean
    action does and earns its own action's mean advantage in all states.

    The doubt is that of empirical Bayes, so it vanishes with more samples, where outcomes are
    certain, and where states differ by more than the noise explains.
    """

    def __call__(self, q: Tensor, model: MDP, pricing: Pricing, gamma: float) -> Targets:
        solved, mask, _ = super().__call__(q, model, pricing, gamma)
        if (
            not isinstance(model, CountedMDP) or gamma == 0
        ):  # Only counted outcomes tell their noise.
            return Targets(solved, mask)
        doubt, typical = _doubt(model, solved, gamma)
        if not (doubtful := doubt.flatten(1).any(1)).any():
            return Targets(solved, mask)
        q, discount = solved[:, 0], planning_discount(model, gamma)
        rewards = (model.rewards + doubt * (typical - model.rewards)).where(model.visited, q)
        doubted = _with_mean_actions(model, rewards, doubt, discount)
        start = torch.cat([q, _of_state(q, model).expand_as(q)], 1)[:, None]
        tolerance = self.tolerance * reward_size(model)
        pooled = solve_warm(doubted, doubted.rewards[:, None], discount, start, tolerance)
        return Targets(pooled[:, :, : model.states].where(doubtful.view(-1, 1, 1, 1), solved), mask)


def squared_errors(model: CountedMDP, values: Tensor, gamma: float) -> Tensor:
    """[seeds, states, actions]: the squared standard error of each pair's mean target."""
    scatter, repeats = model.scatter(values, gamma), (model.visits - 1).clamp(min=0)
    pooled = (ordered_sum(scatter) / repeats.sum((1, 2)).clamp(min=1)).view(-1, 1, 1)
    variance = (scatter + _PRIOR_SAMPLES * pooled) / (repeats + _PRIOR_SAMPLES)
    return variance / model.visits.clamp(min=1)


def _doubt(model: CountedMDP, solved: Tensor, gamma: float) -> tuple[Tensor, Tensor]:
    """The weight of the prior in each pair, and the advantage that the prior gives it."""
    q, values = solved[:, 0], model.best(solved)[:, 0]
    noise, counts = squared_errors(model, values, gamma), model.visited.sum(2, keepdim=True)
    compared = model.visited & (counts > 1)

    def overall(values: Tensor) -> Tensor:
        return (ordered_sum(values * compared) / compared.sum((1, 2)).clamp(min=1)).view(-1, 1, 1)

    advantages = ((q - _of_state(q, model)) * compared).cumsum(1)[:, -1:]
    typical = advantages / compared.sum(1, keepdim=True).clamp(min=1)
    typical = typical - _of_state(typical, model)
    surprise = q - _of_state(q, model) - typical
    spread = overall(surprise**2 * counts / (counts - 1).clamp(min=1))
    signal = (spread - overall(noise)).maximum(_LEAST_SIGNAL * spread)
    doubt = (noise / (noise + signal)).nan_to_num()
    return doubt * _chance_of_noise(model, values, gamma) * compared, typical


def _chance_of_noise(model: CountedMDP, values: Tensor, gamma: float) -> Tensor:
    """1 for a pair that has been seen to vary, and for others the share of repeated ones that have.

    Otherwise a few noisy pairs, such as those into a goal, would cast doubt on a certain world.
    """
    varied = model.scatter(values, gamma) > 1e-12 * reward_size(model).view(-1, 1, 1) ** 2
    share = varied.sum((1, 2)).double() / (model.visits > 1).sum((1, 2)).clamp(min=1)
    return share.view(-1, 1, 1).maximum(varied)


def _with_mean_actions(model: CountedMDP, rewards: Tensor, doubt: Tensor, discount: Tensor) -> MDP:
    """The model, and after its states one more for each, whose only action is that state's mean.

    A pair goes there with the chance `doubt`, divided by the discount since that takes no time.
    """
    seeds, states, actions = doubt.shape
    pairs, counts = states * actions, model.visited.sum(2).clamp(min=1)
    seed, pair = model.rows // pairs, model.rows % pairs
    (detours,) = doubt.flatten().nonzero(as_tuple=True)
    own, mean = model.rows + seed * pairs, (2 * seed + 1) * pairs + pair - pair % actions
    rows = torch.cat([own, detours + detours // pairs * pairs, mean])
    successors = [model.successors, (states + detours % pairs // actions).int(), model.successors]
    probabilities = [
        model.probabilities * (1 - doubt.flatten()[model.rows]),
        (doubt / discount.view(-1, 1, 1)).flatten()[detours],
        model.probabilities / counts[seed, pair // actions],
    ]
    order, first = rows.argsort(stable=True), torch.arange(actions, device=rows.device) == 0
    rewards = torch.cat([rewards, _of_state(model.rewards, model) * first], 1)
    return MDP(
        rewards,
        legal=torch.cat([model.legal, first.expand_as(doubt)], 1),
        offsets=torch.nn.functional.pad(
            rows.bincount(minlength=2 * seeds * pairs).cumsum(0), (1, 0)
        ),
        successors=torch.cat(successors)[order],
        probabilities=torch.cat(probabilities)[order],
        visits=torch.ones_like(rewards),
    )


def _of_state(values: Tensor, model: MDP) -> Tensor:
    """[seeds, states, 1]: the mean over the actions that were tried."""
    tried = model.visited
    return (values * tried).sum(2, keepdim=True) / tried.sum(2, keepdim=True).clamp(min=1)
