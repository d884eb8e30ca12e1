"""The model where observations are vectors: learned dynamics, and an MDP over prototypes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from madqn.core import streams
from madqn.core.errors import InputError
from madqn.core.experience import Experience
from madqn.core.problem import Problem
from madqn.core.trees import map_leaves, named_leaves, replace_seeds
from madqn.models.model import Estimate, Imagined, QFunction, Reader
from madqn.models.support import supported_near
from madqn.models.vectors import rollouts
from madqn.models.vectors.dynamics import Dynamics
from madqn.models.vectors.ensemble import Ensemble
from madqn.models.vectors.hidden import history_helps
from madqn.models.vectors.prototypes import Prototypes
from madqn.models.vectors.samples import Samples, stored_samples
from madqn.models.vectors.validation import Validation
from madqn.nn.moments import Moments

WIDEST_MODEL = 1_024
"""The most coordinates in a vector that the model takes."""
_MODEL_STREAM, _ROLLOUT_STREAM = 3, 5
_ON_TRIAL = 4_096
"""Prototypes that are enough to see whether planning on them has begun to work."""
_PATIENCE = 4
"""Failures in a row, from which the next try waits until the steps have doubled."""


@dataclass(frozen=True)
class Options:
    gamma: float
    prototypes: int
    trust: float | None
    """Held at this, if given."""
    curious: bool
    anchored: bool
    """Whether TD updates may rest, and failing plans be skipped."""


class Record(NamedTuple):
    """[seeds]: how the model has fared."""

    trust: Tensor
    """1 where the dynamics tell actions apart, else 0."""
    failures: Tensor
    """The tries since a plan last came true."""
    tried_at: Tensor
    """The step of the last try."""


class VectorModel:
    """Built anew from the replay buffer for each estimate, in the Q-function's features."""

    def __init__(
        self,
        problem: Problem,
        experience: Experience,
        reader: Reader,
        seeds: range,
        options: Options,
        own_dynamics: Callable[[Samples, Moments], Dynamics] | None,
    ) -> None:
        self.problem, self.experience, self.reader = problem, experience, reader
        self.options, self._own_dynamics = options, own_dynamics
        keys, step = streams.keys(seeds, _MODEL_STREAM), experience.actor.step
        blank = torch.zeros_like(reader.features(experience.actor.observation))
        if (width := blank.shape[2]) > WIDEST_MODEL:
            raise InputError(
                f"The model takes up to {WIDEST_MODEL:,} features, not {width:,}. "
                "Use an encoder that gives fewer, or --algo dqn."
            )
        ensemble = Ensemble.untrained(keys.tolist(), width, reader.history_width, _read(problem))
        self.ensemble = map_leaves(lambda tensor: tensor.to(step.device), ensemble)
        self.moments = Moments(blank, blank.clone())
        """By which the ensemble's states are standardised."""
        self.record = Record(step * 0.0, step * 0, step * 0)
        self._keys, self._rollout_keys = (
            torch.tensor(own, device=step.device)
            for own in (keys, streams.keys(seeds, _ROLLOUT_STREAM))
        )
        self._has_learned = False
        self._latest: tuple[Samples, Moments, Dynamics]

    def observe(self) -> None:
        pass

    def learn(self, seeds: Tensor, offline: bool) -> Tensor:
        """Fit the dynamics of these seeds. Returns those for which a plan is worth a try."""
        record, step, held = self.record, self.experience.actor.step, self.options.trust
        insisting = held is not None or not self.options.anchored
        trying = seeds & (insisting | (record.failures < _PATIENCE) | (step >= 2 * record.tried_at))
        if not (seeds := trying | (seeds & (record.trust > 0))).any():
            return seeds
        samples, _, dynamics = self._latest = self._fitted(seeds)
        # Data are judged to support actions at observations, not at histories.
        if not offline and (hidden := self._find_hidden(seeds, samples, dynamics)).any():
            samples, _, dynamics = self._latest = self._fitted(hidden)
        trust = dynamics.tells_actions_apart(samples) if held is None else seeds * held
        replace_seeds(record.tried_at, step, trying)
        replace_seeds(record.trust, trust.float(), seeds)
        record.failures.add_(trying)
        # Prototypes are single observations, so a plan on them cannot use a history.
        planning = trying & (trust > 0) & ~self.reader.remembers
        self.reader.rely(seeds & ~planning, trust * 0.0)
        return planning

    def estimate(self, seen_only: bool, supported_only: bool) -> "PrototypeEstimate":
        problem, options, (samples, moments, dynamics) = self.problem, self.options, self._latest
        working = self.reader.is_fitted & ((self.record.failures <= 1) | (not options.anchored))
        most = torch.where(working, options.prototypes, min(options.prototypes, _ON_TRIAL))
        # Nothing tells the action mask of a state that was only imagined.
        prototypes = Prototypes(samples, dynamics, most, imagine=not problem.masked)
        if supported_only:
            supported = supported_near(
                samples.state, samples.action, prototypes.states, problem.action_count
            )
            prototypes.legal = prototypes.legal & (
                supported | ~(supported & prototypes.legal).any(2, True)
            )

        def q_at(states: Tensor) -> Tensor:
            q = self.reader.values(seen := moments.restored(states))[:, 0]
            return q.where(seen[..., -q.shape[2] :] > 0.5, q.amin()) if problem.masked else q

        # A network that has not been fitted knows nothing of the values' shape, or even their size.
        curious = options.curious and not supported_only
        mdp = prototypes.mdp(q_at, options.gamma * self.reader.is_fitted, curious)
        numbers = self._keys.new_zeros(mdp.states)
        return PrototypeEstimate(
            mdp, moments.restored(prototypes.states), numbers, self, prototypes, q_at
        )

    def imagined(self, seeds: Tensor, count: int) -> Imagined:
        """Targets at `count` states for all seeds, from rollouts that start at stored ones."""
        step, shape = self.experience.actor.step, (rollouts.LENGTH, count // rollouts.LENGTH)
        lanes = torch.arange(2 * count, device=step.device)
        draws = streams.draw(streams.moment(self._rollout_keys, step)[:, None], lanes)
        slots = streams.below(draws[:, :count], step.clamp(max=self.experience.capacity)[:, None])
        starts, luck = (
            p.unflatten(1, shape) for p in (self.reader.stored(slots), draws[:, count:])
        )
        return rollouts.rollout_targets(
            self.ensemble, self.moments, self.reader, starts, luck, self.options.gamma
        )

    @property
    def trust(self) -> Tensor:
        return self.record.trust

    def metrics(self) -> dict[str, Tensor]:
        return {"trust": self.trust}

    def saved(self) -> dict[str, Tensor]:
        learned = {"moments": self.moments, "ensemble": self.ensemble}
        return named_leaves({"record": self.record} | (learned if self._has_learned else {}))

    def restore(self, saved: dict[str, Tensor]) -> None:
        self._has_learned = "moments.mean" in saved
        for name, tensor in self.saved().items():
            tensor.copy_(saved[name].view_as(tensor))

    def _fitted(self, seeds: Tensor) -> tuple[Samples, Moments, Dynamics]:
        samples, moments = stored_samples(self.problem, self.experience, self.reader, self._keys)
        if self._own_dynamics:
            return samples, moments, self._own_dynamics(samples, moments)
        trained, self._has_learned = self.ensemble.trained(samples, seeds), True
        replace_seeds((self.ensemble, self.moments), (trained, moments), seeds)
        return samples, moments, trained

    def _find_hidden(self, seeds: Tensor, samples: Samples, dynamics: Dynamics) -> Tensor:
        seeds = seeds & ~self.reader.remembers & bool(self.reader.history_width)
        if not seeds.any():
            return seeds
        slots = torch.arange(samples.action.shape[1], device=seeds.device).expand(len(seeds), -1)
        history = self.reader.stored(slots)[..., -self.reader.history_width :]
        moments = Moments.of(history, samples.stored)
        hidden = seeds & history_helps(dynamics, samples, moments.standardised(history))
        self.reader.remember(hidden, moments.variance.sqrt())
        return hidden


@dataclass(frozen=True, eq=False)
class PrototypeEstimate(Estimate):
    model: VectorModel
    prototypes: Prototypes
    q_at: Callable[[Tensor], Tensor]

    def teach(
        self, q_function: QFunction, q: Tensor, targets: Tensor, mask: Tensor, due: Tensor
    ) -> None:
        """The fit is kept if on the dynamics it earns what the plan says, and no less than before.
        Then there is nothing left for TD updates to do."""
        options, failures = self.model.options, self.model.record.failures
        seeds, blank = mask.flatten(1).any(1), self.prototypes.samples.blank
        validation = Validation(self.prototypes, targets[:, 0], options.gamma, seeds & ~blank)
        legal, targets = self.prototypes.legal[:, None], q.lerp(targets, options.trust or 1.0)
        targets = targets.where(legal, targets.where(legal, torch.inf).amin(3, keepdim=True))
        fit = partial(self._fit, q_function, targets)
        if options.trust is not None and not options.anchored:
            fit(seeds)
            return
        returns, reader = validation.imagined_returns(self.q_at), self.model.reader
        resting = reader.rests & reader.is_fitted
        follows = validation.is_fulfilled(returns, self.q_at) & ~blank
        if (fitting := seeds & ~follows).any():
            undo = q_function.undoable()
            fit(fitting)
            after = validation.imagined_returns(self.q_at)
            kept = (after - returns).mean(1) >= -1e-4 * returns.abs().mean(1)
            # The values of a false plan can be far beyond any that are possible.
            kept = blank | (kept & (validation.comes_true(after, returns) | (not options.anchored)))
            undo(~kept)
            follows |= kept
        came_true = seeds & (follows | (resting & validation.comes_true(returns, returns)))
        # TD updates shake a good policy loose, so it takes two bad plans in a row to wake them.
        spared = resting & (failures <= 1)
        q_function.rely(due, (came_true | spared).float())
        failures.mul_(~came_true)

    def _fit(self, q_function: QFunction, targets: Tensor, seeds: Tensor) -> None:
        present = self.prototypes.present & seeds[:, None]
        q_function.fit(self.states, targets, present[:, None, :, None].expand_as(targets))


def _read(problem: Problem) -> Tensor:
    """[actions, inputs]: the points of a grid from -1 to 1, so that levels share what is learned;
    and any other actions as one-hot."""
    if not problem.actions.levels:
        return torch.eye(problem.action_count, dtype=torch.float32)
    every = problem.actions.decode_all(torch.arange(problem.action_count).numpy())
    points = torch.tensor(every, dtype=torch.float32).view(len(every), -1)
    low, high = points.aminmax(dim=0)
    return (2 * points - low - high) / (high - low).clamp(min=1e-30)
