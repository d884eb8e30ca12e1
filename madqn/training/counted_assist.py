"""The assist where there are finitely many states, so that transitions can be counted."""

import torch
from torch import Tensor

from madqn.core import streams
from madqn.core.empirical import EmpiricalModel, Estimate
from madqn.core.learner import Learner
from madqn.planning.exploration import sample_outlook
from madqn.planning.mbupdate import MBUpdate
from madqn.training.updates import targets_of

_SAVED = ("keys", "moments", "counted")


class CountedAssist:
    def __init__(self, learner: Learner) -> None:
        problem, self.learner = learner.problem, learner
        assert problem.state_count
        shape = (learner.config.seeds, problem.state_count, problem.action_count)
        self.model = EmpiricalModel(*shape, learner.device)

    def tensors(self) -> dict[str, Tensor]:
        return {name: getattr(self.model, name) for name in _SAVED}

    def restore(self, saved: dict[str, Tensor]) -> None:
        for name, blank in self.tensors().items():
            setattr(self.model, name, saved[name].to(blank))

    def count(self) -> None:
        experience = self.learner.experience
        self.model.absorb(experience.replay, experience.walk.step)

    def run(self, update: MBUpdate, due: Tensor) -> float:
        """Assist the seeds that are `due`. Returns how far their targets were from their Q."""
        learner = self.learner
        compact = getattr(update, "seen_states_only", False) and learner.pricing.rule == "none"
        model = self._estimate(compact)
        states = model.state_ids
        pricing = learner.pricing.at(states)
        q = learner.q_values(states)
        gamma, wanted = learner.config.discount, due.view(-1, 1, 1)
        values, mask, prices = targets_of(update, q, model, pricing, gamma, wanted)
        learner.fit(states, values, mask)
        if prices is not None:
            learner.pricing.prices[due] = prices[due]
        return float((values - q).abs().sum() / mask.sum().clamp(min=1))

    def guide(self, due: Tensor) -> None:
        """Give the seeds that are `due` a new outlook to explore by."""
        walk, _, _, atlas = self.learner.experience
        assert atlas is not None
        model = self._estimate(compact=True)
        old, moment = atlas.outlook[:, model.state_ids], streams.moment(walk.key, -1 - walk.step)
        outlook, optimism, quota = sample_outlook(model, old, self.learner.config.discount, moment)
        atlas.outlook[:, model.state_ids] = outlook.where(due.view(-1, 1, 1), old)
        atlas.optimism[due], atlas.quota[due] = optimism[due], quota[due]

    def _estimate(self, compact: bool) -> Estimate:
        atlas, model = self.learner.experience.atlas, self.model
        assert atlas is not None
        every = torch.arange(model.shape[1], device=self.learner.device)
        return model.estimate(model.seen_states() if compact else every, atlas.legal)
