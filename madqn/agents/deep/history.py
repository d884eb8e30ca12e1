"""The last few steps of an episode, which a network may read after the observation.

For each step, the latest first, there is the change of the observation and the action as one-hot.
Steps from before the episode began are zeros.
"""

import torch
from torch import Tensor

from madqn.core.experience import Transition
from madqn.nn.moments import FARTHEST


def stored_history(
    replay: Transition, seeds: Tensor, last: Tensor, stored: Tensor, length: int, actions: int
) -> Tensor:
    """[seeds, batch, width], up to and with the steps `last` [seeds, batch] of those `stored`."""
    capacity, ages = replay.reward.shape[1] - 1, torch.arange(length, device=last.device)
    steps = last[..., None] - ages
    place = (seeds[..., None], steps % capacity, 0)
    ended = (replay.terminated[place] | replay.truncated[place]) & (ages > 0)
    known = (steps >= (stored - capacity).clamp(min=0).view(-1, 1, 1)) & (ended.cumsum(2) == 0)
    change = replay.next_observation[place] - replay.observation[place]
    return (_described(change, replay.action[place], actions) * known[..., None]).flatten(2)


def history_before(
    replay: Transition,
    seeds: Tensor,
    step: Tensor,
    observation: Tensor,
    stored: Tensor,
    length: int,
    actions: int,
) -> Tensor:
    """That of an `observation` at `step`. It has none unless the step before led to it."""
    place = (seeds, (step - 1) % (replay.reward.shape[1] - 1), 0)
    ended = replay.terminated[place] | replay.truncated[place]
    joined = (replay.next_observation[place] == observation).all(2) & ~ended
    return stored_history(replay, seeds, step - 1, stored, length, actions) * joined[..., None]


def following(seen: Tensor, action: Tensor, observation: Tensor, actions: int) -> Tensor:
    """The next `observation` with its history, after `action` at `seen`, which has its own."""
    width = observation.shape[-1]
    latest = _described(observation - seen[..., :width], action, actions)
    return torch.cat([observation, latest, seen[..., width:]], -1)[..., : seen.shape[-1]]


def standardised(history: Tensor, scale: Tensor) -> Tensor:
    return (history.float() * scale).clamp(-FARTHEST, FARTHEST)


def joined(features: Tensor, history: Tensor, scale: Tensor) -> Tensor:
    """A network's input. An empty `history` stands for the start of an episode."""
    if not history.shape[-1]:
        return torch.nn.functional.pad(features, (0, scale.shape[-1]))
    return torch.cat([features, standardised(history, scale)], -1)


class Episodes:
    """Adds their histories to observations, where each entry of a batch is one episode."""

    def __init__(self, width: int, actions: int) -> None:
        self.width, self._actions = width, actions
        self.last: tuple[Tensor, Tensor] | None = None
        """What was seen last and the action taken there, for the caller to set."""

    def __call__(self, observation: Tensor) -> Tensor:
        if not self.width:
            return observation
        if self.last is None or self.last[0].shape[:-1] != observation.shape[:-1]:
            return torch.nn.functional.pad(observation, (0, self.width))
        return following(*self.last, observation, self._actions)


def _described(change: Tensor, action: Tensor, actions: int) -> Tensor:
    chosen = action[..., None] == torch.arange(actions, device=action.device)
    return torch.cat([change, chosen.to(change.dtype)], -1)
