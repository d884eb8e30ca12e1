"""Starting an agent from stored transitions."""

import torch
from torch import Tensor

from madqn.agents.agent import BatchAgent
from madqn.agents.learner import Learner
from madqn.agents.settings import SOLVERS
from madqn.core.experience import Transition
from madqn.core.trees import as_tensors
from madqn.models.support import is_supported, supported_near
from madqn.nn.moments import Moments

_ROUNDS = 10
"""Of MBUpdate, where one does not finish the job."""
_UPDATES = (5_000, 100_000)
"""One for each stored step, within these limits."""
_MARGIN = 0.05
"""An unsupported action is put this share of the range of Q below all supported ones."""


def pretrain(agent: BatchAgent, data: Transition, offline: bool) -> None:
    """`data` is [steps, arms]. With no steps to follow (`offline`), only the actions that it
    supports are bootstrapped from, and chosen."""
    learner, known = agent.learner, agent.learner.experience.visitation
    _store(learner, as_tensors(data, learner.device))
    agent.prior_steps, cautious = len(data.reward), offline and learner.problem.episodic
    if agent.assist:
        agent.assist.model.observe()
    if not (agent.settings.anchored and known):
        _assist(agent, cautious, rounds=_ROUNDS * (not known))
        _rehearse(learner, cautious)
    if known:
        _assist(
            agent, cautious, rounds=1 if agent.settings.assist.mb_update in SOLVERS else _ROUNDS
        )
    if cautious:
        _demote_unsupported(learner, agent.assist.generalises if agent.assist else None)
    if agent.assist and agent.samples_posterior:
        agent.assist.resample(learner.experience.actor.step > 0)


def _store(learner: Learner, data: Transition) -> None:
    actor, replay, _, known = learner.experience
    for column, values in zip(replay, data := learner.coupling.informative(data), strict=True):
        column[:, : len(values)] = values
    actor.step.fill_(len(data.reward))
    if known:
        pairs = data.observation * known.visits.shape[2] + data.action
        known.visits.add_(
            pairs.flatten().bincount(minlength=known.visits[0].numel()).view_as(known.visits[0])
        )
    learner.take_in_stored()


def _assist(agent: BatchAgent, cautious: bool, rounds: int) -> None:
    for _ in range(rounds * agent.settings.algorithm.assisted):
        agent.due[:] = True
        agent.assist_due(supported_only=cautious)
        if agent.repeats and agent.repeats.in_charge.all():
            return


def _rehearse(learner: Learner, cautious: bool) -> None:
    actor, replay, _, known = learner.experience
    updates = int(actor.step[0].clamp(*_UPDATES))
    if not cautious:
        learner.rehearse(updates, None)
    elif not known:
        learner.rehearse(updates, _supported_at(learner, replay.next_observation))
    else:
        legal = known.legal.clone()
        known.legal.logical_and_(is_supported(known.visits * legal))
        learner.rehearse(updates, None)
        known.legal.copy_(legal)


def _demote_unsupported(learner: Learner, spared: Tensor | None) -> None:
    """In Q itself, so that every way to act on it keeps to the data. The seeds that are `spared`
    have a model that judges support itself."""
    actor, replay, _, known = learner.experience
    if known:
        states = known.visits[0].any(1).nonzero()[:, 0]
        supported = is_supported(known.visits * known.legal)[:, None, states]
    else:
        states = learner.features(replay.observation[:, : actor.step[0], 0])
        supported = _supported_at(learner, replay.observation)[:, None]
    if spared is not None:
        supported = supported | spared.view(-1, 1, 1, 1)
    q = learner.values(states)
    kept = q.where(supported, -torch.inf)
    if (q.where(~supported, -torch.inf).amax(3) < kept.amax(3)).all():
        return
    lowest = q.where(supported, torch.inf).amin(3, keepdim=True)
    highest, least = kept.amax((2, 3), keepdim=True), lowest.amin(2, keepdim=True)
    margin = _MARGIN * (highest - least).maximum(0.01 * highest.abs()).clamp(min=1e-30)
    mask = torch.ones_like(supported)
    if spared is not None:
        mask[spared] = False
    learner.fit(states, q.where(supported, lowest - margin), mask)


def _supported_at(learner: Learner, observations: Tensor) -> Tensor:
    """[seeds, steps, actions], at the stored part of one of the replay buffer's columns."""
    actor, replay, _, _ = learner.experience
    stored, queries = (
        learner.features(part[:, : actor.step[0], 0]).double()
        for part in (replay.observation, observations)
    )
    moments = Moments.of(stored, torch.ones_like(stored[..., 0], dtype=torch.bool))
    taken, actions = replay.action[:, : actor.step[0], 0], learner.problem.action_count
    return supported_near(
        moments.standardised(stored), taken, moments.standardised(queries), actions
    )
