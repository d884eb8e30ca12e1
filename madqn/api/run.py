"""A trained run, as Python users hold it."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from madqn.agents.assembly import tuned_torch
from madqn.agents.choosing import greedy_actions
from madqn.agents.deep.history import Episodes
from madqn.core.errors import InputError
from madqn.core.problem import Problem
from madqn.io.writing import replacing
from madqn.problems.catalog import open_problem
from madqn.problems.storage import trusted_mask
from madqn.training import folder as folders
from madqn.training import launch
from madqn.training.encoding import encoded_observation, legal_at
from madqn.training.evaluation.measures import Measures
from madqn.training.policy import GreedyPolicy, greedy_policy
from madqn.training.settings import Config, checked
from madqn.training.trainer import Trainer

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure


class Run:
    def __init__(self, trainer: Trainer, folder: Path | None = None) -> None:
        self.trainer, self.folder = trainer, folder
        self.episodes: dict[int, Episodes] = defaultdict(trainer.learner.episodes)
        """What `act` remembers for the seed at each position."""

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
        Where there is memory, the rows are those for an episode's first observation.
        """
        learner, repeats = self.trainer.learner, self.trainer.agent.repeats
        with tuned_torch():
            if observations is None:
                q = torch.from_numpy(learner.all_q_values())
                seen = torch.arange(q.shape[2])
            else:
                q = learner.q_values(seen := self._encoded(observations)).cpu()
            if repeats and repeats.tallies:
                q = repeats.overlaid(q[:, 0], seen.cpu().expand(len(q), *seen.shape))[:, None]
        return (q[:, 0] if learner.pricing.rule == "none" else q).numpy(force=True)

    def model(self, seed: int | None = None) -> str:
        """The model that one seed (by default the first) believes, and any structure found."""
        return self.trainer.agent.describe_model(self._position(seed))

    def indices(self) -> np.ndarray:
        """[seeds, states]: the learned Gittins or Whittle indices."""
        if not self.trainer.learner.pricing.indexed:
            raise InputError(f"{self.config.algo} learns no indices.")
        return self.trainer.learner.pricing.indices(self.config.gamma).numpy(force=True)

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
        counts["mb_updates"] = trainer.agent.mb_updates.tolist()
        names = dict.fromkeys(name for measures in found for name in measures)
        return counts | {name: [own.get(name) for own in found] for name in names} | constants

    def _other(self, env: Any) -> Problem:
        own, mask = (
            self.trainer.problem,
            trusted_mask(self.config, self.trainer.plugins.action_mask),
        )
        other = open_problem(
            str(env) if isinstance(env, Path) else env,
            {},
            mask or (None if own.state_count else False),
            own.actions.levels,
        )
        if not (other.has_spaces_of(own) and other.arms.coupling == own.arms.coupling):
            raise InputError(other.unlike(own))
        return replace(other, time_limit=other.time_limit or own.time_limit)

    def act(self, observation: Any, seed: int | None = None, action_mask: Any = None) -> Any:
        """The greedy action of one seed (by default the first), as the environment takes it.

        For arms, the observation is each arm's state within its type, and so is the action a list.
        A seed whose `model` has memory takes the observations of its calls as one episode's.
        """
        learner, problem, position = (
            self.trainer.learner,
            self.trainer.problem,
            self._position(seed),
        )
        if action_mask is None:
            action_mask = self.trainer.plugins.action_mask
        ignored = action_mask is None and not (problem.masked or problem.external)
        legal = None if ignored else legal_at(problem, observation, action_mask)
        seen = encoded_observation(problem, observation, legal)
        if legal is None and problem.masks_in_vectors:
            raise InputError("This run was trained with action masks; pass action_mask.")
        if legal is None and (known := learner.experience.visitation):
            legal = known.legal[position, seen[0]].numpy(force=True)
        with tuned_torch():
            actions = greedy_actions(
                learner,
                self.trainer.agent.repeats,
                self.episodes[position],
                position,
                seen,
                np.array(True) if legal is None else legal,
            )
        return problem.actions.decode(int(actions[0])) if problem.episodic else actions

    def reset(self) -> None:
        """Let `act` forget the observations so far, as an episode starts. It is optional."""
        self.episodes.clear()
        if repeats := self.trainer.agent.repeats:
            repeats.forget()

    @property
    def best(self) -> "Run":
        """The run as it was at its best row, if it was trained with `keep_best`."""
        if self.trainer.best is None:
            raise InputError(
                "No best checkpoint was kept. That needs keep_best=True, and a row with the metric "
                "that is monitored; where episodes never end, set monitor='train_reward'."
            )
        return Run(launch.revive(self.trainer.best, self.trainer, {"device": self.config.device}))

    def save(self, folder: Path | str) -> None:
        """As `out` would have, but for TensorBoard. It replaces only its own earlier saves."""
        folders.save_in(self.trainer, Path(folder))
        self.plot(Path(folder) / "report.png")

    def plot(self, path: Path | str | None = None) -> "Figure":
        """The curves of report.png, which are also written to any `path`."""
        from madqn.reports import figures  # matplotlib is slow to import

        with tuned_torch():
            figure = figures.report(self.trainer)
        if path is not None:
            if Path(path).suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
                raise InputError(f"{path} must end in .png, .pdf, .svg or the like.")
            with replacing(Path(path)) as file:
                figure.savefig(file)
        return figure

    def policy(self, seed: int | None = None) -> GreedyPolicy:
        """One seed's greedy policy (by default the first's), as a module on the CPU."""
        with tuned_torch():
            return greedy_policy(self.trainer.agent, self._position(seed))

    def video(self, path: Path | str, seed: int | None = None) -> None:
        """Film a greedy episode of one seed, in a format such as .mp4 or .gif."""
        from madqn.training.video import film  # imageio is optional

        self.reset()
        with tuned_torch():
            film(self.trainer, self.act, self._position(seed), Path(path))

    def _position(self, seed: int | None) -> int:
        seeds = self.config.seed_range
        if seed is not None and seed not in seeds:
            raise InputError(f"This run has the seeds {seeds[0]} to {seeds[-1]}, not {seed}.")
        return 0 if seed is None else seeds.index(seed)

    def _encoded(self, observations: Any) -> torch.Tensor:
        """For arms, these are states as they are numbered over all types."""
        problem = self.trainer.problem
        encoded = [
            encoded_observation(problem, each, None)[0]
            if problem.episodic
            else problem.observations.encode(each)
            for each in observations
        ]
        return torch.tensor(np.array(encoded)).to(self.trainer.learner.experience.actor.observation)
