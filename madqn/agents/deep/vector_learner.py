"""A network on vectors, which may read a short history and learn from imagined states."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from madqn.agents.deep import history
from madqn.agents.deep.history import Episodes
from madqn.agents.deep.learner import NetworkLearner
from madqn.agents.deep.network import Units
from madqn.agents.deep.state import Setup, outputs, with_history
from madqn.agents.settings import AgentSettings
from madqn.core.pricing import Pricing
from madqn.core.problem import Problem
from madqn.core.trees import map_leaves, replace_seeds
from madqn.models.model import Imagined
from madqn.nn.layers import in_pieces

_PICTURES_AT_ONCE = 256
_UNIT = 0.2
"""Of the outputs, as a share of the spread of imagined targets."""


class VectorLearner(NetworkLearner):
    """It is a `madqn.models.model.Reader`."""

    def __init__(
        self,
        problem: Problem,
        settings: AgentSettings,
        pricing: Pricing,
        modules: Sequence[torch.nn.Module],
    ) -> None:
        super().__init__(problem, settings, pricing, modules)
        scale = self.state.history_scale
        self.history_width = 0 if scale is None else scale.shape[2]

    @property
    def remembers(self) -> Tensor:
        if (scale := self.state.history_scale) is None:
            return torch.zeros_like(self.is_fitted)
        return scale.any(2)[:, 0]

    @property
    def is_fitted(self) -> Tensor:
        return self.state.fitted_at > 0

    @property
    def rests(self) -> Tensor:
        share = self.state.td_share
        return torch.zeros_like(self.is_fitted) if share is None else share == 0

    def stored(self, slots: Tensor) -> Tensor:
        actor, replay, _, _ = self.experience
        newest, observation = (
            actor.step[:, None] - 1,
            replay.observation[self.setup.seeds, slots, 0],
        )
        steps = newest - (newest - slots) % self.experience.capacity
        return with_history(self.state, self.setup, observation, steps, actor.step)

    def following(self, seen: Tensor, action: Tensor, observation: Tensor) -> Tensor:
        return history.following(seen, action, observation, self.problem.action_count)

    def history(self, seen: Tensor) -> Tensor:
        if (scale := self.state.history_scale) is None:
            return seen.new_zeros(*seen.shape[:2], 0, dtype=torch.float32)
        return history.standardised(seen[..., -self.history_width :], scale)

    def greedy(self, seen: Tensor) -> tuple[Tensor, Tensor]:
        state = self.state
        online, target = (
            in_pieces(partial(outputs, state, self.network, weights, noise=None), seen)
            for weights in (state.online, state.target)
        )
        action = online.argmax(2, keepdim=True)
        return action[..., 0], state.units.q(target.gather(2, action)[..., 0].double())

    def values_of(self, seed: int, observations: Tensor) -> Tensor:
        """[items]: those of the best actions, for one seed."""
        weights, units = map_leaves(lambda own: own[seed, None], (self.settled, self.state.units))
        parts = observations[None].split(_PICTURES_AT_ONCE, 1)
        q = torch.cat([self.network(weights, self.network.features(weights, x)) for x in parts], 1)
        return units.q(q.double())[0].amax(1)

    def remember(self, seeds: Tensor, spread: Tensor) -> None:
        replace_seeds(self.state.history_scale, (1 / spread).where(spread > 0, 0).float(), seeds)

    def episodes(self) -> Episodes:
        return Episodes(self.history_width, self.problem.action_count)

    def episode_in_training(self, observation: np.ndarray) -> Episodes:
        episode, (actor, replay, _, _) = self.episodes(), self.experience
        slot = (actor.step[:, None] - 1) % self.experience.capacity
        led_to = replay.next_observation[0, slot[0, 0]].numpy(force=True)
        if episode.width and actor.episode_step[0] and np.array_equal(led_to, observation):
            episode.last = self.stored(slot)[0], replay.action[0, slot[0, 0]]
        return episode

    def fit(self, states: Tensor, targets: Tensor, mask: Tensor) -> None:
        if self.state.history_scale is not None:  # The targets are for observations alone.
            self.state.history_scale[mask.flatten(1).any(1)] = 0
        super().fit(states, targets, mask)

    def imagine(self, seeds: Tensor, imagined: Imagined | None) -> None:
        """From now on, the TD updates of these seeds also fit these targets, or none."""
        kept = self.state.imagined
        assert kept is not None
        if imagined is None:
            kept.weight[seeds] = 0
            return
        replace_seeds(kept, Imagined(*map(Tensor.to, imagined, kept)), seeds)
        mean = kept.target.mean((1, 2))
        spread = _UNIT * kept.target.std((1, 2)) + 1e-3 * mean.abs()
        self._change_units(Units(spread, mean), seeds & (spread > 0))

    def _change_units(self, new: Units, seeds: Tensor) -> None:
        """Q stays as it is (van Hasselt et al., 2016)."""
        state, old = self.state, self.state.units
        ratio = (old.scale / new.scale).view(-1, 1, 1)
        for weights in (state.online, state.target):
            weight, bias = head = weights.layers[-1]
            bias = bias * ratio
            values = slice(None if self.network.head is None else 1)
            bias[..., values] += ((old.shift - new.shift) / new.scale).view(-1, 1, 1)
            replace_seeds(head, (weight * ratio, bias), seeds)
        replace_seeds(old, new, seeds)

    def _needed_setup(self) -> Setup:
        imagined = self.state.imagined
        return self.setup._replace(
            history=self.setup.history * bool(self.remembers.any()),
            imagines=imagined is not None and bool(imagined.weight.any()),
        )
