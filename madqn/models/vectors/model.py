"""The model where observations are vectors: learned dynamics, and an MDP over prototypes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from madqn.core import streams
from madqn.core.errors import InputError
from madqn.core.experience import Experience
from madqn.core.problem import Problem
from madqn.core.trees import map_leaves, replace_seeds
from madqn.models.model import Estimate, QFunction
from madqn.models.support import supported_near
from madqn.models.vectors.dynamics import Dynamics, NeuralDynamics, initial_weights
from madqn.models.vectors.prototypes import Prototypes
from madqn.models.vectors.samples import Samples, stored_samples
from madqn.models.vectors.validation import Validation
from madqn.nn.moments import Moments

WIDEST_MODEL = 1_024
"""The most coordinates in a vector that the model takes."""
_MODEL_STREAM = 3
_ON_TRIAL = 4_096


@dataclass(frozen=True)
class Options:
    gamma: float
    prototypes: int
    trust: float | None
    """Held at this, if given."""
    curious: bool
    supervised: bool
    """Whether fits are tested, and TD updates may rest."""


class VectorModel:
    """Built anew from the replay buffer for each estimate, in the Q-function's features."""

    def __init__(
        self,
        problem: Problem,
        experience: Experience,
        q_function: QFunction,
        seeds: range,
        options: Options,
        own_dynamics: Callable[[Samples, Moments], Dynamics] | None,
    ) -> None:
        self.problem, self.experience, self.q_function = problem, experience, q_function
        self.options, self._own_dynamics = options, own_dynamics
        keys, device = streams.keys(seeds, _MODEL_STREAM), experience.actor.step.device
        if (width := q_function.features(experience.actor.observation).shape[2]) > WIDEST_MODEL:
            raise InputError(
                f"The model takes up to {WIDEST_MODEL:,} features, not {width:,}. "
                "Use an encoder that gives fewer, or --algo dqn."
            )
        weights = (
            None if own_dynamics else initial_weights(keys.tolist(), width, problem.action_count)
        )
        self.weights = map_leaves(lambda tensor: tensor.to(device), weights)
        self._keys = torch.tensor(keys, device=device)
        self.trust = torch.zeros(len(keys), dtype=torch.float64, device=device)
        self.reliance = torch.zeros_like(self.trust)
        """The trust, as far as the last plan also came true."""

    def observe(self) -> None:
        pass

    def estimate(self, seen_only: bool, supported_only: bool) -> "PrototypeEstimate":
        problem, options = self.problem, self.options
        samples, moments = stored_samples(
            problem, self.experience, self.q_function.features, self._keys
        )
        if self._own_dynamics:
            dynamics = self._own_dynamics(samples, moments)
        else:
            assert self.weights is not None
            dynamics = NeuralDynamics(self.weights, samples)
        # A small model is enough to see whether one that was not trusted has become good.
        most = torch.where(self.trust > 0, options.prototypes, min(options.prototypes, _ON_TRIAL))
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
            return self.q_function.values(moments.restored(states))[:, 0]

        # A network that has not been fitted knows nothing of the values' shape, or even their size.
        curious = options.curious and not supported_only
        mdp = prototypes.mdp(q_at, options.gamma * (self.trust > 0), curious)
        numbers = self._keys.new_zeros(mdp.states)
        return PrototypeEstimate(
            mdp, moments.restored(prototypes.states), numbers, self, prototypes, q_at
        )

    def metrics(self) -> dict[str, Tensor]:
        return {"trust": self.trust}

    def saved(self) -> dict[str, Tensor]:
        tensors = {"trust": self.trust, "reliance": self.reliance}
        for name, layers in zip(("motion", "ending"), self.weights or (), strict=False):
            for depth, (weight, bias) in enumerate(layers):
                tensors |= {
                    f"{name}.layers.{depth}.weight": weight,
                    f"{name}.layers.{depth}.bias": bias,
                }
        return tensors

    def restore(self, saved: dict[str, Tensor]) -> None:
        for name, tensor in self.saved().items():
            tensor.copy_(saved[name].view_as(tensor))


@dataclass(frozen=True, eq=False)
class PrototypeEstimate(Estimate):
    model: VectorModel
    prototypes: Prototypes
    q_at: Callable[[Tensor], Tensor]

    def teach(
        self, q_function: QFunction, q: Tensor, targets: Tensor, mask: Tensor, due: Tensor
    ) -> None:
        """Q moves by the share that the model is trusted, and only if that does no harm."""
        model, prototypes, options = self.model, self.prototypes, self.model.options
        validation = Validation(prototypes, targets[:, 0], options.gamma)
        trust = (
            validation.trust()
            if options.trust is None
            else torch.full_like(model.trust, options.trust)
        )
        replace_seeds((model.weights, model.trust), (prototypes.dynamics.weights, trust), due)
        legal, targets = prototypes.legal[:, None], q.lerp(targets, trust.view(-1, 1, 1, 1))
        targets = targets.where(legal, targets.where(legal, torch.inf).amin(3, keepdim=True))
        fit, seeds = partial(self._fit, q_function, targets), mask.flatten(1).any(1) & (trust > 0)
        reliance = torch.zeros_like(trust)
        if seeds.any() and options.supervised:
            reliance = trust * self._fit_if_better(validation, fit, q_function, seeds)
        else:
            fit(seeds)
        # TD updates shake a good policy loose, so it takes two bad plans to wake them.
        q_function.rely(due, reliance.maximum(model.reliance))
        replace_seeds(model.reliance, reliance, due)

    def _fit(self, q_function: QFunction, targets: Tensor, seeds: Tensor) -> None:
        present = self.prototypes.present & seeds[:, None]
        q_function.fit(self.states, targets, present[:, None, :, None].expand_as(targets))

    def _fit_if_better(
        self,
        validation: Validation,
        fit: Callable[[Tensor], None],
        q_function: QFunction,
        seeds: Tensor,
    ) -> Tensor:
        """Spare a fit that can add nothing, and undo one that does harm.

        Returns how well the plan comes true.
        """
        returns = validation.imagined_returns(self.q_at)
        if (fitting := seeds & ~validation.is_fulfilled(returns, self.q_at)).any():
            undo = q_function.undoable()
            fit(fitting)
            after = validation.imagined_returns(self.q_at)
            undo(undone := validation.is_harmful(after, returns))
            returns = returns.where(undone[:, None], after)
        return validation.kept_promise(returns) * seeds
