"""The training loop, the same for every algorithm."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from threading import Event
from typing import NamedTuple

import numpy as np
import torch

from madqn.core.config import Config
from madqn.core.errors import Diverged
from madqn.core.learner import NEVER, replay_shape
from madqn.core.problem import Problem
from madqn.core.trees import as_arrays
from madqn.planning.mbupdate import MBUpdate
from madqn.training import schedule
from madqn.training.assembly import make_assist, make_learner
from madqn.training.counted_assist import CountedAssist
from madqn.training.driver import Driver
from madqn.training.evaluation.evaluation import Evaluation
from madqn.training.evaluation.measures import Measures
from madqn.training.evaluation.sampled import Stopped
from madqn.training.own import Own
from madqn.training.updates import named_update, with_four_arguments
from madqn.training.vector_assist import VectorAssist

_SECONDS_A_CHUNK = 0.25
"""How long the learner runs before Python looks again. Chunks do not change what is learned."""
_NOTHING_OWN = Own()


class Ledger(NamedTuple):
    """The trainer's own counts, one entry a seed."""

    due: np.ndarray
    """Whether the seed awaits an MBUpdate."""
    mb_updates: np.ndarray
    reported_step: np.ndarray
    reported_episode: np.ndarray
    reported_earnings: np.ndarray
    """The returns of the episodes up to the last row, and then all rewards up to it."""
    reported_rewards: np.ndarray


class Snapshot(NamedTuple):
    """Between two snapshots the state is whole, and can be saved."""

    steps: np.ndarray
    episodes: np.ndarray
    finished: np.ndarray
    rows: list[Measures]
    """The new rows of `Trainer.history`."""


class Trainer:
    def __init__(self, problem: Problem, config: Config, own: Own = _NOTHING_OWN) -> None:
        self.problem = replace(
            problem, time_limit=config.time_limit, masked=bool(config.action_mask)
        )
        self.own_time_limit, self.own = problem.time_limit, own
        self.learner = make_learner(self.problem, config, own)
        self.config = self.learner.config
        self.assist = make_assist(self.learner)
        kinds = (bool, np.int64, np.int64, np.int64, np.float64, np.float64)
        self.ledger = Ledger(*(np.zeros(config.seeds, kind) for kind in kinds))
        self.history: list[Measures] = []
        self.assists: list[tuple[float, float]] = []
        """For each MBUpdate, the mean step of its seeds and how far it moved their Q."""
        self.seconds = 0.0
        """Spent on learning, compiling included and evaluating not."""
        self.stop = Event()
        """Once set, training ends within one step of an environment."""
        self.driver = Driver(self.learner)
        self.evaluation = Evaluation(self.learner, self.driver, self.history, self.stop)
        self._chunk = 1
        self.unannounced: list[Measures] = []
        """The rows that await their evaluation, and have been in no snapshot yet."""

    @cached_property
    def update(self) -> MBUpdate:
        """Looked up when first needed, so that merely opening a run imports nothing."""
        given = self.own.mb_update
        return with_four_arguments(named_update(self.config) if given is None else given)

    @property
    def clocks(self) -> tuple[np.ndarray, np.ndarray]:
        """Each seed's steps and episodes."""
        walk = self.learner.experience.walk
        return as_arrays((walk.step.clone(), walk.episode.clone()))

    def prepare(self) -> None:
        """Fail for want of an environment or an answer before anything is written.

        Every seed is at a stop, so advancing only loads the kernels, off the clock.
        """
        if self.problem.make_env and not self._finished().all():
            self.driver.prepare()
        self.learner.experience.walk.until_step.zero_()
        self._move()
        _ = self.evaluation.constants, self.assist and self.update

    def snapshots(self) -> Iterator[Snapshot]:
        """Train to the length in the config, or until asked to stop."""
        due = self.ledger.due
        while not self.stop.is_set():
            began = time.perf_counter()
            if not (due | self._finished()).all():
                self._advance()
            # Seeds reach an episode at different steps. They wait, to share one MBUpdate.
            if due.any() and (due | self._finished()).all() and not self.stop.is_set():
                self._assist()
            self.seconds += time.perf_counter() - began
            finished = self._finished() & ~due
            yield Snapshot(*self.clocks, finished, self._report(finished))
            if finished.all():
                return

    @property
    def _counts(self) -> bool:
        return isinstance(self.assist, CountedAssist)

    def _finished(self) -> np.ndarray:
        steps, episodes = self.clocks
        return (steps >= (self.config.steps or NEVER)) | (
            episodes >= (self.config.episodes or NEVER)
        )

    def _advance(self) -> None:
        config, walk, due = self.config, self.learner.experience.walk, self.ledger.due
        steps, episodes = self.clocks
        assist_step = schedule.next_step(config, steps)
        assist_episode = schedule.next_episode(config, episodes)
        outlook_step = schedule.next_outlook(config.guided and self._counts, steps)
        next_row = (steps // config.eval_every + 1) * config.eval_every
        until_step = np.minimum.reduce([assist_step, outlook_step, next_row, steps + self._chunk])
        until_step = until_step.clip(max=config.steps or NEVER) * ~due
        walk.until_step.copy_(torch.from_numpy(until_step))
        until_episode = assist_episode.clip(max=config.episodes or NEVER)
        if self.evaluation.is_waiting:
            until_episode = episodes + 1
        walk.until_episode.copy_(torch.from_numpy(until_episode))
        self.learner.expect(self._steps_to_come(steps, episodes))

        began = time.perf_counter()
        try:
            self._move()
        finally:  # If an environment fails, the steps before it count as any others do.
            steps_now, episodes_now = self.clocks
            self._pace(int((steps_now - steps).max()), time.perf_counter() - began)
            self._require_finite(steps_now)
            if isinstance(self.assist, CountedAssist):
                self.assist.count()
                if (stale := steps_now == outlook_step).any():
                    self.assist.guide(torch.tensor(stale, device=self.learner.device))
            arrived = (steps_now == assist_step) | (episodes_now == assist_episode)
            due |= arrived & (steps_now >= config.assist_from)

    def _move(self) -> None:
        if self.problem.make_env is None:
            self.learner.simulate()
        else:
            self.driver.advance(self.stop)

    def _require_finite(self, steps: np.ndarray) -> None:
        if not (sound := self.learner.experience.walk.loss.isfinite()).all():
            seed = int(sound.int().argmin())
            raise Diverged(
                f"Seed {self.config.seed + seed} diverged by step {steps[seed]:,}: its values are "
                "no longer finite. Lower the learning rate."
            )

    def _pace(self, steps: int, seconds: float) -> None:
        """The model must count a transition before the replay ring overwrites it."""
        most = replay_shape(self.problem, self.config)[0] if self._counts else NEVER
        self._chunk = max(1, min(int(steps * _SECONDS_A_CHUNK / seconds), 8 * self._chunk, most))

    def _steps_to_come(self, steps: np.ndarray, episodes: np.ndarray) -> int:
        if self.config.episodes is None:
            return int(max((self.config.steps or 0) - steps.min(), 0))
        # Episodes often shorten as learning goes on, so the guess is a low one.
        left = (self.config.episodes - episodes) * steps / (episodes + 1) / 3
        return int(max(np.median(left), self.config.train_every))

    def _assist(self) -> None:
        assert self.assist is not None
        due = self.ledger.due
        change = self.assist.run(self.update, torch.tensor(due, device=self.learner.device))
        self.assists.append((float(self.clocks[0][due].mean()), change))
        self.ledger.mb_updates[due] += 1
        due[:] = False

    def _report(self, finished: np.ndarray) -> list[Measures]:
        steps, ledger = self.clocks[0], self.ledger
        fresh = (steps > ledger.reported_step) & ~ledger.due
        for final, wanted in (
            (False, ~finished & (steps % self.config.eval_every == 0)),
            (True, finished),
        ):
            if rows := [
                self._since_last_row(seed) for seed in np.flatnonzero(fresh & wanted).tolist()
            ]:
                self.history += rows
                self.unannounced += rows
                self.evaluation.request(rows, final)
        with suppress(Stopped):
            self.evaluation.catch_up(bool(finished.all()))
        if self.evaluation.is_waiting:
            return []
        rows, self.unannounced = self.unannounced, []
        return rows

    def _since_last_row(self, seed: int) -> Measures:
        walk, _, _, atlas = self.learner.experience
        ledger, step, episode = self.ledger, int(walk.step[seed]), int(walk.episode[seed])
        row: Measures = {"seed": self.config.seed + int(seed), "step": step, "episode": episode}
        earned = float(walk.earned[seed])
        rewards = earned + float(walk.episode_return[seed])
        if count := episode - ledger.reported_episode[seed]:
            row["train_return"] = float((earned - ledger.reported_earnings[seed]) / count)
        if not self.problem.time_limit:
            count = step - ledger.reported_step[seed]
            row["train_reward"] = float((rewards - ledger.reported_rewards[seed]) / count)
        if walk.updates[seed]:
            row["loss"] = float(walk.loss[seed] / walk.updates[seed])
        if atlas:
            row["coverage"] = int(atlas.visits[seed].count_nonzero()) / self._reachable_pairs
        if isinstance(self.assist, VectorAssist) and ledger.mb_updates[seed]:
            row["trust"] = float(self.assist.trust[seed])
        walk.loss[seed] = walk.updates[seed] = 0
        ledger.reported_step[seed], ledger.reported_episode[seed] = step, episode
        ledger.reported_earnings[seed], ledger.reported_rewards[seed] = earned, rewards
        if self.problem.make_env:
            row["extra_steps"] = int(self.driver.extra_steps[seed])
        return row | {"mb_updates": int(ledger.mb_updates[seed]), "seconds": self.seconds}

    @property
    def _reachable_pairs(self) -> int:
        if (outcomes := self.problem.outcomes) and self.evaluation.is_exact:
            learned = slice(int(self.problem.arms.coupling == "rested"), None)
            return int(outcomes.legal[outcomes.live, learned].sum())
        return (self.problem.state_count or 0) * self.problem.action_count
