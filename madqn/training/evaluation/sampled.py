"""Measuring a policy by playing, where there is no true model."""

import copy
import itertools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from threading import Event
from typing import Any, NamedTuple

import numpy as np
import torch

from madqn.agents.agent import BatchAgent
from madqn.agents.deep.history import Episodes
from madqn.agents.learner import Learner
from madqn.agents.repeats import Overlay
from madqn.core import streams
from madqn.core.problem import Problem
from madqn.problems.normalisers import Statistics, frozen
from madqn.problems.stepped import SteppedEnv
from madqn.training.evaluation.measures import (
    EVALUATION_STREAM,
    Measures,
    cuts,
    of_cut,
    with_interval,
)

_LANES = 10
_MOST_ENVIRONMENTS = 1_000
_EPISODES_A_CUT = 10
"""An episode that had to be cut counts for this many, since it is so long."""


class Stopped(Exception):
    """An evaluation was given up, because training was asked to stop."""


class Policies(NamedTuple):
    """The greedy policy of every seed at one moment, to be evaluated then or later."""

    values: Callable[[np.ndarray], np.ndarray]
    """From observations [seeds, lanes] to their Q."""
    tables: Callable[[], Overlay] | None
    """Of the seeds that count observations."""
    episodes: Episodes
    statistics: Sequence[Statistics]
    cuts: Sequence[int]

    @classmethod
    def of(cls, agent: BatchAgent, statistics: Sequence[Statistics]) -> "Policies":
        tables = agent.repeats.frozen() if agent.repeats and agent.repeats.tallies else None
        learner = agent.learner
        return cls(learner.frozen_values(), tables, learner.episodes(), statistics, cuts(learner))

    def for_new_episodes(self) -> Callable[[np.ndarray], np.ndarray]:
        """`values`, with any memory of the observations that it was given before."""
        overlay, episodes = self.tables() if self.tables else None, copy.copy(self.episodes)

        def values(observations: np.ndarray) -> np.ndarray:
            seen = episodes(latest := torch.tensor(observations))
            q = torch.from_numpy(self.values(seen.numpy()))
            q = overlay(q, latest) if overlay else q
            episodes.last = seen, q.argmax(2)
            return q.numpy()

        return values


@dataclass
class _Episode:
    rewards: list[float] = field(default_factory=list)
    success: Any = None
    cut: bool = False


class SampledEvaluator:
    """Plays greedy episodes in environments of its own, with the same seeds every time."""

    def __init__(self, learner: Learner, problem: Problem, stop: Event) -> None:
        self.problem, self.settings, self.stop = problem, learner.settings, stop
        self.steps = np.zeros(self.settings.seeds, np.int64)
        """The calls of `step` that it has made for each seed."""
        self._idle: list[SteppedEnv] = []

    def __call__(self, policies: Policies, seeds: Sequence[int], episodes: int) -> list[Measures]:
        # A network is asked about many environments at once; a table needs only one.
        alone = self.problem.state_count or may_share_state(self.problem, self.settings.seeds)
        lanes = 1 if alone else min(_LANES, episodes)
        together = 1 if alone else _MOST_ENVIRONMENTS // lanes
        played: dict[int, list[_Episode]] = {seed: [] for seed in seeds}
        for at, first in itertools.product(
            range(0, len(seeds), together), range(0, episodes, lanes)
        ):
            wanting = [
                seed for seed in seeds[at : at + together] if _worth(played[seed]) < episodes
            ]
            numbers = range(first, min(first + lanes, episodes))
            for (seed, _), episode in self._play(policies, wanting, numbers).items():
                played[seed].append(episode)
        return [self._measures(played[seed], policies.cuts[seed]) for seed in seeds]

    def _play(
        self, policies: Policies, seeds: Sequence[int], numbers: range
    ) -> dict[tuple[int, int], _Episode]:
        """One episode for each seed and lane."""
        problem, settings = self.problem, self.settings
        shape = problem.observation_shape
        seen = np.zeros((settings.seeds, len(numbers), *shape), float if shape else int)
        episodes = {place: _Episode() for place in itertools.product(seeds, range(len(numbers)))}
        playing = {
            place: self._idle.pop() if self._idle else SteppedEnv(problem) for place in episodes
        }
        with ExitStack() as stack:
            stack.callback(self._idle.extend, list(playing.values()))
            for (seed, lane), env in playing.items():
                stack.enter_context(frozen(env.env, policies.statistics[seed]))
                (key,) = streams.keys([settings.seed + seed], EVALUATION_STREAM).tolist()
                seen[seed, lane] = env.reset(key, numbers[lane])
            values = policies.for_new_episodes()
            while playing:
                q = values(seen)
                for place, env in playing.items() if problem.masked else ():
                    q[place][~env.legal] = -np.inf
                actions = q.argmax(2).tolist()
                for (seed, lane), env in list(playing.items()):
                    if self.stop.is_set():
                        raise Stopped
                    episode = episodes[seed, lane]
                    self.steps[seed] += 1
                    seen[seed, lane], reward, _, ended = env.step(actions[seed][lane])
                    episode.rewards.append(reward)
                    limit = problem.time_limit or policies.cuts[seed]
                    if ended or len(episode.rewards) == limit:
                        episode.success, episode.cut = env.info.get("is_success"), not ended
                        del playing[seed, lane]
        return episodes

    def _measures(self, episodes: list[_Episode], cut: int) -> Measures:
        rewards, gamma = [episode.rewards for episode in episodes], self.settings.gamma
        measures = with_interval("value", [gamma ** np.arange(len(own)) @ own for own in rewards])
        measures |= with_interval("return", list(map(sum, rewards)))
        if any(episode.success is not None for episode in episodes):
            measures |= with_interval("success_rate", [bool(each.success) for each in episodes])
        measures |= of_cut(float(np.mean([episode.cut for episode in episodes])), cut)
        return measures | {"evaluation_steps": sum(map(len, rewards))}


def may_share_state(problem: Problem, seeds: int) -> bool:
    """Copies of a user's environment may all drive one simulator. Seeds must have one each."""
    return not problem.stock and seeds == 1


def _worth(episodes: list[_Episode]) -> int:
    return sum(_EPISODES_A_CUT if episode.cut else 1 for episode in episodes)
