"""The model assist (MAQL Algorithm 2): estimate an MDP, make targets on it, and fit Q to them."""

from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from madqn.agents import optimism, posterior_sampling
from madqn.agents.deep.imagining import imagined_states, kind_of
from madqn.agents.deep.learner import NetworkLearner
from madqn.agents.deep.vector_learner import VectorLearner
from madqn.agents.learner import Learner
from madqn.agents.plugins import Plugins, is_own, mb_update_of, one_for_each
from madqn.core.errors import InputError
from madqn.core.mdp import MDP
from madqn.models import own
from madqn.models.auto import WithParts
from madqn.models.counts import Counts
from madqn.models.grids.model import GridModel
from madqn.models.model import Estimate, FiniteModel, Model
from madqn.models.parts.coding import MOST_PARTS, may_have_parts
from madqn.models.parts.model import PartsModel
from madqn.models.vectors.model import Options, VectorModel
from madqn.planning.checking import targets_of
from madqn.planning.mbupdate import MBUpdate


class Assist:
    def __init__(self, learner: Learner, plugins: Plugins) -> None:
        self.learner, self._plugins = learner, plugins
        self._other, self._parts = self._make_model(), self._make_parts()
        self.model: Model = WithParts(self._other, self._parts) if self._parts else self._other

    @cached_property
    def mb_update(self) -> MBUpdate:
        """The user's code is looked up when first needed, so that opening a run imports nothing."""
        return mb_update_of(
            self.learner.settings.assist, self._plugins, self.learner.problem.episodic
        )

    def prepare(self) -> None:
        """Fail now, if the user's code is not as it should be."""
        _ = self.mb_update, self._own_models()

    @property
    def generalises(self) -> Tensor:
        """[seeds]: whether the model of parts is believed, having predicted better than counts."""
        return self._on_device(self._by_parts)

    def update(self, due: Tensor, supported_only: bool = False) -> float:
        """Assist the seeds that are `due`. Returns how far their targets were from their Q."""
        learner, seeds, moves = self.learner, due.numpy(force=True), []
        seen_only = getattr(self.mb_update, "seen_states_only", False) and learner.problem.episodic
        if self._parts:
            self._parts.validate(seeds)
        if (others := seeds & ~self._by_parts).any():
            moves += self._update_other(others, seen_only, supported_only)
        if self._parts and (seeds := seeds & self._by_parts).any():
            for estimate, some in self._parts.estimates(seeds, seen_only, supported_only):
                moves.append(self._teach(estimate, some))
            learner.rely(self._on_device(seeds), torch.ones_like(due, dtype=torch.float64))
        self.imagine(due)
        distance, pairs = np.reshape(moves, (-1, 2)).sum(0)
        return float(distance / max(pairs, 1))

    @cached_property
    def imagined_states(self) -> int:
        return imagined_states(self.learner.problem, self.learner.settings)

    def imagine(self, due: Tensor) -> None:
        """Renew the imagined states of the seeds that are `due`, if they have TD updates to use."""
        if not self.imagined_states:
            return
        learner, model = self.learner, self._other
        assert isinstance(learner, VectorLearner) and isinstance(model, VectorModel | GridModel)
        learner.imagine(due, None)
        if (seeds := due & (model.trust > 0) & ~learner.rests).any():
            learner.imagine(seeds, model.imagined(seeds, self.imagined_states))

    def current_mdp(self) -> MDP:
        """Over all numbered states."""
        assert isinstance(self._other, Counts)
        self._other.observe()
        return self._other.estimate(seen_only=False, supported_only=False).mdp

    def resample(self, due: Tensor) -> None:
        """Give the seeds that are `due` another Q to explore by."""
        actor = self.learner.experience.actor
        if (others := due & ~self.generalises).any():
            assert isinstance(self._other, Counts)
            posterior_sampling.resample(self._other, self.learner.settings.gamma, others)
        if isinstance(self.model, WithParts):
            steps, until = actor.step.numpy(force=True), self.model.followed_until
            if (seeds := due.numpy(force=True) & self._by_parts & (steps >= until)).any():
                until[seeds] = (steps + optimism.replan(self.model.parts, seeds))[seeds]

    def describe(self, seed: int) -> str:
        """Which model the seed at this position believes, and what that has found."""
        name = self.learner.settings.assist.model
        if not is_own("model", name):
            name = kind_of(self.learner.problem, self.learner.settings)
        if not (self._parts and self._parts.believed[seed]):
            return name + self._manner(seed)
        gain = f"parts, which predict held-out steps {self._parts.verdict(seed).gain:.2g} nats"
        return "\n  ".join([f"{gain} better than counts", *self._parts.structure(seed)])

    def _update_other(
        self, seeds: np.ndarray, seen_only: bool, supported_only: bool
    ) -> list[tuple[float, float]]:
        model, due = self._other, self._on_device(seeds)
        if isinstance(model, GridModel):
            model.learn(due)
            self.learner.rely(due, due * 0.0)
            return []
        if isinstance(model, VectorModel):
            seeds = model.learn(due, supported_only).numpy(force=True)
        elif self._forgets_at_updates:
            assert isinstance(model, Counts)
            model.forget(due)
        if not seeds.any():
            return []
        return [self._teach(model.estimate(seen_only, supported_only), seeds)]

    def _manner(self, seed: int) -> str:
        learner, model = self.learner, self._other
        if not (isinstance(learner, VectorLearner) and isinstance(model, VectorModel | GridModel)):
            return ""
        if not model.trust[seed]:
            return ", not trusted"
        imagines = self.imagined_states and not learner.rests[seed]
        return ", by imagined states" * bool(imagines) + ", with memory" * bool(
            learner.remembers[seed]
        )

    @property
    def _forgets_at_updates(self) -> bool:
        """Counts that guide exploration forget as they are sampled, which is more often."""
        problem, settings = self.learner.problem, self.learner.settings
        counted = problem.episodic and type(self._other) is Counts
        return counted and settings.schedule.default_schedule and not settings.guided

    @property
    def _by_parts(self) -> np.ndarray:
        return self._parts.believed if self._parts else np.zeros(self.learner.settings.seeds, bool)

    def _teach(self, estimate: Estimate, seeds: np.ndarray) -> tuple[float, float]:
        """Returns the distance of the targets from Q, summed, and their number."""
        learner, due = self.learner, self._on_device(seeds)
        q, pricing = learner.values(estimate.states), learner.pricing.at(estimate.numbers)
        targets, mask, prices = targets_of(
            self.mb_update, q, estimate.mdp, pricing, learner.settings.gamma, due
        )
        estimate.teach(learner, q, targets, mask, due)
        if prices is not None:
            learner.pricing.prices[due] = prices[due]
        return float((targets - q).abs().sum()), float(mask.sum())

    def _on_device(self, seeds: np.ndarray) -> Tensor:
        return torch.tensor(seeds, device=self.learner.device)

    def _make_parts(self) -> PartsModel | None:
        learner, name = self.learner, self.learner.settings.assist.model
        wanted = name in ("auto", "parts") and kind_of(learner.problem, learner.settings) != "rule"
        if not (wanted and may_have_parts(learner.problem)):
            if name == "parts":
                raise InputError(f"model=parts needs states of 2 to {MOST_PARTS} numbers.")
            return None
        network = learner if isinstance(learner, NetworkLearner) else None
        return PartsModel(
            learner.problem,
            learner.experience,
            learner.settings.gamma,
            network.q_at if network and network.state.online.embedding is None else None,
            learner.features,
            forced=name == "parts",
        )

    def _make_model(self) -> FiniteModel | GridModel:
        learner, problem, settings = self.learner, self.learner.problem, self.learner.settings
        is_users = is_own("model", settings.assist.model)
        if problem.state_count:
            return (
                own.OwnMDP(problem, learner.experience, self._own_models)
                if is_users
                else Counts(learner.experience)
            )
        assert isinstance(learner, VectorLearner)
        if kind_of(problem, settings) == "rule":
            seeds = settings.seed_range
            return GridModel(problem, learner.experience, learner.values_of, seeds, settings.gamma)
        options = Options(
            settings.gamma,
            settings.assist.prototypes,
            settings.assist.trust,
            settings.guided,
            settings.anchored,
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
