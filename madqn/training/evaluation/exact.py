"""Measuring a learner on one MDP whose model is known."""

from collections.abc import Sequence
from functools import cached_property, lru_cache, partial

import numpy as np

from madqn.agents.learner import Learner
from madqn.core import streams
from madqn.core.errors import InputError, Unbounded
from madqn.core.problem import Problem
from madqn.planning import policy_values
from madqn.planning.exact import solve_mdp
from madqn.problems.audit import Audit
from madqn.training.evaluation.measures import (
    EVALUATION_STREAM,
    FINAL_EFFORT,
    Measures,
    cuts,
    of_cut,
    share_of_gap,
    with_interval,
)

_MOST_EXACT_WORK = 2e8
"""Outcomes times steps, beyond which returns are simulated."""


class ExactEvaluator:
    def __init__(self, learner: Learner, problem: Problem, audit: Audit | None) -> None:
        assert problem.outcomes is not None
        self.learner, self.problem, self.gamma = learner, problem, learner.settings.gamma
        self.outcomes, self.audit = problem.outcomes, audit
        # Late in a run the policy seldom changes.
        self._of_policy = lru_cache(2 * learner.settings.seeds)(
            partial(_measure_policy, problem, self.gamma)
        )

    @cached_property
    def _optimal_q(self) -> np.ndarray:
        try:
            return solve_mdp(self.problem.mdp, self.gamma).q_values
        except Unbounded as error:
            raise InputError(f"{self.problem.name}: {error}") from None

    @cached_property
    def constants(self) -> Measures:
        legal = self.outcomes.legal
        uniform, _ = policy_values.following(self.outcomes, legal / legal.sum(1, keepdims=True))
        return {
            "optimal_value": float(self._optimal_q.max(1) @ self.outcomes.start),
            "random_value": policy_values.start_value(uniform, self.gamma),
        }

    def __call__(self, seeds: Sequence[int], final: bool) -> list[Measures]:
        q = self.learner.all_q_values()
        policy = np.where(self.outcomes.legal, q[:, 0], -np.inf).argmax(-1)
        limit = self.problem.time_limit
        if self.audit and self.audit.truncation:
            limit = self.audit.truncation
        lengths = [limit] * len(q) if limit else cuts(self.learner)
        counted = self.outcomes.legal & self.outcomes.live[:, None]
        errors = (q[seed, 0][counted] - self._optimal_q[counted] for seed in seeds)
        return [
            self._scored(self._of_policy(policy[seed].tobytes(), final, lengths[seed], not limit))
            | {"q_error": float(abs(error).mean()), "q_bias": float(error.mean())}
            for seed, error in zip(seeds, errors, strict=True)
        ]

    def _scored(self, measures: Measures) -> Measures:
        random, best = self.constants["random_value"], self.constants["optimal_value"]
        value = measures["value"]
        return {"value": value} | share_of_gap("score", value, random, best) | measures


def _measure_policy(
    problem: Problem, gamma: float, packed: bytes, final: bool, limit: int, is_cut: bool
) -> Measures:
    outcomes = problem.outcomes
    assert outcomes is not None
    policy = np.frombuffer(packed, np.intp)
    chosen = policy[:, None] == np.arange(outcomes.actions)
    chain, kept = policy_values.following(outcomes, chosen)
    measures = {"value": policy_values.start_value(chain, gamma)}
    success = outcomes.success
    if np.diff(chain.offsets)[chain.live].sum() * limit <= _MOST_EXACT_WORK:
        total, successes, unfinished = policy_values.exact_episodes(chain, success[kept], limit)
        measures |= {"return": total, "success_rate": successes}
    else:
        keys = streams.keys(range(20 * FINAL_EFFORT**final), EVALUATION_STREAM)
        samples = policy_values.sampled_episodes(problem.simulator, success, policy, limit, keys)
        measures |= with_interval("return", samples[0]) | with_interval("success_rate", samples[1])
        unfinished = float(samples[2].mean())
    measures |= of_cut(unfinished * is_cut, limit)
    if not success.any():
        return {name: value for name, value in measures.items() if "success" not in name}
    return measures
