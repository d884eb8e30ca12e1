"""A finite MDP that stands in for one whose states are vectors."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from madqn.core import streams
from madqn.core.mdp import MDP
from madqn.models.vectors.dynamics import Dynamics
from madqn.models.vectors.neighbours import Mixture, mixture, nearest
from madqn.models.vectors.samples import LENGTH, PROBES, RACE, WALK, Samples

QAt = Callable[[Tensor], Tensor]
"""From states [seeds, items, width] to a network's Q."""

_MOST_AXES = 12
_PROBES = 512
_LONGEST_WALK = 10
_NOVELTY = 0.1
"""The most that it pays, as a share of the largest reward."""


class Prototypes:
    """Stored states, and as many that the dynamics reach from them, `most` [seeds] in all.

    Without the imagined ones, a step away from the beaten track would be put back on it.
    """

    def __init__(self, samples: Samples, dynamics: Dynamics, most: Tensor, imagine: bool) -> None:
        self.samples, self.dynamics = samples, dynamics
        self._axes = self._find_axes()
        real = samples.taught.sum(1).clamp(max=most // (1 + imagine))
        self.counts = real * (1 + imagine)
        # Imagined states take the odd places, so each seed's own come first.
        at = samples.seeds, self._spread_out(int(real.max())).repeat_interleave(1 + imagine, 1)
        self.states, self.legal = samples.state[at], samples.legal[at]
        if imagine:
            self.states[:, 1::2] = self._wander(self.states[:, 1::2])

    def mixture(self, states: Tensor) -> Mixture:
        return mixture(self.states @ self._axes, self.counts, states @ self._axes)

    @cached_property
    def present(self) -> Tensor:
        """[seeds, prototypes]: those that are not padding."""
        places = torch.arange(self.states.shape[1], device=self.counts.device)
        return places < self.counts[:, None]

    def mdp(self, q_at: QAt, gamma: Tensor, curious: bool) -> MDP:
        """`gamma` [seeds] weighs the corrections that come from `q_at`.

        While the samples are `blank`, a `curious` model pays only for reaching what is far from
        all that was seen.
        """
        seeds, count, actions = shape = self.legal.shape
        action = torch.arange(actions, device=self.counts.device).repeat(seeds, count)
        states = self.states.repeat_interleave(actions, 1)
        next_state, reward, survival = self.dynamics(states, action)
        known = (self.present[..., None] & self.legal).flatten(1)
        members, weights = ahead = self.mixture(next_state)

        lost = q_at(next_state).amax(2) - ahead.of(q_at(self.states).amax(2, True))[..., 0]
        blank = self.samples.blank[:, None]
        reward += self._harmless(gamma[:, None] * survival * lost, reward) * ~blank
        if curious and blank.any():
            reward = self._novelty(next_state, known).where(blank, reward)
        return MDP(
            rewards=(reward * known).view(shape),
            legal=self.legal,
            offsets=torch.arange(0, members.numel() + 1, members.shape[2], device=members.device),
            successors=members.flatten().int(),
            probabilities=(weights * (survival * known)[..., None]).flatten(),
            visits=(1 + self._nearby_samples()) * known.view(shape),
        )

    def _harmless(self, correction: Tensor, reward: Tensor) -> Tensor:
        """A mixture blurs the next value, and the network can say by how much. But a planner would
        circle on any gain that the network's errors made up, so a correction may only lower a
        reward or, where there are only costs, cancel half of one."""
        paid = (self.samples.reward > 0) & self.samples.stored
        return correction.minimum((-reward / 2 * ~paid.any(1, True)).clamp(min=0))

    def _find_axes(self) -> Tensor:
        """[seeds, width, axes]: distances ignore what is noise, and keep the main directions."""
        weights = self.dynamics.predictability(self.samples) ** 2
        states = self.samples.state * weights * self.samples.stored[..., None]
        _, directions = torch.linalg.eigh((states.mT @ states).double())
        return weights.mT * directions[..., -_MOST_AXES:].float()

    def _spread_out(self, count: int) -> Tensor:
        """[seeds, count]: slots drawn without replacement, more readily where states are sparse."""
        samples = self.samples
        points = samples.state @ self._axes
        probes = points[samples.pick(PROBES, _PROBES, samples.stored)]
        room = nearest(probes, torch.full_like(samples.counts, _PROBES), points, 3)[0][..., -1]
        luck = ((samples.draws(RACE, points.shape[1]) + 1) / streams.RANGE).log()
        return (luck * (room + 1e-9).rsqrt()).where(samples.taught, -torch.inf).topk(count).indices

    def _wander(self, states: Tensor) -> Tensor:
        """A few predicted steps from each state, mostly repeating one random action."""
        samples, count = self.samples, states.shape[1]
        lengths = 1 + streams.below(samples.draws(LENGTH, count), _LONGEST_WALK)
        draws = samples.draws(WALK, count * _LONGEST_WALK).view(-1, count, _LONGEST_WALK)
        choices = streams.below(draws, self.legal.shape[2])
        action = choices[..., 0]
        for step in range(_LONGEST_WALK):
            action = action.where(draws[..., step] % 5 > 0, choices[..., step])
            moved, _, survival = self.dynamics(states, action)
            states = moved.where(((survival > 0.5) & (step < lengths))[..., None], states)
        return states

    def _novelty(self, states: Tensor, known: Tensor) -> Tensor:
        samples = self.samples
        distances, _ = nearest(samples.state @ self._axes, samples.counts, states @ self._axes, 8)
        far = distances.nan_to_num(posinf=0).mean(2) * known
        paid = samples.reward.where(samples.stored, samples.reward[:, :1])
        best, size = paid.amax(1, True), paid.abs().amax(1, True)
        share = far / far.amax(1, True).clamp(min=1e-9)
        return best + _NOVELTY * size.where(size > 0, 1) * share

    def _nearby_samples(self) -> Tensor:
        """[seeds, prototypes, actions]: how many stored transitions each pair is nearest to."""
        samples = self.samples
        _, home = nearest(self.states @ self._axes, self.counts, samples.state @ self._axes, 1)
        counts = torch.zeros_like(self.legal, dtype=torch.float64)
        pair = samples.seeds, home[..., 0], samples.action
        return counts.index_put_(pair, samples.stored.double(), accumulate=True)
