"""Measuring a learner by playing, where there is no true model."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from madqn.core import streams
from madqn.core.learner import Learner, observation_shape
from madqn.deep.learner import NetworkLearner
from madqn.problems.stepper import Episodes
from madqn.training.judges import (
    EVALUATION_STREAM,
    FINAL_EFFORT,
    Measures,
    all_q_values,
    with_interval,
)

_LANES = 10
_MOST_ENVIRONMENTS = 1_000

Place = tuple[int, int]
"""A seed and a lane."""
Result = tuple[list[float], Any]
"""The rewards of an episode, and whether it was a success."""
Values = Callable[[np.ndarray], np.ndarray]
"""From observations [seeds, lanes] to their Q."""


class SampledJudge:
    """Plays greedy episodes in environments of its own, with the same seeds every time."""

    def __init__(self, learner: Learner) -> None:
        self.learner, self.problem, self.config = learner, learner.problem, learner.config
        self.constants: Measures = {}
        self._idle: list[Episodes] = []

    def __call__(self, seeds: Sequence[int], final: bool) -> list[Measures]:
        episodes = self.config.eval_episodes * FINAL_EFFORT**final
        if not episodes:
            return [{} for _ in seeds]
        # A network is asked about many environments at once; a table needs only one.
        lanes = 1 if self.problem.state_count else min(_LANES, episodes)
        together = 1 if self.problem.state_count else _MOST_ENVIRONMENTS // lanes
        values = self._values()
        played: dict[int, list[Result]] = {seed: [] for seed in seeds}
        for at in range(0, len(seeds), together):
            for first in range(0, episodes, lanes):
                numbers = range(first, min(first + lanes, episodes))
                for (seed, _), result in self._play(
                    values, seeds[at : at + together], numbers
                ).items():
                    played[seed].append(result)
        return [self._measures(*zip(*played[seed], strict=True)) for seed in seeds]

    def _values(self) -> Values:
        learner = self.learner
        if self.problem.state_count:
            table, seeds = all_q_values(learner), np.arange(self.config.seeds)[:, None]
            return lambda states: table[seeds, 0, states]
        assert isinstance(learner, NetworkLearner)
        return lambda vectors: learner.own_q_values(
            torch.from_numpy(vectors).to(learner.device)
        ).numpy(force=True)

    def _play(self, values: Values, seeds: Sequence[int], numbers: range) -> dict[Place, Result]:
        shape = observation_shape(self.problem, self.config)
        seen = np.zeros((self.config.seeds, len(numbers), *shape), np.float32 if shape else int)
        playing: dict[Place, Episodes] = {}
        results: dict[Place, Result] = {}
        for seed in seeds:
            (key,) = streams.keys([self.config.seed + seed], EVALUATION_STREAM).tolist()
            for lane, number in enumerate(numbers):
                game = (
                    self._idle.pop()
                    if self._idle
                    else Episodes(self.problem, self.config.action_mask)
                )
                playing[seed, lane], results[seed, lane] = game, ([], None)
                seen[seed, lane] = game.reset(key, number)
        while playing:
            q = values(seen)
            for place, game in playing.items() if self.config.action_mask else ():
                q[place][~game.legal] = -np.inf
            actions = q.argmax(2).tolist()
            for (seed, lane), game in list(playing.items()):
                seen[seed, lane], reward, _, ended = game.step(actions[seed][lane])
                results[seed, lane][0].append(reward)
                if ended:
                    results[seed, lane] = results[seed, lane][0], game.info.get("is_success")
                    self._idle.append(playing.pop((seed, lane)))
        return results

    def _measures(self, rewards: Sequence[list[float]], successes: Sequence[Any]) -> Measures:
        discounted = [np.polynomial.polynomial.polyval(self.config.discount, r) for r in rewards]
        measures = with_interval("value", discounted)
        measures |= with_interval("return", list(map(sum, rewards)))
        if any(success is not None for success in successes):
            measures |= with_interval("success_rate", list(map(bool, successes)))
        return measures
