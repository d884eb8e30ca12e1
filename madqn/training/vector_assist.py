"""The assist where observations are vectors."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from madqn.continuous.dynamics import Dynamics, initial_weights
from madqn.continuous.prototypes import Prototypes
from madqn.continuous.samples import Samples
from madqn.continuous.trust import Plan
from madqn.core import streams
from madqn.core.config import WIDEST_MODEL
from madqn.core.errors import InputError
from madqn.core.trees import map_leaves, named_tensors, replace_seeds
from madqn.deep import queries
from madqn.deep.learner import NetworkLearner
from madqn.deep.moments import Moments
from madqn.deep.network import outputs
from madqn.deep.vector_fitting import fit_vectors
from madqn.planning.mbupdate import MBUpdate
from madqn.training.updates import targets_of

_MODEL_STREAM = 3
_ENCODED_AT_ONCE = 512
_ON_TRIAL = 4_096


class VectorAssist:
    """Builds the model anew from the replay buffer at each MBUpdate, in the encoder's features."""

    def __init__(self, learner: NetworkLearner) -> None:
        self.learner, config = learner, learner.config
        keys = streams.keys(config.seed_range, _MODEL_STREAM)
        width = learner.state.online.layers[0].weight.shape[2]
        if width > WIDEST_MODEL:
            raise InputError(
                f"The model takes up to {WIDEST_MODEL:,} features, not {width:,}. "
                "Use an encoder that gives fewer, or --algo dqn."
            )
        weights = initial_weights(keys.tolist(), width, learner.problem.action_count)
        self.weights = map_leaves(lambda tensor: tensor.to(learner.device), weights)
        self.keys = torch.tensor(keys, device=learner.device)
        self.trust = torch.zeros(config.seeds, dtype=torch.float64, device=learner.device)
        self.reliance = torch.zeros_like(self.trust)
        """The trust, as far as the last plan also came true."""

    def tensors(self) -> dict[str, Tensor]:
        return dict(named_tensors(self.weights)) | {"trust": self.trust, "reliance": self.reliance}

    def restore(self, saved: dict[str, Tensor]) -> None:
        for name, tensor in self.tensors().items():
            tensor.copy_(saved[name].view_as(tensor))

    def run(self, update: MBUpdate, due: Tensor) -> float:
        """Assist the seeds that are `due`. Returns how far their targets were from their Q."""
        learner, config, state = self.learner, self.learner.config, self.learner.state
        samples, moments = self._samples()
        if state.moments:
            replace_seeds(state.moments, moments, due & (state.anchored_steps == 0))
        replace_seeds(state.anchored_steps, learner.experience.walk.step, due)
        dynamics = Dynamics(self.weights, samples)
        # A small model is enough to see whether one that was not trusted has become good.
        most = torch.where(self.trust > 0, config.prototypes, min(config.prototypes, _ON_TRIAL))
        # Nothing tells the action mask of a state that was only imagined.
        prototypes = Prototypes(samples, dynamics, most, not config.action_mask)
        q_at, gamma = partial(self._q_at, moments), config.discount
        # A network that has not been fitted knows nothing of the values' shape, or even their size.
        model = prototypes.mdp(q_at, gamma * (self.trust > 0), curious=config.guided)
        q = q_at(prototypes.states)
        pricing = replace(learner.pricing, state_types=self.keys.new_zeros(model.states))
        wanted = due.view(-1, 1, 1) & prototypes.present[..., None]
        values, mask, _ = targets_of(update, q[:, None], model, pricing, gamma, wanted)

        plan = Plan(prototypes, values[:, 0], gamma)
        trust = plan.trust() if config.trust is None else torch.full_like(self.trust, config.trust)
        replace_seeds((self.weights, self.trust), (dynamics.weights, trust), due)
        targets = q.lerp(values[:, 0], trust.view(-1, 1, 1))
        fitting = mask.flatten(1).any(1) & (trust > 0)
        reliance = torch.zeros_like(trust)
        if fitting.any() and config.anchored and not config.action_mask:
            reliance = trust * self._fit_if_better(plan, moments, targets, fitting)
        elif fitting.any():
            self._fit(prototypes, moments, targets, fitting)
        if state.td_share is not None:
            # TD updates shake a good policy loose, so it takes two bad plans to wake them.
            replace_seeds(state.td_share, (1 - reliance.maximum(self.reliance)).float(), due)
        replace_seeds(self.reliance, reliance, due)
        return float((values[:, 0] - q).abs().sum() / mask.sum().clamp(min=1))

    def _fit_if_better(
        self, plan: Plan, moments: Moments, targets: Tensor, seeds: Tensor
    ) -> Tensor:
        """Spare a fit that can add nothing, and undo one that does harm.

        Returns how well the plan comes true.
        """
        state, q_at = self.learner.state, partial(self._q_at, moments)
        returns = plan.imagined_returns(q_at)
        if (fitting := seeds & ~plan.is_fulfilled(returns, q_at)).any():
            changing = (state.online.layers, state.target.dense, state.units, state.moments)
            before = map_leaves(torch.clone, changing)
            self._fit(plan.prototypes, moments, targets, fitting)
            after = plan.imagined_returns(q_at)
            undone = plan.is_harmful(after, returns)
            replace_seeds(changing, before, undone)
            returns = returns.where(undone[:, None], after)
        return plan.kept_promise(returns) * seeds

    def _fit(
        self, prototypes: Prototypes, moments: Moments, targets: Tensor, seeds: Tensor
    ) -> None:
        learner, legal = self.learner, prototypes.legal
        if learner.state.moments:
            replace_seeds(learner.state.moments, moments, seeds)
        targets = targets.where(legal, targets.where(legal, torch.inf).amin(2, keepdim=True))
        features, counts = moments.restored(prototypes.states), prototypes.counts * seeds
        fit_vectors(learner.state, learner.setup, learner.config, features, targets, counts)

    def _q_at(self, moments: Moments, states: Tensor) -> Tensor:
        state = self.learner.state
        inputs = queries.standardised(state, moments.restored(states))
        return state.units.q(outputs(state.online, inputs).double())

    def _samples(self) -> tuple[Samples, Moments]:
        learner, actions = self.learner, self.learner.problem.action_count
        walk, replay, _, _ = learner.experience
        counts = walk.step.clamp(max=replay.reward.shape[1] - 1)
        observation, action, reward, next_observation, terminated = (
            column[:, : counts.max(), 0] for column in replay
        )
        legal = terminated.new_ones(*action.shape, actions)
        if learner.config.action_mask:
            legal = observation[..., -actions:] > 0
        here, there = self._features(observation), self._features(next_observation)
        moments = Moments.of(here, torch.arange(action.shape[1]).to(counts) < counts[:, None])
        here, there = moments.standardised(here), moments.standardised(there)
        moment = streams.moment(self.keys, walk.step)
        return Samples(here, action, reward, there, terminated, legal, counts, moment), moments

    def _features(self, observations: Tensor) -> Tensor:
        setup, online = self.learner.setup, self.learner.state.online
        parts = observations.split(_ENCODED_AT_ONCE, 1)
        return torch.cat([queries.encoded(setup, online, part) for part in parts], 1)
