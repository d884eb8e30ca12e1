"""Training of one seed, where the user's own loop takes the steps."""

from typing import NamedTuple

import numpy as np
import torch

from madqn.agents.choosing import greedy_actions
from madqn.core.experience import NEVER, Transition
from madqn.core.trees import leaves
from madqn.training.trainer import Snapshot, Trainer


class Step(NamedTuple):
    """All that `observe` learns from, encoded."""

    transition: Transition
    legal: np.ndarray | None
    next_legal: np.ndarray | None


def act(trainer: Trainer, observation: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
    """[arms]: the actions that training would take here."""
    learner, actor = trainer.learner, trainer.learner.experience.actor
    _put([actor.observation], [observation])
    _note_mask(trainer, observation, legal)
    trainer.agent.act()
    actions = actor.action[0].numpy(force=True).copy()
    if legal is not None and not legal[actions[0]]:  # The network does not know of masks.
        repeats = trainer.agent.repeats
        return greedy_actions(learner, repeats, learner.episodes(), 0, observation, legal)
    return actions


def observe(trainer: Trainer, step: Step) -> Snapshot | None:
    """Gives a snapshot whenever a stop is reached, as for an MBUpdate or a row."""
    agent, (actor, _, timestep, _) = trainer.agent, trainer.learner.experience
    observation, action, reward, next_observation, terminated, truncated = step.transition
    if agent.due.any():  # An MBUpdate was interrupted.
        trainer.conclude()
    with trainer.timed():
        if not agent.is_running:
            trainer.plan_stops(NEVER)
        _join_to_the_last(trainer, observation)
        _note_mask(trainer, observation, step.legal)
        _note_mask(trainer, next_observation, step.next_legal)
        ended = np.array(terminated[0] or truncated[0])
        _put([actor.observation, actor.action], [observation, action])
        _put(leaves(timestep), [next_observation, reward, terminated, ended, next_observation])
        agent.observe()
        if agent.is_running:
            return None
        agent.settle()
    return trainer.conclude()


def _put(tensors: list[torch.Tensor], arrays: list[np.ndarray]) -> None:
    for tensor, array in zip(tensors, arrays, strict=True):
        tensor.copy_(torch.from_numpy(array))


def _note_mask(trainer: Trainer, observation: np.ndarray, legal: np.ndarray | None) -> None:
    if legal is not None and (known := trainer.learner.experience.visitation):
        known.legal[0, observation[0]] = torch.tensor(legal)


def _join_to_the_last(trainer: Trainer, observation: np.ndarray) -> None:
    """If the step before led elsewhere, no return may run on from it. If it led here, this
    observation has the action mask that was not known then."""
    experience, problem = trainer.learner.experience, trainer.problem
    if not (problem.episodic and (steps := int(experience.actor.step))):
        return
    last = (0, (steps - 1) % experience.capacity)
    there = experience.replay.next_observation[last]
    here, own = torch.tensor(observation).to(there), slice(problem.observations.width)
    if not there[..., own].equal(here[..., own]):
        experience.replay.truncated[last] = ~experience.replay.terminated[last]
    elif problem.masks_in_vectors and experience.actor.episode_step:
        there.copy_(here)
