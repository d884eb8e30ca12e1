"""Two small networks that predict what an action does, at states that were never visited too."""

from abc import ABC, abstractmethod
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from madqn.models.vectors.samples import ENDS, MOTION, OTHERS, TRIALS, Samples
from madqn.nn.layers import Layers, huber, in_pieces, initial_layers, mlp
from madqn.nn.moments import FARTHEST, Moments
from madqn.nn.regression import regressed

_HIDDEN = 96
_BATCH, _ENDS_A_BATCH = 128, 32
_SAMPLES_AN_UPDATE, _FEWEST_UPDATES, _MOST_UPDATES = 24, 250, 2_000
_LR = 5e-3
_HUBER = 0.1
_LEAST_CARE = 0.05
_SHARPNESS = 5.0
"""Multiplies the log-odds of termination, which mostly has a hard edge."""
_TRIALS = 1_024


class Weights(NamedTuple):
    motion: Layers
    """From a state and an action to the change of state, and the reward if the episode goes on."""
    ending: Layers
    """From the next state and the action to the log-odds that it ends, and the reward if so."""


def initial_weights(keys: list[int], width: int, actions: int) -> Weights:
    def layers(*sizes: int) -> Layers:
        return initial_layers([torch.Generator().manual_seed(key) for key in keys], sizes)

    inputs = width + actions
    return Weights(layers(inputs, _HIDDEN, _HIDDEN, width + 1), layers(inputs, _HIDDEN // 2, 2))


class Prediction(NamedTuple):
    next_state: Tensor
    reward: Tensor
    survival: Tensor


class Dynamics(ABC):
    """What an action does, to states that are standardised."""

    weights: Weights | None
    _samples: Samples

    @abstractmethod
    def __call__(self, state: Tensor, action: Tensor) -> Prediction: ...

    def predictability(self) -> Tensor:
        """[seeds, 1, width]: the share of each coordinate's variance that is foreseen."""
        samples = self._samples
        at = samples.pick(TRIALS, _TRIALS, samples.held_out)
        missed = self(samples.state[at], samples.action[at]).next_state - samples.next_state[at]
        return (1 - missed.square().mean(1, keepdim=True)).clamp(min=0)


class NeuralDynamics(Dynamics):
    """Trained on `samples`, starting from `weights`."""

    weights: Weights

    def __init__(self, weights: Weights, samples: Samples) -> None:
        self.weights, self._samples = weights, samples
        self._paid = samples.reward[..., None].float()
        self._ended = samples.stored & samples.terminated
        self._went_on = samples.taught & ~samples.terminated
        self._change = Moments.of(samples.next_state - samples.state, samples.taught)
        self._reward = Moments.of(self._paid, self._went_on)
        self._last_reward = Moments.of(self._paid, self._ended)
        # Batches hold more ends than their share, which Bayes' rule takes back.
        odds = self._ended.sum(1, True) / self._went_on.sum(1, True)
        self._log_odds = (odds * _BATCH / _ENDS_A_BATCH).log()
        updates = (samples.counts // _SAMPLES_AN_UPDATE).clamp(_FEWEST_UPDATES, _MOST_UPDATES)
        self.weights = Weights(self._learn_motion(updates), self._learn_ending(updates // 2))

    def __call__(self, state: Tensor, action: Tensor) -> Prediction:
        motion = in_pieces(partial(mlp, self.weights.motion), self._inputs(state, action))
        next_state = (state + self._change.restored(motion[..., :-1])).clamp(-FARTHEST, FARTHEST)
        ending = in_pieces(partial(mlp, self.weights.ending), self._inputs(next_state, action))
        ends = (_SHARPNESS * ending[..., 0] + self._log_odds).sigmoid()
        reward = self._reward.restored(motion[..., -1:])[..., 0]
        last = self._last_reward.restored(ending[..., 1:])[..., 0]
        return Prediction(next_state, reward.lerp(last, ends).double(), 1 - ends.double())

    def _inputs(self, state: Tensor, action: Tensor) -> Tensor:
        chosen = action[..., None] == torch.arange(self._samples.legal.shape[2]).to(action)
        return torch.cat([state, chosen], 2)

    def _learn_motion(self, updates: Tensor) -> Layers:
        samples = self._samples
        change = self._change.standardised(samples.next_state - samples.state)
        # A rare reward lies far out, where it must still count in full. A jump of state must not.
        reward = (self._paid - self._reward.mean) / (self._reward.variance.sqrt() + 1e-30)
        limit = _HUBER * self.predictability().clamp(min=_LEAST_CARE)
        items = (
            self._inputs(samples.state, samples.action),
            torch.cat([change, reward.where(self._went_on[..., None], 0)], 2),
            torch.cat([limit.expand_as(change), 1e3 * self._went_on[..., None]], 2),
        )
        batches = self._batches(MOTION, updates, _BATCH, samples.taught)
        return regressed(self.weights.motion, _motion_loss, items, batches, updates, _LR)

    def _learn_ending(self, updates: Tensor) -> Layers:
        samples, updates = self._samples, updates * self._ended.any(1)
        items = (
            self._inputs(samples.next_state, samples.action),
            self._ended[..., None].float(),
            self._last_reward.standardised(self._paid),
        )
        ends = self._batches(ENDS, updates, _ENDS_A_BATCH, self._ended)
        batches = torch.cat([ends, self._batches(OTHERS, updates, _BATCH, self._went_on)], 2)
        return regressed(self.weights.ending, _ending_loss, items, batches, updates, _LR)

    def _batches(self, purpose: int, updates: Tensor, size: int, among: Tensor) -> Tensor:
        most = int(updates.max())
        return self._samples.pick(purpose, most * size, among)[1].view(len(updates), most, size)


def _motion_loss(layers: Layers, inputs: Tensor, goal: Tensor, limit: Tensor) -> Tensor:
    return huber(mlp(layers, inputs) - goal, limit)


def _ending_loss(layers: Layers, inputs: Tensor, ended: Tensor, last_reward: Tensor) -> Tensor:
    log_odds, reward = mlp(layers, inputs).split(1, 2)
    surprise = binary_cross_entropy_with_logits(_SHARPNESS * log_odds, ended, reduction="none")
    return surprise / _SHARPNESS + 0.1 * ended * huber(reward - last_reward, None)
