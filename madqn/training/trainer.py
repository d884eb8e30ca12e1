"""The training loop, the same for every algorithm."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from madqn.core.config import Config
from madqn.core.errors import InputError
from madqn.core.learner import NEVER, replay_shape
from madqn.core.problem import Problem
from madqn.core.trees import as_arrays
from madqn.planning.mbupdate import MBUpdate
from madqn.training import schedule
from madqn.training.assembly import make_assist, make_learner
from madqn.training.counted_assist import CountedAssist
from madqn.training.driver import Driver
from madqn.training.judges import ExactJudge, Judge, Measures
from madqn.training.own import Own
from madqn.training.sampled_judge import SampledJudge
from madqn.training.updates import named_update, with_four_arguments
from madqn.training.vector_assist import VectorAssist

_SECONDS_A_CHUNK = 0.25
"""How long the learner runs before Python looks again. Chunks do not change what is learned."""
_MOST_INDEX_COLUMNS = 12
_NOTHING_OWN = Own()


class Ledger(NamedTuple):
    """The trainer's own counts, one entry a seed."""

    due: np.ndarray
    """Whether the seed awaits an MBUpdate."""
    mb_updates: np.ndarray
    reported_step: np.ndarray
    reported_episode: np.ndarray
    reported_earnings: np.ndarray


class Snapshot(NamedTuple):
    """Between two snapshots the state is whole, and can be saved."""

    steps: np.ndarray
    episodes: np.ndarray
    finished: np.ndarray
    rows: list[Measures]
    """The new rows of `Trainer.history`."""


class Trainer:
    def __init__(self, problem: Problem, config: Config, own: Own = _NOTHING_OWN) -> None:
        self.problem = replace(problem, time_limit=config.time_limit)
        self.config, self.own = config, own
        self.learner = make_learner(self.problem, config, own)
        self.assist = make_assist(self.learner)
        kinds = (bool, np.int64, np.int64, np.int64, np.float64)
        self.ledger = Ledger(*(np.zeros(config.seeds, kind) for kind in kinds))
        self.history: list[Measures] = []
        self.assists: list[tuple[float, float]] = []
        """For each MBUpdate, the mean step of its seeds and how far it moved their Q."""
        self.seconds = 0.0
        """Spent on learning, compiling included and evaluating not."""
        self.played: list[list[int]] = [[] for _ in config.seed_range]
        """Where Python steps the environments, the actions of each unfinished episode."""
        self._chunk = 1
        self._final: dict[tuple[int, int], Measures] = {}

    @cached_property
    def judge(self) -> Judge:
        if self.problem.arms.coupling != "none":
            from madqn.training.arms_judge import ArmsJudge  # SciPy is slow to import

            return ArmsJudge(self.learner)
        return ExactJudge(self.learner) if self.problem.outcomes else SampledJudge(self.learner)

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
        self._move()
        _ = self.judge.constants, self.assist and self.update

    def measure(self, seeds: list[int], final: bool) -> list[Measures]:
        """Final measures take long, so those of the last row serve again while the step stands."""
        if not final:
            return self.judge(seeds, final)
        keys = [(seed, int(self.learner.experience.walk.step[seed])) for seed in seeds]
        if missing := [key for key in keys if key not in self._final]:
            self._final.update(
                zip(missing, self.judge([seed for seed, _ in missing], final), strict=True)
            )
        return [self._final[key] for key in keys]

    def snapshots(self) -> Iterator[Snapshot]:
        """Train to the length in the config."""
        due = self.ledger.due
        while True:
            began = time.perf_counter()
            if not (due | self._finished()).all():
                self._advance()
            # Seeds reach an episode at different steps. They wait, to share one MBUpdate.
            if due.any() and (due | self._finished()).all():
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
        walk.until_episode.copy_(
            torch.from_numpy(assist_episode.clip(max=config.episodes or NEVER))
        )

        self.learner.expect(self._steps_to_come(steps, episodes))
        began = time.perf_counter()
        self._move()
        steps_now, episodes_now = self.clocks
        self._pace(int((steps_now - steps).max()), time.perf_counter() - began)

        if not (sound := walk.loss.isfinite()).all():
            seed = int(sound.int().argmin())
            raise InputError(
                f"Seed {config.seed + seed} diverged by step {steps_now[seed]:,}: its values are "
                "no longer finite. Lower the learning rate."
            )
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
            self._driver.advance()
            self.played = [member.actions for member in self._driver.stepper.members]

    @cached_property
    def _driver(self) -> Driver:
        return Driver(self.learner, self.played)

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
        rows: list[Measures] = []
        for final, wanted in (
            (False, ~finished & (steps % self.config.eval_every == 0)),
            (True, finished),
        ):
            if seeds := np.flatnonzero(fresh & wanted).tolist():
                judged = zip(seeds, self.measure(seeds, final), strict=True)
                rows += [self._since_last_row(seed, measures) for seed, measures in judged]
        self.history += rows
        return rows

    def _since_last_row(self, seed: int, measures: Measures) -> Measures:
        walk, _, _, atlas = self.learner.experience
        ledger, step, episode = self.ledger, int(walk.step[seed]), int(walk.episode[seed])
        row: Measures = {"seed": self.config.seed + seed, "step": step, "episode": episode}
        row |= _columns(measures)
        if self.problem.time_limit:
            name, earned = "train_return", float(walk.earned[seed])
            count = episode - ledger.reported_episode[seed]
        else:
            name, earned = "train_reward", float(walk.episode_return[seed])
            count = step - ledger.reported_step[seed]
        if count:
            row[name] = float((earned - ledger.reported_earnings[seed]) / count)
        if walk.updates[seed]:
            row["loss"] = float(walk.loss[seed] / walk.updates[seed])
        if atlas:
            row["coverage"] = int(atlas.visits[seed].count_nonzero()) / self._reachable_pairs
        if isinstance(self.assist, VectorAssist) and ledger.mb_updates[seed]:
            row["trust"] = float(self.assist.trust[seed])
        walk.loss[seed] = walk.updates[seed] = 0
        ledger.reported_step[seed], ledger.reported_episode[seed] = step, episode
        ledger.reported_earnings[seed] = earned
        return row | {"mb_updates": int(ledger.mb_updates[seed]), "seconds": self.seconds}

    @cached_property
    def _reachable_pairs(self) -> int:
        if outcomes := self.problem.outcomes:
            learned = slice(int(self.problem.arms.coupling == "rested"), None)
            return int(outcomes.legal[outcomes.live, learned].sum())
        return (self.problem.state_count or 0) * self.problem.action_count


def _columns(measures: Measures) -> Measures:
    """The single numbers, and the indices of a few states that are spread over their range."""
    columns = {name: value for name, value in measures.items() if not isinstance(value, list)}
    if indices := measures.get("indices"):
        states = np.linspace(0, len(indices) - 1, min(len(indices), _MOST_INDEX_COLUMNS))
        columns |= {f"index_{state}": indices[state] for state in states.round().astype(int)}
    return columns
