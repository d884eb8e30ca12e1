"""Choosing how a run is measured, and when that is safe."""

import logging
from collections.abc import Sequence
from functools import cached_property
from threading import Event
from typing import Protocol

import numpy as np

from madqn.agents.agent import BatchAgent
from madqn.agents.learner import Learner
from madqn.core.errors import InputError
from madqn.core.problem import Problem
from madqn.training.driver import Driver
from madqn.training.evaluation.exact import ExactEvaluator
from madqn.training.evaluation.measures import FINAL_EFFORT, Measures
from madqn.training.evaluation.sampled import Policies, SampledEvaluator, may_share_state
from madqn.training.settings import USUAL_EPISODES, Config

_MOST_INDEX_COLUMNS = 12
_FALSE_ALARM = {False: 1e-6, True: 1e-2}
"""The chance of rejecting a true `P` at each row, and at the end."""
_EXACT = ("value", "score", "return", "success_rate", "q_error", "q_bias", "cut_share", "cut_at")

_log = logging.getLogger("madqn")


class ModelEvaluator(Protocol):
    @property
    def constants(self) -> Measures:
        """What is the same for every seed."""

    def __call__(self, seeds: Sequence[int], final: bool) -> list[Measures]:
        """Measures for the seeds at these positions. `final` asks for tighter intervals."""


class Evaluation:
    """Exact where the true model is known, and otherwise by playing episodes."""

    def __init__(
        self,
        agent: BatchAgent,
        config: Config,
        driver: Driver,
        history: list[Measures],
        stop: Event,
    ) -> None:
        self.learner, self.driver, self.history = agent.learner, driver, history
        self.agent, self.problem, self.config, self._stop = (
            agent,
            agent.learner.problem,
            config,
            stop,
        )
        self._waiting: list[tuple[Policies, list[Measures], int]] = []
        self._last: dict[tuple[int, int, int], Measures] = {}
        self._cut_told = False

    @property
    def is_exact(self) -> bool:
        audit = self.driver.audit
        return self.problem.outcomes is not None and not (audit and audit.objection)

    @property
    def constants(self) -> Measures:
        return self.by_model.constants if self.is_exact else {}

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting)

    @property
    def reachable_pairs(self) -> int:
        """With no true model, all pairs."""
        if (outcomes := self.problem.outcomes) and self.is_exact:
            learned = slice(int(self.problem.arms.coupling == "rested"), None)
            return int(outcomes.legal[outcomes.live, learned].sum())
        return self.problem.legal.size

    def measured(self) -> set[str]:
        """The metrics that rows will have. Only playing shows whether success is reported."""
        names = {"loss", "train_return" if self.problem.episodic else "train_reward"}
        names |= {"coverage"} if self.problem.state_count else set()
        names |= set() if self.problem.time_limit else {"train_reward"}
        if self.is_exact:
            return names | set(_columns(self.by_model([0], False)[0]))
        return names | ({"return", "value", "success_rate"} if self._row_episodes else set())

    @property
    def _row_episodes(self) -> int:
        return (self.config.eval_episodes or 0) if self.problem.make_env else 0

    def now(self, episodes: int | None = None) -> list[Measures]:
        """The final measures of every seed."""
        if episodes is None:
            asked = self.config.eval_episodes
            episodes = FINAL_EFFORT * (USUAL_EPISODES if asked is None else asked)
        if self.problem.external and episodes:
            raise InputError("This run has no environment of its own. Give one as env, or --env.")
        self._test_model(final=True)
        seeds = range(self.config.seeds)
        keys = [self._key(seed, episodes) for seed in seeds]
        # They take long, so those of the last row serve again while the step stands.
        if missing := [seed for seed in seeds if keys[seed] not in self._last]:
            if self.is_exact:
                found = self.by_model(missing, True)
            else:
                found = self._play(self._policies(), missing, episodes) if episodes else []
            self._last.update(zip((keys[seed] for seed in missing), found, strict=False))
        return [self._last.get(key, {}) for key in keys]

    def elsewhere(self, problem: Problem, episodes: int | None) -> tuple[list[Measures], Measures]:
        """The measures of every seed on another problem, and that problem's constants."""
        seeds = range(self.config.seeds)
        if problem.simulated:
            evaluator = _model_evaluator(self.learner, problem)
            return evaluator(seeds, True), evaluator.constants
        episodes = FINAL_EFFORT * USUAL_EPISODES if episodes is None else episodes
        self.driver.disturbed()
        sampled = SampledEvaluator(self.learner, problem, self._stop)
        return sampled(self._policies(), seeds, episodes) if episodes else [], {}

    def request(self, rows: list[Measures], final: bool) -> None:
        """Add the measures of the present policies to their seeds' rows, now or by `catch_up`."""
        self._test_model(final)
        episodes = self._row_episodes * FINAL_EFFORT**final
        if self.is_exact:
            seeds = self._seeds(rows)
            self._enter(rows, self.by_model(seeds, final), episodes if final else None)
        elif episodes:
            self._waiting.append((self._policies(), rows, episodes))

    def catch_up(self, finished: bool) -> None:
        """Play what was requested, unless that could disturb an episode of training."""
        under_way = not finished and self.learner.experience.actor.episode_step[0]
        if under_way and may_share_state(self.problem, self.config.seeds):
            return
        while self._waiting:
            policies, rows, episodes = self._waiting[0]
            self._enter(rows, self._play(policies, self._seeds(rows), episodes), episodes)
            del self._waiting[0]

    def _enter(self, rows: list[Measures], found: list[Measures], episodes: int | None) -> None:
        for row, seed, measures in zip(rows, self._seeds(rows), found, strict=True):
            of_training = {name: row.pop(name) for name in list(row)[3:]}  # These columns go last.
            row |= _columns(measures) | of_training
            if "extra_steps" in row:
                row["extra_steps"] = int(self.driver.extra_steps[seed])
            if episodes is not None:
                self._last[seed, row["step"], self._key(seed, episodes)[2]] = measures

    def _play(self, policies: Policies, seeds: list[int], episodes: int) -> list[Measures]:
        if may_share_state(self.problem, self.config.seeds):
            self.driver.disturbed()
        before = self._sampled.steps.copy()
        try:
            found = self._sampled(policies, seeds, episodes)
        finally:
            self.driver.extra_steps += self._sampled.steps - before
        if (cut := [own["cut_at"] for own in found if "cut_at" in own]) and not self._cut_told:
            _log.warning(
                "A greedy episode had not ended after %s steps, and was cut there. "
                "time_limit sets another length.",
                f"{cut[0]:,}",
            )
            self._cut_told = True
        return found

    def _test_model(self, final: bool) -> None:
        audit = self.driver.audit
        if audit and not audit.objection_told and audit.test(_FALSE_ALARM[final]):
            _log.warning(
                "The exact figures are dropped, because the environment's step does not follow "
                "its P: %s.",
                audit.objection,
            )
            audit.objection_told = True
            self._last.clear()
            for row in self.history:
                for name in [name for name in row if name.removesuffix("_interval") in _EXACT]:
                    del row[name]

    def _key(self, seed: int, episodes: int) -> tuple[int, int, int]:
        return seed, int(self.agent.clocks[0][seed]), episodes * (not self.is_exact)

    def _policies(self) -> Policies:
        return Policies.of(self.agent, self.driver.statistics)

    def _seeds(self, rows: list[Measures]) -> list[int]:
        return [row["seed"] - self.config.seed for row in rows]

    @cached_property
    def by_model(self) -> ModelEvaluator:
        return _model_evaluator(self.learner, self.problem, self.driver)

    @cached_property
    def _sampled(self) -> SampledEvaluator:
        return SampledEvaluator(self.learner, self.problem, self._stop)


def _model_evaluator(
    learner: Learner, problem: Problem, driver: Driver | None = None
) -> ModelEvaluator:
    if problem.episodic:
        return ExactEvaluator(learner, problem, driver.audit if driver else None)
    from madqn.training.evaluation.arms import ArmsEvaluator  # SciPy is slow to import

    return ArmsEvaluator(learner, problem)


def _columns(measures: Measures) -> Measures:
    """The single numbers, and the indices of a few states that are spread over their range."""
    columns = {name: value for name, value in measures.items() if not isinstance(value, list)}
    columns.pop("evaluation_steps", None)
    if indices := measures.get("indices"):
        states = np.linspace(0, len(indices) - 1, min(len(indices), _MOST_INDEX_COLUMNS))
        columns |= {f"index_{state}": indices[state] for state in states.round().astype(int)}
    return columns
