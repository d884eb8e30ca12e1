"""What the counts say of each pair, under a hierarchical prior that is fitted to them.

A pair is either certain or noisy, with a chance that its action has in all states. Its value is its
state's mean, plus its action's advantage in all states, plus a normal deviation of its own.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from madqn.core.counted import CountedMDP
from madqn.core.mdp import MDP
from madqn.planning.model_solving import ordered_sum, reward_size

_REPEAT = 0.7
"""The chance that a noisy pair does again what it has done before."""
_PRIOR_SAMPLES = 4
"""Each level's noise is shrunk towards that of the level above, as if by this many samples."""
_STRONGEST_PRIOR = 50
"""In samples. Retrying the actions that look best evens out their means, hiding differences."""
_ROUNDS = 4
_TINY = 1e-30


class Posterior(NamedTuple):
    """[seeds, states, actions] each."""

    doubt: Tensor
    """The weight of the prior in the pair's value."""
    share: Tensor
    """The pair's weight in its state's mean."""
    advantage: Tensor
    """Over that mean, as the prior has it."""
    variance: Tensor
    """Of the pair's value, given those of the next states."""


def repeating(times: Tensor) -> Tensor:
    """The chance that a noisy pair shows nothing new in so many tries.

    From a table, since the last bit of a power depends on the number's place in its tensor.
    """
    powers = _REPEAT ** torch.arange(200, dtype=torch.float64, device=times.device)
    return powers[times.round().long().clamp(max=len(powers) - 1)]


def noisiness(model: CountedMDP) -> Tensor:
    """[seeds, 1, actions]: the share of an action's pairs that are noisy, shown yet or not."""
    shown = _over_states(model.varied.double())
    would_show = _over_states(1 - repeating((model.visits - 1).clamp(min=0)))
    overall = (shown.sum(2, keepdim=True) + 0.5) / (would_show.sum(2, keepdim=True) + 1)
    return ((shown + overall) / (would_show + 1)).clamp(max=1)


def posterior(model: CountedMDP, q: Tensor, gamma: float) -> Posterior:
    """`q` [seeds, states, actions] is one backup of the counts, from the values to go by."""
    size = reward_size(model).view(-1, 1, 1)
    noise = _noise(model, model.best(q[:, None])[:, 0], gamma) / model.visits.clamp(min=1)
    noise, q = noise / size**2, q / size
    compared = model.visited & (model.visited.sum(2, keepdim=True) > 1)
    weight, least = model.visited.double(), model.visits / (model.visits + _STRONGEST_PRIOR)
    for _ in range(_ROUNDS):
        share = _shares(weight)
        centred = q - (share * q).sum(2, keepdim=True)
        advantage = _advantage(centred, weight * compared)
        advantage = advantage - (share * advantage).sum(2, keepdim=True)
        signal = _signal(centred - advantage, noise, weight * compared, 1 - share)
        weight = (model.visited * signal / (noise + signal)).maximum(least)
    # Otherwise a few very noisy pairs, such as those into a goal, would blur a certain world.
    varying = _over_pairs(model.varied.double()) / _over_pairs(model.visits.round() > 1).clamp(
        min=1
    )
    doubt, share = (1 - weight) * compared * varying.maximum(model.varied), _shares(weight)
    return Posterior(doubt, share, advantage * size, noise * (1 - doubt * (1 - share)) * size**2)


def pooled_mdp(model: CountedMDP, belief: Posterior, discount: Tensor) -> MDP:
    """The posterior mean: after the model's states one more for each, whose only action is that
    state's mean.

    A pair goes there with the chance `doubt`, divided by the discount since that takes no time.
    """
    doubt, (seeds, states, actions) = belief.doubt, belief.doubt.shape
    pairs = states * actions
    seed, pair = model.rows // pairs, model.rows % pairs
    (detours,) = doubt.flatten().nonzero(as_tuple=True)
    own, mean = model.rows + seed * pairs, (2 * seed + 1) * pairs + pair - pair % actions
    rows = torch.cat([own, detours + detours // pairs * pairs, mean])
    successors = [model.successors, (states + detours % pairs // actions).int(), model.successors]
    probabilities = [
        model.probabilities * (1 - doubt.flatten()[model.rows]),
        (doubt / discount.view(-1, 1, 1)).flatten()[detours],
        model.probabilities * belief.share.flatten()[model.rows],
    ]
    order, first = rows.argsort(stable=True), torch.arange(actions, device=rows.device) == 0
    rewards = model.rewards + doubt * (belief.advantage - model.rewards)
    rewards = torch.cat([rewards, (belief.share * model.rewards).sum(2, keepdim=True) * first], 1)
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


def _noise(model: CountedMDP, values: Tensor, gamma: float) -> Tensor:
    """The variance of one sampled target of each pair."""
    scatter, repeats = model.scatter(values, gamma), (model.visits - 1).clamp(min=0)
    prior = noisiness(model).clamp(max=0.99)
    hidden = prior * repeating(repeats)
    noisy = (hidden / (hidden + 1 - prior)).maximum(model.varied)
    overall = _over_pairs(scatter) / _over_pairs(noisy * repeats).clamp(min=1)
    of_state = (scatter.sum(2, keepdim=True) + _PRIOR_SAMPLES * overall) / (
        (noisy * repeats).sum(2, keepdim=True) + _PRIOR_SAMPLES
    )
    return noisy * (scatter + _PRIOR_SAMPLES * of_state) / (repeats + _PRIOR_SAMPLES)


def _advantage(centred: Tensor, weight: Tensor) -> Tensor:
    """[seeds, 1, actions]: the mean over states, or 0 where it is within two standard errors."""
    total = _over_states(weight).clamp(min=_TINY)
    mean = _over_states(weight * centred) / total
    variance = _over_states((weight * (centred - mean)) ** 2) / total**2
    return mean * (1 - 4 * variance / (mean**2 + _TINY)).clamp(min=0)


def _signal(deviation: Tensor, noise: Tensor, weight: Tensor, freedom: Tensor) -> Tensor:
    """The variance of the true deviations, by a step of Fisher scoring on the marginal likelihood.

    Its standard error is added, so that few samples never prove all actions alike.
    """
    information = _over_pairs(weight**2 * freedom).clamp(min=_TINY)
    signal = (_over_pairs(weight**2 * (deviation**2 - freedom * noise)) / information).clamp(min=0)
    error = (2 * _over_pairs((weight**2 * (noise + signal)) ** 2 * freedom)).sqrt() / information
    return signal + error + _TINY


def _shares(weight: Tensor) -> Tensor:
    return weight / weight.sum(2, keepdim=True).clamp(min=_TINY)


def _over_states(values: Tensor) -> Tensor:
    """[seeds, 1, actions], rounded the same way however many zeros other seeds' states add."""
    return values.cumsum(1)[:, -1:]


def _over_pairs(values: Tensor) -> Tensor:
    return ordered_sum(values).view(-1, 1, 1)
