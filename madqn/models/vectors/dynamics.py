"""What an action does, at states that were never visited too."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor

from madqn.core import streams
from madqn.models.vectors.samples import RIVALS, TRIALS, Samples

_TRIALS = 1_024
_SIGNIFICANT = 2.5
"""Standard errors."""


class Prediction(NamedTuple):
    next_state: Tensor
    reward: Tensor
    survival: Tensor


class Dynamics(ABC):
    """States [seeds, items, width] are standardised, and may end with a history."""

    @abstractmethod
    def __call__(self, state: Tensor, action: Tensor) -> Prediction:
        """With the mean next state."""

    @abstractmethod
    def sampled(self, state: Tensor, action: Tensor, luck: Tensor) -> Prediction:
        """With a next state that is drawn by `luck` [seeds, items]."""

    def predictability(self, samples: Samples) -> Tensor:
        """[seeds, 1, width]: the share of each coordinate's variance that is foreseen."""
        at = samples.pick(TRIALS, _TRIALS, samples.held_out)
        missed = self(samples.state[at], samples.action[at]).next_state - samples.next_state[at]
        return (1 - missed.square().mean(1, keepdim=True)).clamp(min=0)

    def tells_actions_apart(self, samples: Samples) -> Tensor:
        """[seeds]: whether, in the reward or any coordinate, held-out steps are clearly nearer to
        the prediction for their own action than to that for another."""
        at, counted = samples.latest(_TRIALS, samples.held_out)
        state, action, others = samples.with_history[at], samples.action[at], samples.actions - 1
        shift = 1 + streams.below(samples.draws(RIVALS, action.shape[1]), others)
        own, rival = (self(state, one) for one in (action, (action + shift) % samples.actions))

        def is_clear(actual: Tensor, own: Tensor, rival: Tensor) -> Tensor:
            gain = ((rival - actual).square() - (own - actual).square()) * counted[..., None]
            return (gain.sum(1) > _SIGNIFICANT * gain.norm(dim=1)).any(1)

        rewards = (part[..., None] for part in (samples.reward[at], own.reward, rival.reward))
        moves = samples.next_state[at], own.next_state, rival.next_state
        return is_clear(*moves) | is_clear(*rewards)
