"""The training loop, the same for every algorithm."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from threading import Event
from typing import Any, NamedTuple

import numpy as np

from madqn.agents.assembly import make_agent
from madqn.agents.plugins import Plugins
from madqn.agents.pretraining import pretrain
from madqn.core.experience import NEVER, Transition
from madqn.core.problem import Problem
from madqn.training.driver import Driver
from madqn.training.evaluation.evaluation import Evaluation
from madqn.training.evaluation.measures import Measures
from madqn.training.evaluation.sampled import Stopped
from madqn.training.goal import Goal
from madqn.training.history import Reporter
from madqn.training.settings import Config

_SECONDS_A_CHUNK = 0.25
"""How long the agent runs before Python looks again. Chunks do not change what is learned."""


class Snapshot(NamedTuple):
    """Between two snapshots the state is whole, and can be saved."""

    steps: np.ndarray
    episodes: np.ndarray
    finished: np.ndarray
    rows: list[Measures]
    """The new rows of `Trainer.history`."""


class Trainer:
    def __init__(
        self, problem: Problem, config: Config, plugins: Plugins, data: Transition | None = None
    ) -> None:
        # A mask function has already taken its actions out of a model that is simulated.
        masked = bool(config.action_mask) and not problem.simulated
        self.problem = replace(problem, time_limit=config.time_limit, masked=masked)
        self.own_time_limit, self.plugins, self._data = problem.time_limit, plugins, data
        steps = config.likely_steps + (len(data.reward) if data else 0)
        self.agent = make_agent(self.problem, config.agent, plugins, steps)
        self.learner = self.agent.learner
        self.config = config.model_copy(
            update={"device": "cpu" if self.learner.device.type == "cpu" else "cuda"}
        )
        self.history: list[Measures] = []
        self.unannounced: list[Measures] = []
        """The rows that await their evaluation, and have been in no snapshot yet."""
        self.seconds = 0.0
        """Spent on learning, compiling included and evaluating not."""
        self.stop = Event()
        """Once set, training ends within one step of an environment."""
        self.reporter, self.driver = Reporter(self.agent), Driver(self.agent, self.config)
        self.evaluation = Evaluation(self.agent, self.config, self.driver, self.history, self.stop)
        self.saves: dict[str, str] = {}
        """For each place, the id of a checkpoint of its own past, which it may replace."""
        self.best: Any = None
        """The checkpoint that `keep_best` kept."""
        self._arrived = np.zeros(config.seeds, bool)
        self._chunk = 1

    @property
    def clocks(self) -> tuple[np.ndarray, np.ndarray]:
        return self.agent.clocks

    @cached_property
    def goal(self) -> Goal:
        return Goal(self.config.monitor, self.evaluation.measured())

    @property
    def has_arrived(self) -> bool:
        """Whether every seed has had a row that is as good as `stop_at`."""
        return len(self._arrivals(self.history)) == self.config.seeds

    def prepare(self) -> None:
        """Fail for want of an environment or an answer before anything is written."""
        self.agent.prepare()
        if self.config.stop_at is not None or self.config.keep_best:
            _ = self.goal
            self._arrived[self._arrivals(self.history)] = True
        if self.problem.make_env and not self._finished().all():
            self.driver.prepare()
        if self.problem.simulated:
            self.agent.simulate()  # Every seed is at a stop, so this only loads the kernels.
        _ = self.evaluation.constants

    def take_data(self) -> None:
        if self._data:
            with self.timed():
                pretrain(self.agent, self._data, offline=self.config.steps == 0)
            self._data = None

    def snapshots(self) -> Iterator[Snapshot]:
        """Train to the length in the config, or until asked to stop."""
        self.take_data()
        while not self.stop.is_set():
            if not (self.agent.due | self._finished()).all():
                self._advance()
            yield (snapshot := self.conclude())
            if snapshot.finished.all():
                return

    def plan_stops(self, most_steps: int) -> None:
        config, (steps, episodes) = self.config, self.clocks
        next_row = (steps // config.eval_every + 1) * config.eval_every
        until_step = np.minimum(next_row, steps + most_steps) * ~self._arrived
        until_step = until_step.clip(max=NEVER if config.steps is None else config.steps)
        until_episode = np.full_like(episodes, config.episodes or NEVER)
        if self.evaluation.is_waiting:
            until_episode = episodes + 1
        self.agent.plan_stops(until_step, until_episode, self._steps_to_come(steps, episodes))

    def conclude(self) -> Snapshot:
        """Once the agent has settled: any MBUpdate, and then any rows."""
        due = self.agent.due
        # Seeds reach an episode at different steps. They wait, to share one MBUpdate.
        if due.any() and (due | self._finished()).all() and not self.stop.is_set():
            with self.timed():
                self.agent.assist_due()
        finished = self._finished() & ~due
        return Snapshot(*self.clocks, finished, self._report(finished))

    @contextmanager
    def timed(self) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        finally:
            self.seconds += time.perf_counter() - began

    def _advance(self) -> None:
        steps, seconds = self.clocks[0], self.seconds
        self.plan_stops(self._chunk)
        with self.timed():
            try:
                if self.problem.simulated:
                    self.agent.simulate()
                else:
                    self.driver.advance(self.stop)
            finally:  # If an environment fails, the steps before it count as any others do.
                self.agent.settle()
        pace = (self.clocks[0] - steps).max() / (self.seconds - seconds)
        self._chunk = max(1, min(int(pace * _SECONDS_A_CHUNK), 8 * self._chunk))

    def _finished(self) -> np.ndarray:
        (steps, episodes), config = self.clocks, self.config
        by_steps = steps >= (NEVER if config.steps is None else config.steps)
        return by_steps | (episodes >= (config.episodes or NEVER)) | self._arrived

    def _steps_to_come(self, steps: np.ndarray, episodes: np.ndarray) -> int:
        if self.config.episodes is None:
            return int(max((self.config.steps or 0) - steps.min(), self.config.train_every))
        # Episodes often shorten as learning goes on, so the guess is a low one.
        left = (self.config.episodes - episodes) * steps / (episodes + 1) / 3
        return int(max(np.median(left), self.config.train_every))

    def _report(self, finished: np.ndarray) -> list[Measures]:
        steps = self.clocks[0]
        fresh = ((steps > self.reporter.step) | (finished & (not self.history))) & ~self.agent.due
        for final, wanted in (
            (False, ~finished & (steps % self.config.eval_every == 0)),
            (True, finished),
        ):
            if rows := [self._row(seed) for seed in np.flatnonzero(fresh & wanted).tolist()]:
                self.history += rows
                self.unannounced += rows
                self.evaluation.request(rows, final)
        with suppress(Stopped):
            self.evaluation.catch_up(bool(finished.all()))
        if self.evaluation.is_waiting:
            return []
        rows, self.unannounced = self.unannounced, []
        self._arrived[self._arrivals(rows)] = True
        return rows

    def _row(self, seed: int) -> Measures:
        row = self.reporter.row(seed, self.evaluation.reachable_pairs)
        if self.problem.make_env:
            row["extra_steps"] = int(self.driver.extra_steps[seed])
        return row | {"seconds": self.seconds}

    def _arrivals(self, rows: list[Measures]) -> list[int]:
        if (level := self.config.stop_at) is None:
            return []
        return list(
            {row["seed"] - self.config.seed for row in rows if self.goal.is_met(row, level)}
        )
