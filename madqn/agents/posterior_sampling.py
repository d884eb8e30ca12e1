"""Using the model to decide what to try next: posterior sampling, with optimism for the unknown.

Everything is measured in the problem's own rewards, so their scale and sign do not matter.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from madqn.core import streams
from madqn.core.counted import CountedMDP
from madqn.core.formulas import bellman_target
from madqn.models.counts import Counts
from madqn.planning.model_solving import Solve, ordered_sum, reward_size
from madqn.planning.pooling import Exit, solve_pooled, solve_with
from madqn.planning.posterior import noisiness, posterior, repeating

_TOLERANCE = 1e-2
_DRAW = 0.75
"""Of a standard deviation. Full draws add up along a path, and chase noise."""
_SETTLED = 100
"""The visits to the mean pair by which neglected pairs get all the benefit of the doubt."""
_PRIZE = 12
"""A new state is hoped to be worth this many episodes' rewards more than the best known one."""
_PATIENCE = 100
"""The prize grows by as much again with this many visits to the mean pair."""
_SURPRISE = 0.25
"""The chance that a noisy pair's next outcome is new, before its repeats tell against that."""
_RETRY = 64
"""A pair with n visits is tried again once the mean pair has this many times n squared."""
_LIFETIMES = 10
"""At gamma 1, plans look ahead over this many episodes' lengths, so that no loop is priceless."""


class Plan(NamedTuple):
    """What a seed explores by. `Visitation` has the fields' meanings."""

    sampled_q: Tensor
    optimism: Tensor
    noisiness: Tensor
    reluctance: Tensor


def resample(counts: Counts, gamma: float, due: Tensor) -> None:
    """Give the seeds that are `due` the Q of another plausible model to explore by."""
    counts.forget(due)
    actor, _, _, known = counts.experience
    model = counts.counted_mdp(seen_only=True)
    last, tries = (table[:, model.state_ids] for table in (known.sampled_q, known.visits))
    moment = streams.moment(actor.key, -1 - actor.step)
    plan = sample_plan(model, counts.shape[1], tries, last.nan_to_num(), gamma, moment)
    known.sampled_q[due] = 0
    known.sampled_q[:, model.state_ids] = plan.sampled_q.where(due.view(-1, 1, 1), last)
    known.optimism[due], known.quota[due] = plan.optimism[due], 1
    known.noisiness[due], known.reluctance[due] = plan.noisiness[due], plan.reluctance[due]


def sample_plan(
    model: CountedMDP, states: int, tries: Tensor, last: Tensor, gamma: float, moment: Tensor
) -> Plan:
    """`states` is how many the problem has, and `tries` the visits since the world last changed.
    Solving starts from the `last` plan's Q."""
    steps, size = ordered_sum(model.visits), reward_size(model)
    ends = ordered_sum(model.total(model.moments[:, 0] * (model.probabilities == 0)))
    ending = (ends + 1) / (steps + 2)
    discount = 1 - ending / _LIFETIMES if gamma == 1 else torch.full_like(steps, max(gamma, 1e-6))
    q = Solve(_TOLERANCE).q_values(last[:, None], model, discount)[:, 0]

    best = q.where(model.visited, -torch.inf).amax((1, 2))
    prize = _prize(model, states, horizon=1 / (1 - discount * (1 - ending)))
    noisy = noisiness(model)
    # An action that has always left the state as it was waits as if it were one step further off.
    reluctance = (prize * (1 - discount))[:, None] * _idleness(model)
    hope = _hope(model, tries, _overdue(model, tries, q), noisy, best, prize, reluctance)

    # Actions that are alike under what is known may differ in where they could lead.
    hopeful = solve_with(model, hope, last, discount, _TOLERANCE * size)
    ahead = model.expect(model.best(hopeful[:, None]))[:, 0]
    backup = bellman_target(model.rewards, 0.0, discount.view(-1, 1, 1), ahead)
    belief = posterior(model, backup.where(model.visited, hopeful), gamma)
    shift = belief.variance.sqrt() * (_DRAW * _normal(model, moment) + _neglect(model))
    q = solve_pooled(model, belief, hope, hopeful, discount, _TOLERANCE, shift)
    return Plan(q.where(model.visited, 0), best + prize, noisy[:, 0], reluctance)


def _neglect(model: CountedMDP) -> Tensor:
    """In standard deviations, as in the MOSS index. Draws are too few to undo early bad luck."""
    mean_visits = (ordered_sum(model.visits) / model.visited.sum((1, 2))).view(-1, 1, 1)
    behind = (mean_visits / model.visits.clamp(min=1)).clamp(min=1)
    return (mean_visits / _SETTLED).clamp(max=1) * (2 * behind.log()).sqrt()


def _prize(model: CountedMDP, states: int, horizon: Tensor) -> Tensor:
    """[seeds]: by how much an outcome that is new may beat the best known state.

    Its chance of being a discovery is the share of outcomes so far that were one: the largest
    reward and, while some are unseen, each state.
    """
    steps, pairs = ordered_sum(model.visits), model.visited.sum((1, 2))
    seen, outcomes = model.visited.any(2).sum(1), model.total(torch.ones_like(model.rows))
    discovery = (1 + seen * (seen < states)).double() / (1 + outcomes.sum((1, 2)))
    sizes, largest = model.rewards.abs(), reward_size(model)
    typical = (ordered_sum(sizes) / pairs).maximum(ordered_sum(sizes * model.visits) / steps)
    growth = 1 + steps / pairs / _PATIENCE
    return _PRIZE * discovery * (largest + horizon * typical) * growth


def _overdue(model: CountedMDP, tries: Tensor, q: Tensor) -> Tensor:
    """The pairs to try again, since bad luck can look certain and the world can change unseen.

    That comes ever more rarely, unless it is free: all is tried, and nothing is being earned.
    """
    mean_visits = (ordered_sum(model.visits) / model.visited.sum((1, 2))).view(-1, 1, 1)
    values, seen = model.best(q[:, None])[:, 0], model.visited.any(2)
    largest = values.abs().where(seen, 0).amax(1)
    untried = (seen[..., None] & model.legal & ~model.visited).flatten(1).any(1)
    free = (largest <= 2 * _TOLERANCE * reward_size(model)) & ~untried
    return (2 * tries).where(free.view(-1, 1, 1), _RETRY * tries**2) < mean_visits


def _hope(
    model: CountedMDP,
    tries: Tensor,
    overdue: Tensor,
    noisy: Tensor,
    best: Tensor,
    prize: Tensor,
    reluctance: Tensor,
) -> Exit:
    """Each pair leads to the prize with its chance of a new outcome, which is 1 if it is untried.

    An overdue one has a small prize for certain, which is not worth a long search.
    """
    best, prize, size = (part.view(-1, 1, 1) for part in (best, prize, reward_size(model)))
    chance = _SURPRISE * noisy.maximum(model.varied) * repeating(tries)
    untried = (tries == 0) | ~model.visited
    gain = (size + chance * prize).where(overdue, prize)
    value = best + (prize - reluctance[:, None]).where(untried, gain)
    return Exit(chance.masked_fill(untried | overdue, 1), value)


def _idleness(model: CountedMDP) -> Tensor:
    """[seeds, actions]: the share of states in which an action has never left the state."""
    state = model.rows // model.actions % model.states
    moves = model.total(((model.successors != state) | (model.probabilities == 0)).long()) > 0
    return (model.visited & ~moves).sum(1).double() / (model.visited.sum(1) + 1)


def _normal(model: CountedMDP, moment: Tensor) -> Tensor:
    actions = torch.arange(model.actions, device=moment.device)
    drawn = streams.draw(moment.view(-1, 1, 1), model.state_ids[:, None] * model.actions + actions)
    return torch.special.ndtri((drawn.double() + 0.5) / streams.RANGE)
