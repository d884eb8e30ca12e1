"""A trained run, as Python users hold it."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from madqn.core.config import Config, checked
from madqn.core.errors import InputError
from madqn.core.problem import Problem
from madqn.planning.choices import top_arms
from madqn.planning.deciding import budget_of
from madqn.planning.dual import decide
from madqn.problems.catalog import open_problem
from madqn.problems.masks import find_mask, legal_actions
from madqn.training.assembly import tuned_torch
from madqn.training.evaluation.measures import Measures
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
                q = learner.all_q_values()
            else:
                q = self._q_at(observations, np.ones(learner.problem.action_count))
        return q[:, 0] if learner.pricing.rule == "none" else q

    def indices(self) -> np.ndarray:
        """[seeds, states]: the learned Gittins or Whittle indices."""
        if not self.trainer.learner.pricing.indexed:
            raise InputError(f"{self.config.algo} learns no indices.")
        return self.trainer.learner.pricing.indices(self.config.discount).numpy(force=True)

    @property
    def extra_steps(self) -> list[int]:
        """For each seed, the calls of an environment's `step` to evaluate, and to resume."""
        return self.trainer.driver.extra_steps.tolist()

    def evaluate(self, episodes: int | None = None, env: Any = None) -> Measures:
        """Each measure as a list over the seeds, and the problem's constants.

        With no true model it plays `episodes` for each seed: by default ten times `eval_episodes`,
        or 100. `env` is any other with the same spaces.
        """
        trainer = self.trainer
        if episodes is not None:
            episodes = checked({"eval_episodes": episodes})["eval_episodes"]
        trainer.stop.clear()
        with tuned_torch():
            if env is None:
                found = trainer.evaluation.now(episodes)
                constants = trainer.evaluation.constants
            else:
                found, constants = trainer.evaluation.elsewhere(self._other(env), episodes)
        steps, finished = trainer.clocks
        counts = {"seeds": list(self.config.seed_range), "steps": steps.tolist()}
        if trainer.problem.episodic:
            counts["episodes"] = finished.tolist()
        counts["mb_updates"] = trainer.ledger.mb_updates.tolist()
        names = dict.fromkeys(name for measures in found for name in measures)
        return counts | {name: [own.get(name) for own in found] for name in names} | constants

    def _other(self, env: Any) -> Problem:
        own = self.trainer.problem
        other = open_problem(str(env) if isinstance(env, Path) else env, {}, own.masked)
        if not (other.has_spaces_of(own) and other.arms.coupling == own.arms.coupling):
            raise InputError(f"{other.name} does not have the spaces of {own.name}.")
        return replace(other, time_limit=other.time_limit or own.time_limit)

    def act(self, observation: Any, seed: int | None = None, action_mask: Any = None) -> Any:
        """The greedy action of one seed (by default the first), as the environment takes it.

        For arms, the observation is each arm's state within its type, and so is the action a list.
        """
        problem, atlas = self.trainer.problem, self.trainer.learner.experience.atlas
        position = self._position(seed)
        if problem.arms.coupling != "none":
            return self._act_on_arms(observation, position)
        if action_mask is None and problem.masked:
            action_mask = find_mask(None, observation, None)
        if action_mask is not None:
            legal = legal_actions(action_mask, problem.actions)
        elif atlas:
            legal = atlas.legal[position, problem.observations.encode(observation)].numpy(
                force=True
            )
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
            film(self.trainer, self.act, self._position(seed), Path(path))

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
            q = np.ascontiguousarray(learner.all_q_values()[position])
            decide(q, prices[position], states, *terms, self.config.discount, add_back, actions)
        return actions

    def _position(self, seed: int | None) -> int:
        seeds = self.config.seed_range
        if seed is not None and seed not in seeds:
            raise InputError(f"This run has the seeds {seeds[0]} to {seeds[-1]}, not {seed}.")
        return 0 if seed is None else seeds.index(seed)

    def _q_at(self, observations: Any, legal: np.ndarray) -> np.ndarray:
        learner = self.trainer.learner
        encoded = [learner.problem.observations.encode(each) for each in observations]
        if not learner.problem.state_count:
            mask = legal if self.config.action_mask else legal[:0]
            encoded = [np.append(each, mask) for each in encoded]
        inputs = torch.tensor(np.array(encoded)).to(learner.experience.walk.observation)
        return learner.q_values(inputs).numpy(force=True)
