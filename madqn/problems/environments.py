"""Built-in problems as Gymnasium environments."""

from typing import Any, ClassVar

import gymnasium
import numpy as np

from madqn.core.problem import Problem
from madqn.core.simulator import Urns, pick
from madqn.core.streams import RANGE
from madqn.problems.arms_env import ArmsEnv
from madqn.problems.builtin import built_in


class ModelEnv(gymnasium.Env):
    """Samples the true model of a built-in problem. It truncates at the problem's time limit."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["ansi"], "render_fps": 4}  # type: ignore[misc]

    def __init__(self, problem: Problem, render_mode: str | None = None) -> None:
        self.problem = problem
        self.observation_space = self.problem.observations.space
        self.action_space = self.problem.actions.space
        self.render_mode = render_mode
        self._state = self._steps = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._steps = self._pick(self.problem.simulator.starts, 0), 0
        return self._state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        simulator, actions = self.problem.simulator, self.problem.action_count
        if not 0 <= action < actions:
            raise gymnasium.error.InvalidAction(f"{action!r} is not in {self.action_space}.")
        outcome = self._pick(simulator.pairs, self._state * actions + int(action))
        self._state, self._steps = int(simulator.next_state[outcome]), self._steps + 1
        reward, terminated = float(simulator.reward[outcome]), bool(simulator.terminated[outcome])
        return self._state, reward, terminated, self._steps == self.problem.time_limit, {}

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        if self.problem.grid is None:
            return f"state {self._state}\n"
        cells = np.full(self.problem.grid, ".")
        cells.flat[-1], cells.flat[self._state] = "G", "x"
        return "".join("".join(row) + "\n" for row in cells)

    def _pick(self, urns: Urns, urn: int) -> int:
        random = self.np_random.random
        return int(pick(urns, urn, int(random() * RANGE), int(random() * RANGE)))


def make(name: str, render_mode: str | None = None, **options: Any) -> gymnasium.Env:
    problem = built_in(name, options)
    return ModelEnv(problem, render_mode) if problem.arms.coupling == "none" else ArmsEnv(problem)


make.metadata = ModelEnv.metadata  # type: ignore[attr-defined]  # Gymnasium looks here for modes.
