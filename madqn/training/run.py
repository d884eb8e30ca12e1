"""A trained run, as Python users hold it."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from madqn.core.config import Config
from madqn.core.errors import InputError
from madqn.planning.choices import top_arms
from madqn.planning.deciding import budget_of
from madqn.planning.dual import decide
from madqn.problems.stepper import legal_actions
from madqn.training.assembly import tuned_torch
from madqn.training.judges import Measures, all_q_values
from madqn.training.policy import GreedyPolicy, greedy_policy
from madqn.training.trainer import Trainer

if TYPE_CHECKING:
    import pandas


class Run:
    def __init__(self, trainer: Trainer, folder: Path | None = None) -> None:
        self.trainer, self.folder = trainer, folder

    def __repr__(self) -> str:
        steps = self.trainer.clocks[0].max()
        config = self.config
        return f"<Run: {config.algo} on {config.env}, {config.seeds} seeds, {steps:,} steps>"

    @property
    def config(self) -> Config:
        return self.trainer.config

    @property
    def metrics(self) -> "pandas.DataFrame":
        """The rows of metrics.csv, with the seconds spent learning up to each."""
        import pandas

        return pandas.DataFrame(self.trainer.history)

    def q_values(self, observations: Any = None) -> np.ndarray:
        """[seeds, states, actions] for one MDP; [seeds, contexts, states, actions] for arms.

        Given a list of observations, there is one row for each of them instead of each state.
        """
        learner = self.trainer.learner
        with tuned_torch():
            if observations is None:
                q = all_q_values(learner)
            else:
                q = self._q_at(observations, np.ones(learner.problem.action_count))
        return q[:, 0] if learner.pricing.rule == "none" else q

    def indices(self) -> np.ndarray:
        """[seeds, states]: the learned Gittins or Whittle indices."""
        if not self.trainer.learner.pricing.indexed:
            raise InputError(f"{self.config.algo} learns no indices.")
        return self.trainer.learner.pricing.indices(self.config.discount).numpy(force=True)

    def evaluate(self) -> Measures:
        """Each measure as a list over the seeds, and the problem's constants."""
        trainer = self.trainer
        with tuned_torch():
            judged = trainer.measure(list(range(self.config.seeds)), final=True)
        steps, episodes = trainer.clocks
        counts = {"seeds": list(self.config.seed_range), "steps": steps.tolist()}
        if trainer.problem.time_limit:
            counts["episodes"] = episodes.tolist()
        counts["mb_updates"] = trainer.ledger.mb_updates.tolist()
        names = dict.fromkeys(name for measures in judged for name in measures)
        by_seed = {name: [measures.get(name) for measures in judged] for name in names}
        return counts | by_seed | trainer.judge.constants

    def act(self, observation: Any, seed: int | None = None, action_mask: Any = None) -> Any:
        """The greedy action of one seed (by default the first), as the environment takes it.

        For arms, the observation is each arm's state within its type, and so is the action a list.
        """
        problem, atlas = self.trainer.problem, self.trainer.learner.experience.atlas
        position = self._position(seed)
        if problem.arms.coupling != "none":
            return self._act_on_arms(observation, position)
        if action_mask is not None:
            legal = legal_actions(action_mask, problem)
        elif atlas:
            legal = atlas.legal[position, self._encoded(observation)].numpy(force=True)
        elif self.config.action_mask:
            raise InputError("This run was trained with action masks; pass action_mask.")
        else:
            legal = np.ones(problem.action_count, bool)
        q = self._q_at([observation], legal)[position, 0, 0]
        return problem.actions.decode(int(np.where(legal, q, -np.inf).argmax()))

    def policy(self, seed: int | None = None) -> GreedyPolicy:
        """One seed's greedy policy (by default the first's), as a module on the CPU."""
        with tuned_torch():
            return greedy_policy(self.trainer.learner, self._position(seed))

    def video(self, path: Path | str, seed: int | None = None) -> None:
        """Film a greedy episode of one seed, in a format such as .mp4 or .gif."""
        from madqn.training.video import film  # imageio is optional

        with tuned_torch():
            film(self.trainer, partial(self.act, seed=seed), Path(path))

    def _act_on_arms(self, observation: Any, position: int) -> np.ndarray:
        learner, arms = self.trainer.learner, self.trainer.problem.arms
        own, sizes = np.asarray(observation), arms.sizes[arms.types]
        if (
            own.shape != sizes.shape
            or own.dtype.kind not in "iu"
            or ((own < 0) | (own >= sizes)).any()
        ):
            raise InputError(
                f"The observation needs one state for each of the {arms.count} arms, as its number "
                f"within the arm's type, from 0 up to at most {sizes.max() - 1}."
            )
        states, actions = arms.first_states[arms.types] + own.astype(np.int64), np.zeros_like(sizes)
        if arms.is_bandit:
            top_arms(self.indices()[position], states, int(arms.budget), 0, actions)
        else:
            prices, *terms, add_back = budget_of(learner.problem, self.config, learner.pricing)
            q = np.ascontiguousarray(all_q_values(learner)[position])
            decide(q, prices[position], states, *terms, self.config.discount, add_back, actions)
        return actions

    def _position(self, seed: int | None) -> int:
        seeds = self.config.seed_range
        if seed is not None and seed not in seeds:
            raise InputError(f"This run has the seeds {seeds[0]} to {seeds[-1]}, not {seed}.")
        return 0 if seed is None else seeds.index(seed)

    def _encoded(self, observation: Any) -> Any:
        codec = self.trainer.problem.observations
        try:
            encoded = codec.encode(observation)
        except (LookupError, TypeError, ValueError):
            encoded = None
        if encoded is None or not (
            codec.count or np.isfinite(encoded).sum() == len(encoded) == codec.width
        ):
            raise InputError(f"The observation {observation!r} is not in {codec.space}.")
        return encoded

    def _q_at(self, observations: Any, legal: np.ndarray) -> np.ndarray:
        learner = self.trainer.learner
        encoded = [self._encoded(each) for each in observations]
        if not learner.problem.state_count:
            mask = legal if self.config.action_mask else legal[:0]
            encoded = [np.append(each, mask).astype(np.float32) for each in encoded]
        inputs = torch.as_tensor(np.array(encoded), device=learner.device)
        return learner.q_values(inputs).numpy(force=True)
