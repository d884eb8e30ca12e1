"""Built-in problems as Gymnasium environments."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import gymnasium
import numpy as np

from madqn.core.problem import Problem
from madqn.core.simulator import Urns, pick
from madqn.core.streams import RANGE
from madqn.problems.arms_env import ArmsEnv
from madqn.problems.builtin import built_in


class BuiltInEnv(gymnasium.Env, ABC):
    """It truncates at the problem's time limit."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["ansi"], "render_fps": 4}  # type: ignore[misc]

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.observation_space = self.problem.observations.space
        self.action_space = self.problem.actions.space
        self._state: Any = 0
        self._steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._steps = self._start(), 0
        return self._observation(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < self.problem.action_count:
            raise gymnasium.error.InvalidAction(f"{action!r} is not in {self.action_space}.")
        self._state, reward, terminated = self._move(int(action))
        self._steps += 1
        return self._observation(), reward, terminated, self._steps == self.problem.time_limit, {}

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        if self.problem.grid is None:
            return f"state {self._observation()}\n"
        cells = np.full(self.problem.grid, ".")
        cells.flat[-1], cells.flat[self._state] = "G", "x"
        return "".join("".join(row) + "\n" for row in cells)

    @abstractmethod
    def _start(self) -> Any: ...

    @abstractmethod
    def _move(self, action: int) -> tuple[Any, float, bool]:
        """The next state, the reward, and whether it terminated."""

    @abstractmethod
    def _observation(self) -> Any: ...


class ModelEnv(BuiltInEnv):
    """Samples the true model."""

    def _start(self) -> int:
        return self._pick(self.problem.simulator.starts, 0)

    def _move(self, action: int) -> tuple[int, float, bool]:
        pairs, next_state, reward, terminated, _ = self.problem.simulator
        outcome = self._pick(pairs, self._state * self.problem.action_count + action)
        return int(next_state[outcome]), float(reward[outcome]), bool(terminated[outcome])

    def _observation(self) -> Any:
        return self.problem.observations.decode(self._state)

    def _pick(self, urns: Urns, urn: int) -> int:
        random = self.np_random.random
        return int(pick(urns, urn, int(random() * RANGE), int(random() * RANGE)))


def make(name: str, render_mode: str | None = None, **options: Any) -> gymnasium.Env:
    problem = built_in(name, options)
    if not problem.episodic:
        return ArmsEnv(problem)
    env = problem.make_env() if problem.make_env else ModelEnv(problem)
    env.render_mode = render_mode
    return env


make.metadata = ModelEnv.metadata  # type: ignore[attr-defined]  # Gymnasium looks here for modes.
