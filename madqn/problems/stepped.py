"""An environment that Python steps, with all that it gives checked and turned into numbers."""

import inspect
import math
import traceback
from typing import Any

import gymnasium
import numpy as np

from madqn.core.errors import InputError
from madqn.core.problem import Problem
from madqn.problems.masks import find_mask, legal_actions

_OF_A_STEP = ("observation", "reward", "terminated", "truncated", "info")


class SteppedEnv:
    """Takes numbered actions, gives encoded observations, and keeps to the time limit."""

    def __init__(self, problem: Problem, env: gymnasium.Env | None = None) -> None:
        assert problem.make_env is not None
        self.problem = problem
        self.env = problem.make_env() if env is None else env
        self.actions: list[int] = []
        """Those of the episode so far."""
        self.info: Any = {}
        self.legal = np.ones(problem.action_count, bool)
        self.truncated = False
        """Whether the environment itself cut off the last step's episode."""

    def reset(self, key: int, episode: int) -> Any:
        """Each episode has a seed of its own, so that its actions are enough to play it again."""
        self.actions = []
        observation, self.info = checked_reset(self.env, (key + episode) % 2**31)
        return self._see(observation, acts_next=True)

    def step(self, action: int) -> tuple[Any, float, bool, bool]:
        """The observation, the reward, whether it terminated, and whether it ended either way."""
        result = self.env.step(self.problem.actions.decode(action))
        observation, paid, terminated, truncated, self.info = _checked(result, "step", _OF_A_STEP)
        self.truncated = bool(truncated and not terminated)
        ended = bool(terminated or truncated) or len(self.actions) + 1 == self.problem.time_limit
        reward, seen = as_reward(paid), self._see(observation, not terminated)
        self.actions.append(action)
        return seen, reward, bool(terminated), ended

    def _see(self, observation: Any, acts_next: bool) -> Any:
        problem = self.problem
        encoded = problem.observations.encode(observation)
        if problem.masked and acts_next:
            mask = find_mask(self.env, observation, self.info)
            self.legal = legal_actions(mask, problem.actions)
        return np.append(encoded, self.legal) if problem.masks_in_vectors else encoded


def raised_in_an_environment(error: BaseException) -> bool:
    """Then the learner was at rest, and is whole."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(frame.f_globals is globals() for frame in frames)


def as_reward(paid: Any) -> float:
    try:
        reward = float(paid if isinstance(paid, float | int) else np.asarray(paid).item())
    except (TypeError, ValueError):
        reward = math.nan
    if not math.isfinite(reward):
        raise InputError(f"The reward {paid} is not one finite number.")
    return reward


def checked_reset(env: gymnasium.Env, seed: int) -> tuple[Any, Any]:
    try:
        return _checked(env.reset(seed=seed), "reset", ("observation", "info"))
    except TypeError:
        try:
            options = {} if env is env.unwrapped else {"options": None}  # Wrappers pass it on.
            inspect.signature(env.unwrapped.reset).bind(seed=seed, **options)
        except TypeError as error:
            raise InputError(
                "As in Gymnasium, the environment needs reset(self, *, seed=None, options=None), "
                f"but its reset {error}."
            ) from None
        raise


def _checked(result: Any, method: str, parts: tuple[str, ...]) -> Any:
    if not isinstance(result, tuple | list) or len(result) != len(parts):
        raise InputError(
            f"As in Gymnasium, the environment's {method} must return {', '.join(parts)}."
        )
    return result
