"""Measuring a learner. Only judges look at the true model."""

from collections.abc import Callable, Sequence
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
from madqn.problems.stepper import Episodes

Measures = dict[str, Any]

_MOST_EXACT_WORK = 2e8
"""Outcomes times steps, beyond which returns are simulated."""
_EVALUATION_STREAM = 2
_FINAL_EFFORT = 10
_LANES = 10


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
            keys = streams.keys(range(20 * _FINAL_EFFORT**final), _EVALUATION_STREAM)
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


class SampledJudge:
    """Plays greedy episodes in environments of its own, with the same seeds every time."""

    def __init__(self, learner: Learner) -> None:
        self.learner, self.problem, self.config = learner, learner.problem, learner.config
        self.constants: Measures = {}

    @cached_property
    def _lanes(self) -> list[Episodes]:
        """A network is asked about several environments at once; a table needs only one."""
        count = 1 if self.problem.state_count else min(_LANES, self.config.eval_episodes)
        return [Episodes(self.problem, self.config.action_mask) for _ in range(count)]

    def __call__(self, seeds: Sequence[int], final: bool) -> list[Measures]:
        episodes = self.config.eval_episodes * _FINAL_EFFORT**final
        if not episodes:
            return [{} for _ in seeds]
        keys = streams.keys(self.config.seed_range, _EVALUATION_STREAM).tolist()
        table = all_q_values(self.learner) if self.problem.state_count else None

        def values(seed: int) -> Callable[[list[Any]], np.ndarray]:
            if table is not None:
                return lambda states: table[seed, 0, states]
            return lambda vectors: self.learner.q_values(
                torch.as_tensor(np.array(vectors), dtype=torch.float32, device=self.learner.device)
            )[seed, 0].numpy(force=True)

        return [self._play(values(seed), keys[seed], episodes) for seed in seeds]

    def _play(self, values: Callable[[list[Any]], np.ndarray], key: int, count: int) -> Measures:
        rewards: list[list[float]] = [[] for _ in range(count)]
        successes = []
        for first in range(0, count, len(self._lanes)):
            lanes = dict(zip(range(first, count), self._lanes, strict=False))
            playing = {episode: lane.reset(key, episode) for episode, lane in lanes.items()}
            while playing:
                for episode, q in zip(list(playing), values(list(playing.values())), strict=True):
                    lane = lanes[episode]
                    action = int(np.where(lane.legal, q, -np.inf).argmax())
                    playing[episode], reward, _, ended = lane.step(action)
                    rewards[episode].append(reward)
                    if ended:
                        del playing[episode]
                        successes.append(lane.info.get("is_success"))
        discounted = [np.polynomial.polynomial.polyval(self.config.discount, r) for r in rewards]
        measures = with_interval("value", discounted) | with_interval(
            "return", list(map(sum, rewards))
        )
        if any(success is not None for success in successes):
            measures |= with_interval("success_rate", list(map(bool, successes)))
        return measures
