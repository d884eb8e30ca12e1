"""Learned dynamics: a linear law, and networks that each give a distribution of what it leaves."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad, silu, softplus

from madqn.core import streams
from madqn.core.trees import Node, map_leaves
from madqn.models.vectors.dynamics import Dynamics, Prediction
from madqn.models.vectors.samples import ENDS, MOTION, OTHERS, Samples
from madqn.nn.layers import Layers, in_pieces, initial_layers, mlp
from madqn.nn.moments import FARTHEST, Moments
from madqn.nn.regression import regressed, ridge

_MEMBERS, _COMPONENTS = 3, 3
_MOTION_HIDDEN, _OUTCOME_HIDDEN = 96, 64
_BATCH, _ENDS_A_BATCH = 128, 32
_SAMPLES_AN_UPDATE, _FEWEST_UPDATES, _MOST_UPDATES = 12, 250, 2_000
_LR, _OUTCOME_LR = 1e-2, 3e-3
_PRIOR = 100
"""Weight decay is this over the samples, so that networks do not learn the noise of a few."""
_FREEDOM = 6
"""Components are fitted as Student's t, so that a rare jump does not bend the rest."""
_LEAST_SPREAD = 0.02
_SHARPNESS = 5.0
"""Multiplies the log-odds of termination, which mostly has a hard edge."""

_smooth_mlp = partial(mlp, activation=silu)


class Mixture(NamedTuple):
    """[..., components, 1] and [..., components, width]"""

    log_share: Tensor
    mean: Tensor
    spread: Tensor

    @classmethod
    def of(cls, outputs: Tensor) -> Self:
        outputs = outputs.unflatten(-1, (_COMPONENTS, -1))
        mean, spread = outputs[..., 1:].chunk(2, -1)
        return cls(outputs[..., :1].log_softmax(-2), mean, softplus(spread - 1) + _LEAST_SPREAD)

    def average(self, values: Tensor) -> Tensor:
        return (self.log_share.exp() * values).sum(-2)

    def mean_of_members(self) -> Tensor:
        return self.average(self.mean).mean(1)


class Outcome(NamedTuple):
    ending: Layers
    """From the mean next state and the action to the log-odds of an end, and the reward if so.

    Shown the real next state, it would know a crash by a jump that is seldom imagined."""
    reward: Layers
    """From a state, an action, the next state and the change, to the reward if there is no end."""


@dataclass(frozen=True, eq=False)
class Ensemble(Dynamics, Node):
    """Every tensor starts with the seeds."""

    actions: Tensor
    """[seeds, actions, inputs]: how the networks read each."""
    motion: Layers
    """[seeds, members, ...]: from a state and an action to a mixture of changes."""
    outcome: Outcome
    linear: Tensor
    change: Moments
    residual: Tensor
    """The spread of what the linear law leaves of a standardised change."""
    low: Tensor
    high: Tensor
    """The walls that no imagined state passes."""
    last_reward: Moments
    reward: Moments
    log_odds: Tensor

    @classmethod
    def untrained(cls, keys: list[int], width: int, history: int, actions: Tensor) -> Self:
        generators = [torch.Generator().manual_seed(key) for key in keys]
        inputs = width + history + actions.shape[1]
        sizes = inputs, _MOTION_HIDDEN, _MOTION_HIDDEN, _COMPONENTS * (1 + 2 * width)
        members = initial_layers([own for own in generators for _ in range(_MEMBERS)], sizes)

        def zeros(columns: int, rows: int = 1) -> Tensor:
            return torch.zeros(len(keys), rows, columns, dtype=torch.float32)

        return cls(
            actions.repeat(len(keys), 1, 1),
            map_leaves(lambda part: part.unflatten(0, (-1, _MEMBERS)), members),
            Outcome(
                initial_layers(
                    generators, (width + actions.shape[1], _OUTCOME_HIDDEN, _OUTCOME_HIDDEN, 2)
                ),
                initial_layers(
                    generators, (inputs + 2 * width, _OUTCOME_HIDDEN, _OUTCOME_HIDDEN, 1)
                ),
            ),
            linear=zeros(width, inputs + 1),
            change=Moments(zeros(width), zeros(width)),
            residual=zeros(width),
            low=zeros(width),
            high=zeros(width),
            last_reward=Moments(zeros(1), zeros(1)),
            reward=Moments(zeros(1), zeros(1)),
            log_odds=zeros(1),
        )

    def __call__(self, state: Tensor, action: Tensor) -> Prediction:
        inputs = self._inputs(state, action)
        mean = in_pieces(lambda some: self._mixture(some).mean_of_members(), inputs)
        return self._prediction(inputs, mean, mean)

    def sampled(self, state: Tensor, action: Tensor, luck: Tensor) -> Prediction:
        mixture = self._mixture(inputs := self._inputs(state, action))
        return self._prediction(inputs, mixture.mean_of_members(), _drawn(mixture, luck))

    def every_action(self, state: Tensor, luck: Tensor) -> tuple[Prediction, Tensor]:
        """[seeds, items, actions]: draws that share their luck; and the doubt [seeds, items].

        That is how far the members disagree, against what actions and noise make states differ by.
        """
        (seeds, items), actions = luck.shape, self.actions.shape[1]
        action = torch.arange(actions, device=luck.device).repeat(seeds, items)
        inputs = self._inputs(state.repeat_interleave(actions, 1), action)
        mixture = self._mixture(inputs)
        means = mixture.average(mixture.mean)
        noise = mixture.average(mixture.spread**2 + (mixture.mean - means[..., None, :]) ** 2)
        mean = means.mean(1)
        drawn = self._prediction(inputs, mean, _drawn(mixture, luck.repeat_interleave(actions, 1)))
        disagreement, noise, change = (
            part.unflatten(1, (items, actions))
            for part in (
                (means - mean[:, None]).square().mean(1) * self.residual**2,
                noise.mean(1) * self.residual**2,
                self._change(inputs, mean),
            )
        )
        variety = noise + (change - change.mean(2, keepdim=True)).square()
        doubt = disagreement.sum((2, 3)) / variety.sum((2, 3))
        return map_leaves(lambda part: part.unflatten(1, (items, actions)), drawn), doubt

    def trained(self, samples: Samples, seeds: Tensor) -> Self:
        """A copy whose networks have gone on learning, for these `seeds`."""
        updates = (samples.counts // _SAMPLES_AN_UPDATE).clamp(_FEWEST_UPDATES, _MOST_UPDATES)
        inputs, updates = self._inputs(samples.with_history, samples.action), updates * seeds
        went_on = samples.taught & ~samples.terminated
        moving = self._with_motion(samples, inputs, went_on, updates)
        return moving._with_outcome(samples, inputs, went_on, updates)

    def _with_motion(
        self, samples: Samples, inputs: Tensor, went_on: Tensor, updates: Tensor
    ) -> Self:
        change = Moments.of(moves := samples.next_state - samples.state, went_on)
        linear, left = ridge(inputs, change.standardised(moves), went_on)
        residual = Moments.of(left, went_on).variance.sqrt().clamp(min=_LEAST_SPREAD)
        batches = _batches(samples, MOTION, updates, _MEMBERS * _BATCH, went_on)
        batches = batches.unflatten(2, (_MEMBERS, -1)).movedim(2, 1).flatten(0, 1)
        shared = (inputs, left / residual), updates, _PRIOR / samples.counts.clamp(min=_PRIOR)
        items, updates, decay = map_leaves(lambda part: part.repeat_interleave(_MEMBERS, 0), shared)
        layers = regressed(self._members, _motion_loss, items, batches, updates, _LR, decay)
        return replace(
            self,
            motion=map_leaves(lambda part: part.unflatten(0, (-1, _MEMBERS)), layers),
            linear=linear,
            change=change,
            residual=residual,
            low=-_wall(-samples.state, -samples.next_state, samples.stored),
            high=_wall(samples.state, samples.next_state, samples.stored),
        )

    def _with_outcome(
        self, samples: Samples, inputs: Tensor, went_on: Tensor, updates: Tensor
    ) -> Self:
        paid, ended = samples.reward[..., None].float(), samples.stored & samples.terminated
        reward, last_reward = Moments.of(paid, went_on), Moments.of(paid, ended)
        # A rare reward lies far out, where it must still count in full.
        usual = (paid - reward.mean) / (reward.variance.sqrt() + 1e-30)
        mean = in_pieces(lambda some: self._mixture(some).mean_of_members(), inputs)
        items = (
            self._ending_inputs(inputs, mean),
            self._reward_inputs(inputs, samples.next_state),
            last_reward.standardised(paid).where(ended[..., None], usual),
            ended[..., None].float(),
        )
        ends = _batches(samples, ENDS, updates, _ENDS_A_BATCH, ended)
        batches = torch.cat([ends, _batches(samples, OTHERS, updates, _BATCH, went_on)], 2)
        # Batches hold more ends than their share, which Bayes' rule takes back.
        odds = ended.sum(1) / went_on.sum(1).clamp(min=1) * _BATCH / _ENDS_A_BATCH
        return replace(
            self,
            outcome=regressed(self.outcome, _outcome_loss, items, batches, updates, _OUTCOME_LR),
            last_reward=last_reward,
            reward=reward,
            log_odds=odds.log().view(-1, 1, 1),
        )

    @property
    def _members(self) -> Layers:
        return map_leaves(lambda part: part.flatten(0, 1), self.motion)

    def _inputs(self, state: Tensor, action: Tensor) -> Tensor:
        read = self.actions.gather(1, action[..., None].expand(-1, -1, self.actions.shape[2]))
        history = self.linear.shape[1] - 1 - read.shape[2] - state.shape[2]
        return torch.cat([pad(state, (0, history)), read], 2)

    def _mixture(self, inputs: Tensor) -> Mixture:
        """[seeds, members, items, ...]"""
        outputs = _smooth_mlp(self._members, inputs.repeat_interleave(_MEMBERS, 0))
        return Mixture.of(outputs.unflatten(0, (-1, _MEMBERS)))

    def _change(self, inputs: Tensor, left: Tensor) -> Tensor:
        return self.linear[:, -1:].baddbmm(inputs, self.linear[:, :-1]) + self.residual * left

    def _moved(self, inputs: Tensor, left: Tensor) -> Tensor:
        return inputs[..., : left.shape[2]] + self.change.restored(self._change(inputs, left))

    def _ending_inputs(self, inputs: Tensor, mean: Tensor) -> Tensor:
        return torch.cat([self._moved(inputs, mean), inputs[..., -self.actions.shape[2] :]], 2)

    def _reward_inputs(self, inputs: Tensor, moved: Tensor) -> Tensor:
        change = self.change.standardised(moved - inputs[..., : moved.shape[2]])
        return torch.cat([inputs, moved, change], 2)

    def _prediction(self, inputs: Tensor, mean: Tensor, drawn: Tensor) -> Prediction:
        """`mean` and `drawn` are of what the linear law leaves."""
        moved, (ending, paying) = (
            self._moved(inputs, drawn).clamp(self.low, self.high),
            self.outcome,
        )
        log_odds, last = in_pieces(partial(mlp, ending), self._ending_inputs(inputs, mean)).split(
            1, 2
        )
        usual = in_pieces(partial(_smooth_mlp, paying), self._reward_inputs(inputs, moved))
        ends = (_SHARPNESS * log_odds + self.log_odds).sigmoid()
        last = self.last_reward.restored(last.clamp(-FARTHEST, FARTHEST))
        reward = self.reward.restored(usual).lerp(last, ends)
        return Prediction(moved, reward[..., 0].double(), 1 - ends[..., 0].double())


def _drawn(mixture: Mixture, luck: Tensor) -> Tensor:
    """[seeds, items, width]: from one component of one member."""
    lanes = torch.arange(2 + mixture.mean.shape[-1], device=luck.device)
    draws = streams.draw(luck[..., None], lanes)
    uniform = (draws[..., 1:].double() + 0.5) / streams.RANGE
    seeds, items = (torch.arange(size, device=luck.device) for size in luck.shape)
    member = seeds[:, None], streams.below(draws[..., 0], _MEMBERS), items
    shares = mixture.log_share[member][..., :-1, 0].exp().cumsum(2)
    component = (*member, (shares < uniform[..., :1]).sum(2))
    normal = torch.special.ndtri(uniform[..., 1:]).float()
    return mixture.mean[component] + mixture.spread[component] * normal


def _wall(state: Tensor, next_state: Tensor, stored: Tensor) -> Tensor:
    """Each coordinate's greatest value, if some step has stayed exactly there."""
    next_state = next_state.where(stored[..., None], -torch.inf)
    greatest = next_state.amax(1, keepdim=True)
    stayed = ((state == greatest) & (next_state == greatest)).any(1, keepdim=True)
    return greatest.where(stayed, FARTHEST)


def _batches(samples: Samples, purpose: int, updates: Tensor, size: int, among: Tensor) -> Tensor:
    most = int(updates.max())
    return samples.pick(purpose, most * size, among)[1].view(len(updates), most, size)


def _motion_loss(layers: Layers, inputs: Tensor, left: Tensor) -> Tensor:
    log_share, mean, spread = Mixture.of(_smooth_mlp(layers, inputs))
    missed = ((left[:, :, None] - mean) / spread).square()
    surprise = (_FREEDOM + 1) / 2 * (missed / _FREEDOM).log1p() + spread.log()
    return -(log_share[..., 0] - surprise.sum(3)).logsumexp(2)


def _outcome_loss(
    outcome: Outcome, ending: Tensor, paying: Tensor, reward: Tensor, ended: Tensor
) -> Tensor:
    log_odds, last = mlp(outcome.ending, ending).split(1, 2)
    surprise = -logsigmoid(_SHARPNESS * log_odds * (2 * ended - 1))
    return surprise + (_smooth_mlp(outcome.reward, paying).lerp(last, ended) - reward).square()
