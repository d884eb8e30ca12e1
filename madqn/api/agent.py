"""An agent for the user's own loop."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from madqn.agents.algorithms import ALGORITHMS
from madqn.agents.assembly import tuned_torch
from madqn.agents.settings import BUILT_IN
from madqn.api.callbacks import watchers_of
from madqn.api.run import Run
from madqn.core.errors import InputError
from madqn.core.experience import Transition
from madqn.core.problem import Problem
from madqn.problems.catalog import open_problem
from madqn.problems.declared import declared, declared_arms
from madqn.problems.masks import KEY
from madqn.problems.storage import trusted_mask
from madqn.training import folder as folders
from madqn.training import launch, own_loop
from madqn.training.checkpoint import Checkpoint
from madqn.training.encoding import encoded_observation, encoded_step, legal_at
from madqn.training.journal import Journal
from madqn.training.settings import LENGTHS, checked
from madqn.training.trainer import Trainer

_OF_ARMS = ("active", "budget", "types", "costs", "reward_range")

_log = logging.getLogger("madqn")


class Agent:
    """Chooses actions and learns from transitions. It never calls an environment.

    It takes two Gymnasium spaces, or a problem (of which only the spaces and any budget count), and
    the settings of `madqn.train`. With `out`, each transition is on disk when `observe` returns.
    """

    trainer: Trainer
    _saver: folders.Saver | None
    _advised: tuple[np.ndarray, np.ndarray] | None
    """The observation of the last `act`, and its legal actions, if it had a mask."""

    def __init__(
        self,
        observation_space: Any,
        action_space: Any = None,
        *,
        out: Path | str | None = None,
        callback: Any = None,
        **settings: Any,
    ) -> None:
        arms = {name: settings.pop(name) for name in _OF_ARMS if name in settings}
        self._spaces, self._settings = (observation_space, action_space), settings
        self._open(self._started(_problem(*self._spaces, arms, settings)), out, callback)
        if self._folder:
            self._claim()

    @classmethod
    def load(
        cls,
        path: Path | str,
        *,
        out: Path | str | None = None,
        callback: Any = None,
        **settings: Any,
    ) -> Self:
        """From what `save` or `out` wrote, or a run of one seed. Your own code is needed again.

        An agent that had `out` goes on writing there, unless it is given another.
        """
        saved, agent = Checkpoint.read(path), cls.__new__(cls)
        assert saved.path is not None
        with tuned_torch():
            trainer = _endless(launch.reopen(saved, settings, needed=BUILT_IN))
        trusted_mask(trainer.config, trainer.plugins.action_mask)
        agent._settings = {}
        agent._open(
            trainer, out or (saved.path.parent if saved.header["journalled"] else None), callback
        )
        if out is not None:
            agent._claim()
        return agent

    @property
    def run(self) -> Run:
        """For `q_values`, `indices`, `policy`, `metrics`, `plot` and `evaluate(env=...)`."""
        return Run(self.trainer, self._folder)

    @property
    def steps(self) -> int:
        """How many transitions it has observed."""
        return int(self.trainer.clocks[0][0])

    def q_values(self, observations: Any = None) -> np.ndarray:
        """As `Run.q_values`, for its one seed."""
        return self.run.q_values(observations)

    def act(self, observation: Any, greedy: bool = False, action_mask: Any = None) -> Any:
        """The action to take, which explores unless it is `greedy`. Nothing is learned."""
        legal = self._legal(observation, action_mask)
        problem = self.trainer.problem
        seen = encoded_observation(problem, observation, legal)
        self._advised = (
            None if legal is None else (encoded_observation(problem, observation, None), legal)
        )
        if greedy:
            run = self.run
            run.episodes[0] = self.trainer.learner.episode_in_training(seen)
            return run.act(observation, action_mask=action_mask)
        with tuned_torch():
            actions = own_loop.act(self.trainer, seen, legal)
        return problem.actions.decode(int(actions[0])) if problem.episodic else actions

    def observe(
        self,
        observation: Any,
        action: Any,
        reward: Any,
        next_observation: Any,
        terminated: bool = False,
        truncated: bool = False,
        *,
        action_mask: Any = None,
        next_action_mask: Any = None,
    ) -> None:
        """Learn from one step, whoever chose its action. For arms, each has its own reward.

        `action_mask` is by default the one that `act` was given with this observation.
        """
        legal = self._legal(observation, action_mask)
        problem = self.trainer.problem
        if legal is None and self._advised:
            seen, advised = self._advised
            legal = (
                advised
                if np.array_equal(seen, encoded_observation(problem, observation, None))
                else None
            )
        ends = np.size(terminated) == 1 and terminated
        next_legal = (
            None if ends else legal_at(problem, next_observation, self._mask(next_action_mask))
        )
        given = Transition(observation, action, reward, next_observation, terminated, truncated)
        step = own_loop.Step(encoded_step(problem, given, legal, next_legal), legal, next_legal)
        with self._journalled(step), tuned_torch():
            snapshot = own_loop.observe(self.trainer, step)
            self._follow_training()
            if snapshot:
                for watch in self._watchers:
                    watch(snapshot)
                self.trainer.stop.clear()

    def save(self, folder: Path | str) -> None:
        """It replaces only its own earlier saves."""
        if self._folder and Path(folder).resolve() == self._folder.resolve():
            self._claim().save()
            Journal(self._folder, self.trainer.problem).clear()
        else:
            folders.save_in(self.trainer, Path(folder))

    def close(self) -> None:
        """Let another process use the folder `out`."""
        if self._saver and self._folder:
            self.save(self._folder)
        self._exits.close()
        self._saver = None

    def _open(self, trainer: Trainer, out: Path | str | None, callback: Any) -> None:
        self.trainer, self._folder, self._callback = (
            trainer,
            None if out is None else Path(out),
            callback,
        )
        self._watchers = watchers_of(self.run, callback)
        self._advised = None
        self._exits, self._mask_told = ExitStack(), False
        self._saver = None
        self._follow_training()

    def _follow_training(self) -> None:
        """A greedy action remembers the steps that were observed."""
        if repeats := self.trainer.agent.repeats:
            repeats.follow_training()

    def _started(self, problem: Problem) -> Trainer:
        with tuned_torch():
            trainer = launch.start(self._settings | {"env": problem})
            trainer.prepare()
            trainer.take_data()
            return _endless(trainer)

    def _claim(self) -> folders.Saver:
        """A loaded agent waits with this until it writes, so that a live one can be looked at."""
        assert self._folder is not None
        if self._saver is None:
            with ExitStack() as exits:
                exits.enter_context(folders.claimed(self._folder, self.trainer))
                self._saver = folders.Saver(self.trainer, self._folder, journalled=True)
                Journal(self._folder, self.trainer.problem).clear()
                self._exits = exits.pop_all()
        return self._saver

    @contextmanager
    def _journalled(self, step: own_loop.Step) -> Iterator[None]:
        if self._folder is None:
            yield
            return
        saver, journal = self._claim(), Journal(self._folder, self.trainer.problem)
        journal.append(int(self.trainer.learner.experience.actor.step), step)
        yield
        if saver.save_if_due():
            journal.clear()

    def _mask(self, given: Any) -> Any:
        return self.trainer.plugins.action_mask if given is None else given

    def _legal(self, observation: Any, mask: Any) -> np.ndarray | None:
        """A mask at the first step makes masks part of what a network learns from."""
        problem = self.trainer.problem
        legal = legal_at(problem, observation, self._mask(mask))
        if legal is None or problem.masked or problem.state_count:
            return legal
        if not self.steps and hasattr(self, "_spaces") and "action_mask" not in self._settings:
            earlier, exits = self.trainer.saves, self._exits
            self._open(
                self._started(problem.as_spaces_only(masked=True)), self._folder, self._callback
            )
            self.trainer.saves = earlier
            exits.close()
            if self._folder:
                self._claim()
        elif not self._mask_told:
            _log.warning("Masks bind only the choice. For TD targets too, pass action_mask=True.")
            self._mask_told = True
        return legal


def _problem(
    observations: Any, actions: Any, arms: dict[str, Any], settings: dict[str, Any]
) -> Problem:
    has_mask = isinstance(observations, spaces.Dict) and KEY in observations.spaces
    masked = has_mask if settings.get("action_mask") is None else bool(settings["action_mask"])
    levels = checked({"action_levels": settings.get("action_levels")}).get("action_levels")
    algorithm = ALGORITHMS.get(str(settings.get("algo")).lower())
    if actions is None and not isinstance(observations, spaces.Space):
        if arms:
            raise InputError(f"{', '.join(arms)} is for spaces. A problem has its own.")
        if hasattr(observations, "observation_space") and not hasattr(
            observations.unwrapped, "problem"
        ):
            return _problem(
                observations.observation_space, observations.action_space, arms, settings
            )
        options = settings.pop("env_kwargs", {})
        return open_problem(observations, options, levels=levels).as_spaces_only(masked)
    if arms or (algorithm and algorithm.coupling != "none"):
        return declared_arms(
            observations, actions, bool(algorithm and algorithm.coupling == "rested"), **arms
        )
    return declared(observations, actions, masked, levels)


def _endless(trainer: Trainer) -> Trainer:
    """The same agent, with no length, no time limit and no environment."""
    if trainer.config.seeds > 1:
        raise InputError(
            f"An agent has one seed, and this has {trainer.config.seeds}. Use madqn.train."
        )
    lasting = dict.fromkeys((*LENGTHS, "time_limit", "eval_episodes", "stop_at"))
    config = trainer.config.model_copy(update=lasting)
    problem = trainer.problem.as_spaces_only(bool(config.action_mask))
    agent = Checkpoint.of(trainer).trainer(problem, config, trainer.plugins)
    agent.best = trainer.best
    agent.prepare()
    return agent
