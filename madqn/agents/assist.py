"""The model assist (MAQL Algorithm 2): estimate an MDP, make targets on it, and fit Q to them."""

from functools import cached_property, partial

import torch
from torch import Tensor

from madqn.agents import posterior_sampling
from madqn.agents.learner import Learner
from madqn.agents.plugins import Plugins, is_own, mb_update_of, one_for_each
from madqn.models import own
from madqn.models.counts import Counts
from madqn.models.model import Model
from madqn.models.vectors.model import Options, VectorModel
from madqn.planning.checking import targets_of
from madqn.planning.mbupdate import MBUpdate


class Assist:
    def __init__(self, learner: Learner, plugins: Plugins) -> None:
        self.learner, self._plugins = learner, plugins
        self.model = self._make_model()

    @cached_property
    def mb_update(self) -> MBUpdate:
        """The user's code is looked up when first needed, so that opening a run imports nothing."""
        return mb_update_of(
            self.learner.settings.assist, self._plugins, self.learner.problem.episodic
        )

    def prepare(self) -> None:
        """Fail now, if the user's code is not as it should be."""
        _ = self.mb_update, self._own_models()

    def update(self, due: Tensor, supported_only: bool = False) -> float:
        """Assist the seeds that are `due`. Returns how far their targets were from their Q."""
        learner = self.learner
        seen_only = getattr(self.mb_update, "seen_states_only", False) and learner.problem.episodic
        estimate = self.model.estimate(seen_only, supported_only)
        q, pricing = learner.values(estimate.states), learner.pricing.at(estimate.numbers)
        targets, mask, prices = targets_of(
            self.mb_update, q, estimate.mdp, pricing, learner.settings.gamma, due
        )
        estimate.teach(learner, q, targets, mask, due)
        if prices is not None:
            learner.pricing.prices[due] = prices[due]
        return float((targets - q).abs().sum() / mask.sum().clamp(min=1))

    def resample(self, due: Tensor) -> None:
        """Give the seeds that are `due` the Q of another plausible model to explore by."""
        assert isinstance(self.model, Counts)
        posterior_sampling.resample(self.model, self.learner.settings.gamma, due)

    @property
    def generalises(self) -> Tensor:
        """[seeds]: whether the model of parts is believed, having predicted better than counts."""
        return torch.zeros_like(self.learner.experience.actor.step, dtype=torch.bool)

    def _make_model(self) -> Model:
        learner, problem, settings = self.learner, self.learner.problem, self.learner.settings
        is_users = is_own("model", settings.assist.model)
        if problem.state_count:
            return (
                own.OwnMDP(problem, learner.experience, self._own_models)
                if is_users
                else Counts(learner.experience)
            )
        supervised = settings.anchored and not problem.masked
        options = Options(
            settings.gamma,
            settings.assist.prototypes,
            settings.assist.trust,
            settings.guided,
            supervised,
        )
        dynamics = partial(own.OwnDynamics, problem, self._own_models) if is_users else None
        return VectorModel(
            problem, learner.experience, learner, settings.seed_range, options, dynamics
        )

    def _own_models(self) -> list[object]:
        """New ones for each estimate, so that a run goes on from a checkpoint as it would have."""
        problem, settings = self.learner.problem, self.learner.settings
        if not is_own("model", settings.assist.model):
            return []
        found = self._plugins.find("model", settings.assist.model)
        models = one_for_each("model", found, own.is_model, problem, settings.seed_range)
        own.require_methods(models[0], problem)
        return models
