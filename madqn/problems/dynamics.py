"""A problem whose state has parts, from one statement of its rules: listed if small, or stepped."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from madqn.core.arms import Arms
from madqn.core.outcomes import Outcomes
from madqn.core.problem import Problem
from madqn.core.spaces import Codec
from madqn.problems.environments import BuiltInEnv

_MOST_LISTED = 2**24
"""States times actions times the ways that a step's draws can fall."""


@dataclass(frozen=True)
class Dynamics:
    """A step makes some independent draws, which settle the next state and the reward.

    The functions take a state [..., parts], an action [...] and what was drawn [..., draws], all
    of which broadcast together.
    """

    sizes: Sequence[int]
    actions: int
    start: Sequence[int]
    chances: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """[..., draws, values]. Where they are all 0, the action is illegal."""
    result: Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
    """The next state and the reward."""

    @cached_property
    def law_shape(self) -> tuple[int, ...]:
        """The number of draws, and of the values that each can take."""
        return self.chances(np.array(self.start), np.array(0)).shape

    def step(
        self, state: np.ndarray, action: np.ndarray, generator: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """It takes as many random numbers whatever the action, so policies can share them."""
        uniform = generator.random((*action.shape, self.law_shape[0], 1))
        below = self.chances(state, action).cumsum(-1)
        return self.result(state, action, (below[..., :-1] <= uniform).sum(-1))

    def outcomes(self) -> Outcomes:
        state, action = _every(self.sizes)[:, None], np.arange(self.actions)
        pairs = (len(state), self.actions)
        chances = np.broadcast_to(self.chances(state, action), pairs + self.law_shape)
        laws = [law[..., : _support(law)] for law in np.moveaxis(chances, 2, 0)]
        joint = reduce(lambda a, b: (a[..., None] * b[:, :, None]).reshape(*pairs, -1), laws)
        drawn = _every([law.shape[-1] for law in laws])
        following, reward = self.result(state[:, None], action[:, None], drawn)
        possible = joint > 0

        def column(values: np.ndarray, dtype: type) -> np.ndarray:
            return np.broadcast_to(values.astype(dtype, copy=False), joint.shape)[possible]

        return Outcomes(
            offsets=np.append(0, possible.sum(2).cumsum()),
            next_state=column(self._numbers(following), np.int32),
            probability=joint[possible],
            reward=column(reward, np.float64),
            terminated=np.zeros(possible.sum(), bool),
            start=np.eye(1, len(state), int(self._numbers(np.array(self.start))))[0],
        )

    def problem(self, name: str, gamma: float = 0.95, time_limit: int = 100) -> Problem:
        """Its true model is known where that is cheap to list."""
        observations = Codec(spaces.MultiDiscrete(list(self.sizes)))
        draws, values = self.law_shape
        listed = math.prod(self.sizes) * self.actions * values**draws <= _MOST_LISTED
        problem: Problem = Problem(
            name,
            observations,
            Codec.numbered(self.actions),
            Arms.single(observations.count or 0, self.actions),
            outcomes=self.outcomes() if listed else None,
            make_env=None if listed else lambda: DynamicsEnv(problem, self),
            stock=not listed,
            gamma=gamma,
            time_limit=time_limit,
        )
        return problem

    def _numbers(self, states: np.ndarray) -> np.ndarray:
        return np.asarray(np.ravel_multi_index(tuple(np.moveaxis(states, -1, 0)), self.sizes))


class DynamicsEnv(BuiltInEnv):
    def __init__(self, problem: Problem, dynamics: Dynamics) -> None:
        super().__init__(problem)
        self.dynamics = dynamics

    def _start(self) -> np.ndarray:
        return np.array(self.dynamics.start)

    def _move(self, action: int) -> tuple[np.ndarray, float, bool]:
        state, reward = self.dynamics.step(self._state, np.array(action), self.np_random)
        return state, float(reward), False

    def _observation(self) -> np.ndarray:
        return self._state.copy()


def joined(*parts: ArrayLike) -> np.ndarray:
    """[..., parts], from arrays that broadcast together."""
    return np.stack(np.broadcast_arrays(*parts), -1)


def apart(joint: np.ndarray) -> np.ndarray:
    """[parts, ...], to unpack."""
    return np.moveaxis(joint, -1, 0)


def coins(chances: np.ndarray) -> np.ndarray:
    """The laws of draws that give 1 with these chances, and otherwise 0."""
    return np.stack([1 - chances, chances], -1)


def poisson(mean: ArrayLike, most: int) -> np.ndarray:
    """[..., most + 1]: the law cut at `most`, and scaled to sum to 1."""
    counts = np.arange(most + 1)
    logs = counts * np.log(np.asarray(mean)[..., None]) - np.log(counts.clip(min=1)).cumsum()
    weights = np.exp(logs - logs.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def _every(sizes: Sequence[int]) -> np.ndarray:
    """[combinations, parts], in the order of their numbers."""
    return np.indices(sizes, np.int32).reshape(len(sizes), -1).T


def _support(law: np.ndarray) -> int:
    """The values up to the last that is ever drawn."""
    return int(np.flatnonzero(law.any((0, 1)))[-1]) + 1
