"""Running an agent against environments that Python steps, one for each seed."""

import logging
from threading import Event
from typing import Any

import numpy as np
import torch

from madqn.agents.agent import BatchAgent
from madqn.core import streams
from madqn.core.errors import InputError
from madqn.core.experience import running
from madqn.core.trees import as_arrays, leaves, map_leaves
from madqn.problems.audit import Audit
from madqn.problems.normalisers import Statistics, frozen, statistics_of
from madqn.problems.stepped import SteppedEnv
from madqn.training.settings import Config

_ENDLESS = 100_000
"""A run that is measured in episodes must end, so there an episode is cut at this length."""

_log = logging.getLogger("madqn")


class Driver:
    """No environment is made until one has to be stepped."""

    def __init__(self, agent: BatchAgent, config: Config) -> None:
        self.agent, self.learner, self.config = agent, agent.learner, config
        problem, experience = self.learner.problem, self.learner.experience
        self._keys = streams.keys(config.seed_range).tolist()
        self.audit = Audit(problem) if problem.outcomes and problem.make_env else None
        self.extra_steps = np.zeros(config.seeds, np.int64)
        """The calls of `step` that taught nothing: those to evaluate, and to replay."""
        self._envs: list[SteppedEnv] = []
        self._saved: tuple[list[list[int]], list[Statistics]] | None = (
            [[] for _ in self._keys],
            [{} for _ in self._keys],
        )
        """`played` and `statistics`, while the environments are not where the seeds stand."""
        legal = experience.visitation.legal if experience.visitation and problem.masked else None
        self._shared = (experience.actor, experience.timestep, legal)
        # On the CPU these are the learner's own tensors, and nothing is copied.
        self._host = map_leaves(torch.Tensor.cpu, self._shared)
        self._actor, self._timestep, self._legal = as_arrays(self._host)

    @property
    def played(self) -> list[list[int]]:
        """The actions of each seed's unfinished episode."""
        return self._saved[0] if self._saved else [env.actions for env in self._envs]

    @property
    def statistics(self) -> list[Statistics]:
        return self._saved[1] if self._saved else [statistics_of(env.env) for env in self._envs]

    def restore(self, played: list[list[int]], statistics: list[Statistics]) -> None:
        self._saved = played, statistics

    def take_over(self, other: "Driver") -> None:
        """Go on with its environments as they stand."""
        self._envs, self._saved = other._envs, other._saved
        other.restore([list(actions) for actions in other.played], other.statistics)
        other._envs = []

    def disturbed(self) -> None:
        """Something else may have moved the environments, so they must be brought back."""
        self.restore(self.played, self.statistics)

    def prepare(self) -> None:
        """Bring each environment to where its seed stands."""
        if self._saved is None:
            return
        self._envs = self._envs or [SteppedEnv(self.learner.problem) for _ in self._keys]
        self._copy(self._shared, self._host)
        before = self.extra_steps.sum()
        for seed, (actions, statistics) in enumerate(zip(*self._saved, strict=True)):
            with frozen(self._envs[seed].env, statistics):
                self._arrive(seed, self._replay(seed, actions, stepwise=not statistics))
        self._saved = None
        self._copy(self._host, self._shared)
        if replayed := self.extra_steps.sum() - before:
            level = logging.INFO if self.learner.problem.stock else logging.WARNING
            _log.log(
                level, "Replayed %s steps to return to where the run stopped.", f"{replayed:,}"
            )

    def advance(self, stop: Event) -> None:
        """Until every seed is at a stop. Whatever goes wrong, each step taken is learned from."""
        self._copy(self._shared[0], self._host[0])
        self.prepare()
        self.agent.act()
        while not stop.is_set():
            self._copy(self._shared[0], self._host[0])
            if not (waiting := np.flatnonzero(running(self._actor)).tolist()):
                return
            try:
                while waiting and not stop.is_set():
                    self._step(seed := waiting[0])
                    del waiting[0]
                    if self._timestep.ended[seed]:
                        self._restart(seed)
            except InputError as error:
                number = self.config.seed + seed
                where = (
                    f"Step {self._actor.step[seed] - self.agent.prior_steps + 1:,} of seed {number}"
                )
                raise InputError(f"{where}: {error}") from None
            finally:
                if waiting:
                    self._actor.until_step[waiting] = 0
                    self._copy(self._host[0], self._shared[0])
                self._copy(self._host[1:], self._shared[1:])
                self.agent.observe(then_act=True)

    def _step(self, seed: int) -> None:
        env, actor, timestep = self._envs[seed], self._actor, self._timestep
        observation, reward, terminated, ended = env.step(int(actor.action[seed, 0]))
        if self.audit:
            if len(env.actions) == 1:
                self.audit.note_start(actor.observation[seed, 0])
            self.audit.note_step(actor.observation[seed, 0], observation, reward, terminated, env)
        endless = len(env.actions) == _ENDLESS and not (ended or env.problem.time_limit)
        if endless and self.config.episodes:
            _log.warning("An episode was cut after %s steps. Set time_limit.", f"{_ENDLESS:,}")
            ended = True
        timestep.next_observation[seed, 0], timestep.reward[seed, 0] = observation, reward
        timestep.terminated[seed, 0], timestep.ended[seed] = terminated, ended
        if not terminated:
            self._note_mask(seed, observation)

    def _restart(self, seed: int) -> None:
        observation = self._envs[seed].reset(self._keys[seed], int(self._actor.episode[seed]) + 1)
        self._timestep.restart[seed, 0] = observation
        self._note_mask(seed, observation)

    def _replay(self, seed: int, actions: list[int], stepwise: bool) -> Any:
        """Play the episode so far, until it departs from what the replay buffer remembers.

        Observations that were normalised by earlier statistics cannot be compared `stepwise`.
        """
        env, actor = self._envs[seed], self._actor
        ring = self.learner.experience.replay.observation[seed, :-1, 0].numpy(force=True)
        start = self._keys[seed], int(actor.episode[seed])
        observation, ended = env.reset(*start), False
        for back, action in zip(range(len(actions), 0, -1), actions, strict=True):
            remembered = ring[(actor.step[seed] - back) % len(ring)]
            if ended or (stepwise and back <= len(ring) and not _same(observation, remembered)):
                break
            self.extra_steps[seed] += 1
            observation, _, _, ended = env.step(action)
        else:
            if not actions or (not ended and _same(observation, actor.observation[seed, 0])):
                return observation
        _log.warning("The environment does not repeat under a seed; starting a new episode.")
        actor.episode_step[seed] = actor.episode_return[seed] = 0
        return env.reset(*start)

    def _arrive(self, seed: int, observation: Any) -> None:
        self._actor.observation[seed, 0] = observation
        self._note_mask(seed, observation)

    def _note_mask(self, seed: int, observation: Any) -> None:
        if self._legal is not None:
            self._legal[seed, observation] = self._envs[seed].legal

    def _copy(self, source: object, target: object) -> None:
        if self.learner.device.type != "cpu":
            for old, new in zip(leaves(target), leaves(source), strict=True):
                old.copy_(new)


def _same(observation: Any, remembered: np.ndarray) -> bool:
    return np.array_equal(np.asarray(observation, remembered.dtype), remembered)
