"""Measuring a learner. Only judges look at the true model."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, Protocol

import numpy as np
import torch

from madqn.core import streams
from madqn.core.errors import InputError, Unbounded
from madqn.core.intervals import half_width
from madqn.core.learner import Learner
from madqn.planning import policies
from madqn.planning.solver import solve_mdp

Measures = dict[str, Any]

_MOST_EXACT_WORK = 2e8
"""Outcomes times steps, beyond which returns are simulated."""
EVALUATION_STREAM = 2
FINAL_EFFORT = 10


class Judge(Protocol):
    @property
    def constants(self) -> Measures:
        """What is the same for every seed."""

    def __call__(self, seeds: Sequence[int], final: bool) -> list[Measures]:
        """Measures for the seeds at these positions. `final` asks for tighter intervals."""


def all_q_values(learner: Learner) -> np.ndarray:
    """[seeds, contexts, states, actions]"""
    if not learner.problem.state_count:
        raise InputError("Observations are vectors here; pass the ones that you want values for.")
    states = torch.arange(learner.problem.state_count, device=learner.device)
    return learner.q_values(states).numpy(force=True)


def greedy(learner: Learner, q: np.ndarray) -> np.ndarray:
    """[seeds, states]: the best legal actions under `all_q_values`."""
    assert learner.experience.atlas is not None
    return np.where(learner.experience.atlas.legal.numpy(force=True), q[:, 0], -np.inf).argmax(-1)


def with_interval(name: str, samples: Sequence[Any] | np.ndarray) -> Measures:
    """The mean, and half the width of its 95% interval."""
    interval = {f"{name}_interval": float(half_width(samples))} if len(samples) > 1 else {}
    return {name: float(np.mean(samples))} | interval


class ExactJudge:
    """For one MDP whose model is known."""

    def __init__(self, learner: Learner) -> None:
        assert learner.problem.outcomes is not None
        self.learner, self.problem, self.gamma = learner, learner.problem, learner.config.discount
        self.outcomes = learner.problem.outcomes
        # Late in a run the policy seldom changes.
        self._of_policy = lru_cache(2 * learner.config.seeds)(self._measure_policy)

    @cached_property
    def _optimal_q(self) -> np.ndarray:
        try:
            return solve_mdp(self.problem.mdp, self.gamma).q_values
        except Unbounded as error:
            raise InputError(f"{self.problem.name}: {error}") from None

    @cached_property
    def constants(self) -> Measures:
        legal = self.outcomes.legal
        uniform, _ = policies.following(self.outcomes, legal / legal.sum(1, keepdims=True))
        return {
            "optimal_value": float(self._optimal_q.max(1) @ self.outcomes.start),
            "random_value": policies.start_value(uniform, self.gamma),
        }

    def __call__(self, seeds: Sequence[int], final: bool) -> list[Measures]:
        q = all_q_values(self.learner)
        policy = greedy(self.learner, q)
        counted = self.outcomes.legal & self.outcomes.live[:, None]
        errors = (q[seed, 0][counted] - self._optimal_q[counted] for seed in seeds)
        return [
            self._of_policy(policy[seed].tobytes(), final)
            | {"q_error": float(abs(error).mean()), "q_bias": float(error.mean())}
            for seed, error in zip(seeds, errors, strict=True)
        ]

    def _measure_policy(self, packed: bytes, final: bool) -> Measures:
        policy, limit = np.frombuffer(packed, np.intp), self.problem.time_limit
        assert limit is not None
        chosen = policy[:, None] == np.arange(self.outcomes.actions)
        chain, kept = policies.following(self.outcomes, chosen)
        value = policies.start_value(chain, self.gamma)
        random, best = self.constants["random_value"], self.constants["optimal_value"]
        measures = {"value": value} | share_of_gap("score", value, random, best)
        success = self.outcomes.success
        if np.diff(chain.offsets)[chain.live].sum() * limit <= _MOST_EXACT_WORK:
            total, successes = policies.exact_episodes(chain, success[kept], limit)
            measures |= {"return": total, "success_rate": successes}
        else:
            keys = streams.keys(range(20 * FINAL_EFFORT**final), EVALUATION_STREAM)
            samples = policies.sampled_episodes(
                self.problem.simulator, success, policy, limit, keys
            )
            measures |= with_interval("return", samples[0]) | with_interval(
                "success_rate", samples[1]
            )
        if not success.any():
            return {name: value for name, value in measures.items() if "success" not in name}
        return measures


def share_of_gap(name: str, value: float, random: float, best: float) -> Measures:
    """Absent where acting at random is as good as anything, or infinitely bad."""
    gap = best - random
    return {name: (value - random) / gap} if 1e-7 * abs(best) < gap < np.inf else {}
