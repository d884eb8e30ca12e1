"""The user's own model, which works in NumPy and on one seed."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from madqn.core import streams
from madqn.core.errors import InputError
from madqn.core.experience import Experience, Transition
from madqn.core.mdp import MDP
from madqn.core.problem import Problem
from madqn.models.counts import Counts
from madqn.models.model import Estimate
from madqn.models.support import is_supported
from madqn.models.vectors.dynamics import Dynamics, Prediction
from madqn.models.vectors.samples import TRIALS, Samples
from madqn.nn.moments import Moments

_RESIDUALS = 256


def is_model(thing: Any) -> bool:
    return hasattr(thing, "fit")


def require_methods(model: Any, problem: Problem) -> None:
    second = "mdp()" if problem.state_count else "predict(observation, action)"
    if not (is_model(model) and hasattr(model, second.partition("(")[0])):
        raise InputError(
            f"A model for {problem.name} needs the methods fit(transitions) and {second}."
        )


class OwnMDP(Counts):
    """Where states are numbered. The counts go on beside it, to explore by."""

    def __init__(
        self, problem: Problem, experience: Experience, make: Callable[[], Sequence[Any]]
    ) -> None:
        super().__init__(experience)
        self.problem, self._make = problem, make

    def estimate(self, seen_only: bool, supported_only: bool) -> Estimate:
        mdps = [self._fitted(seed, model) for seed, model in enumerate(self._make())]
        known, device = self.experience.visitation, self.keys.device

        def joined(name: str) -> Tensor:
            return torch.cat([getattr(mdp, name) for mdp in mdps]).to(device)

        legal = known.legal & joined("legal")
        if supported_only:
            legal &= is_supported(known.visits * legal)
        lengths = torch.cat([mdp.offsets.diff() for mdp in mdps]).to(device)
        mdp = MDP(
            rewards=joined("rewards"),
            legal=legal | ~legal.any(2, keepdim=True),
            offsets=torch.nn.functional.pad(lengths.cumsum(0), (1, 0)),
            successors=joined("successors"),
            probabilities=joined("probabilities"),
            visits=(1.0 + known.visits.double()) * joined("legal"),
        )
        states = torch.arange(mdp.states, device=device)
        return Estimate(mdp, states, states)

    def _fitted(self, seed: int, model: Any) -> MDP:
        count = int(self.experience.actor.step[seed])
        slots = (
            torch.arange(max(count - self.experience.capacity, 0), count) % self.experience.capacity
        )
        stored = Transition(
            *(column[seed, slots].flatten().numpy(force=True) for column in self.experience.replay)
        )
        model.fit(_decoded(stored, self.problem))
        if not isinstance(mdp := model.mdp(), MDP) or mdp.rewards.shape != (1, *self.shape[1:]):
            raise InputError(
                f"The model's mdp() must give a madqn.MDP with {self.shape[1]:,} states and "
                f"{self.shape[2]} actions."
            )
        return mdp


class OwnDynamics(Dynamics):
    """Where observations are vectors."""

    def __init__(
        self,
        problem: Problem,
        make: Callable[[], Sequence[Any]],
        samples: Samples,
        moments: Moments,
    ) -> None:
        self.problem, self.models, self.moments = problem, make(), moments
        here, there = (self._observations(states) for states in (samples.state, samples.next_state))
        rest = samples.action, samples.reward, samples.terminated, samples.truncated, samples.taught
        action, reward, terminated, truncated, taught = (part.numpy(force=True) for part in rest)
        for seed, model in enumerate(self.models):
            stored = (here, action, reward, there, terminated, truncated)
            model.fit(_decoded(Transition(*(part[seed, taught[seed]] for part in stored)), problem))
        at = samples.pick(TRIALS, _RESIDUALS, samples.held_out)
        predicted = self(samples.state[at], samples.action[at]).next_state
        self._residuals = samples.next_state[at] - predicted

    def sampled(self, state: Tensor, action: Tensor, luck: Tensor) -> Prediction:
        """The model gives no distribution, so its errors on held-out steps stand for one."""
        mean, seeds = self(state, action), torch.arange(len(luck), device=luck.device)[:, None]
        noise = self._residuals[seeds, streams.below(luck, _RESIDUALS)]
        return mean._replace(next_state=mean.next_state + noise)

    def __call__(self, state: Tensor, action: Tensor) -> Prediction:
        here, taken = (
            self._observations(state),
            self.problem.actions.decode_all(action.numpy(force=True)),
        )
        answers = [
            self._checked(model.predict(*own), len(own[0]))
            for model, *own in zip(self.models, here, taken, strict=True)
        ]
        there, reward, ends = (
            torch.tensor(np.array(part), device=state.device) for part in zip(*answers, strict=True)
        )
        restored = self.moments.restored(state)  # Any action mask at its end stays as it is.
        restored[..., : there.shape[2]] = there
        return Prediction(self.moments.standardised(restored), reward, 1 - ends)

    def _observations(self, states: Tensor) -> np.ndarray:
        codec = self.problem.observations
        flat = self.moments.restored(states)[..., : codec.width].numpy(force=True)
        return flat.reshape(*flat.shape[:2], *codec.array_shape)

    def _checked(self, answer: Any, count: int) -> list[np.ndarray]:
        try:
            there, reward, ends = (np.asarray(part, float) for part in answer)
            parts = [there.reshape(count, self.problem.observations.width)]
            parts += [np.broadcast_to(part.squeeze(), count) for part in (reward, ends.clip(0, 1))]
            if not all(np.isfinite(part).all() for part in parts):
                raise ValueError("some are not finite")
        except (TypeError, ValueError) as error:
            raise InputError(
                "The model's predict must give the next observations, the rewards and the chances "
                f"of termination, one for each row, but: {error}."
            ) from None
        return parts


def _decoded(stored: Transition, problem: Problem) -> Transition:
    stored = stored._replace(action=problem.actions.decode_all(stored.action))
    if not (problem.state_count and problem.episodic):
        return stored
    here, there = map(
        problem.observations.decode_all, (stored.observation, stored.next_observation)
    )
    return stored._replace(observation=here, next_observation=there)
