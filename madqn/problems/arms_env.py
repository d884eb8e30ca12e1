"""All the arms of a problem as one Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from madqn.core import streams
from madqn.core.budget import allowance
from madqn.core.errors import InputError
from madqn.core.problem import Problem
from madqn.core.simulator import Urns, pick


class ArmsEnv(gymnasium.Env):
    """An observation is each arm's state within its type, and an action is each arm's action.

    The reward is the sum over the arms, and episodes never end. An action that breaks the rules
    is mended before it is taken: illegal actions become the arm's cheapest; then arms drawn at
    random fall back to their cheapest until the budget holds or, where too few are active, are
    made active. `info` has the `action` taken, whether it was `mended`, its `cost`, and the arms'
    `rewards`.
    """

    def __init__(self, problem: Problem) -> None:
        if problem.outcomes is None or problem.arms.coupling == "none":
            raise InputError(f"{problem.name} is a single MDP, not a problem with arms.")
        self.problem = problem
        arms, self._legal = problem.arms, problem.outcomes.legal
        self._cost = arms.cost[arms.state_types]
        self._cheapest = np.where(self._legal, self._cost, np.inf).argmin(1)
        self._first = self._states = arms.first_states[arms.types]
        widths = (self._legal * np.arange(1, problem.action_count + 1)).max(1)
        widths = np.maximum.reduceat(widths, arms.first_states[:-1])
        self.observation_space = spaces.MultiDiscrete(arms.sizes[arms.types])
        self.action_space = spaces.MultiDiscrete(widths[arms.types])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._states = self._pick(self.problem.simulator.starts, self.problem.arms.types)
        return self._states - self._first, {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        wanted = np.asarray(action)
        if wanted not in self.action_space:
            raise InputError(f"The action {action!r} is outside its space, {self.action_space}.")
        taken, simulator = self._mend(wanted.astype(np.int64)), self.problem.simulator
        outcome = self._pick(simulator.pairs, self._states * self.problem.action_count + taken)
        rewards = simulator.reward[outcome]
        info = {
            "action": taken,
            "mended": bool((taken != wanted).any()),
            "cost": float(self._cost[self._states, taken].sum()),
            "rewards": rewards,
        }
        self._states = simulator.next_state[outcome].astype(np.int64)
        return self._states - self._first, float(rewards.sum()), False, False, info

    def _mend(self, action: np.ndarray) -> np.ndarray:
        arms, states = self.problem.arms, self._states
        cheapest, order = self._cheapest[states], self.np_random.permutation(arms.count)
        action = np.where(self._legal[states, action], action, cheapest)
        least = self._cost[states, cheapest]
        extra = (self._cost[states, action] - least)[order]
        dropped = order[least.sum() + extra.cumsum() > allowance(arms.budget)]
        action[dropped] = cheapest[dropped]
        if arms.is_bandit:
            action[order[action[order] == 0][: int(arms.budget) - action.sum()]] = 1
        return action

    def _pick(self, urns: Urns, which: np.ndarray) -> np.ndarray:
        return pick(urns, which, *self.np_random.integers(streams.RANGE, size=(2, len(which))))
