"""Taking steps in environments that are written in Python."""

import logging
import math
from typing import Any

import gymnasium
import numpy as np

from madqn.core import streams
from madqn.core.errors import InputError
from madqn.core.experience import Arrival, Walk
from madqn.core.problem import Problem

_OF_A_STEP = ("observation", "reward", "terminated", "truncated", "info")

_log = logging.getLogger("madqn")


class Episodes:
    """One environment, seen as numbers: encoded observations, numbered actions, a time limit."""

    def __init__(self, problem: Problem, action_mask: bool) -> None:
        assert problem.make_env is not None
        self.problem, self.action_mask = problem, action_mask
        self.env: gymnasium.Env = problem.make_env()
        self.actions: list[int] = []
        """Those of the episode so far."""
        self.info: dict[str, Any] = {}
        self.legal = np.ones(problem.action_count, bool)

    def reset(self, key: int, episode: int) -> Any:
        """Each episode has a seed of its own, so that its actions are enough to play it again."""
        self.actions = []
        result = self.env.reset(seed=(key + episode) % 2**31)
        observation, self.info = _checked(result, "reset", ("observation", "info"))
        return self._see(observation)

    def step(self, action: int) -> tuple[Any, float, bool, bool]:
        """The observation, the reward, whether it terminated, and whether it ended either way."""
        self.actions.append(action)
        result = self.env.step(self.problem.actions.decode(action))
        observation, paid, terminated, truncated, self.info = _checked(result, "step", _OF_A_STEP)
        if not math.isfinite(reward := float(paid)):
            raise InputError(f"The environment gave the reward {reward}.")
        ended = terminated or truncated or len(self.actions) == self.problem.time_limit
        return self._see(observation, terminated), reward, bool(terminated), bool(ended)

    def _see(self, observation: Any, terminated: bool = False) -> Any:
        encoded = self.problem.observations.encode(observation)
        if self.action_mask and not terminated:
            self.legal = legal_actions(self.info.get("action_mask"), self.problem)
        if self.problem.state_count:
            return encoded
        if not np.isfinite(encoded).all():
            raise InputError(f"The environment gave the observation {observation}.")
        return np.append(encoded, self.legal) if self.action_mask else encoded


def _checked(result: Any, method: str, parts: tuple[str, ...]) -> Any:
    if not isinstance(result, tuple | list) or len(result) != len(parts):
        raise InputError(
            f"As in Gymnasium, the environment's {method} must return {', '.join(parts)}."
        )
    return result


def legal_actions(mask: Any, problem: Problem) -> np.ndarray:
    legal = np.asarray(mask, bool)
    if legal.shape != (problem.action_count,) or not legal.any():
        raise InputError(
            f"action_mask needs info['action_mask'] with {problem.action_count} entries, at "
            f"least one of them 1, but got {mask}."
        )
    return legal


class Stepper:
    """One environment a seed. It reads actions from, and writes arrivals to, NumPy arrays."""

    def __init__(self, problem: Problem, seeds: range, action_mask: bool) -> None:
        self.seeds = seeds
        self.keys = streams.keys(seeds).tolist()
        self.members = [Episodes(problem, action_mask) for _ in seeds]

    def begin(self, walk: Walk, legal: np.ndarray | None, played: list[list[int]]) -> None:
        """Bring each environment to where its seed stands, by playing its episode so far."""
        for at, (member, actions) in enumerate(zip(self.members, played, strict=True)):
            observation, ended = member.reset(self.keys[at], int(walk.episode[at])), False
            for action in actions:
                if not ended:
                    observation, _, _, ended = member.step(action)
            if actions and (ended or not np.allclose(observation, walk.observation[at, 0])):
                _log.warning(
                    "The environment does not repeat under a seed; starting a new episode."
                )
                observation = member.reset(self.keys[at], int(walk.episode[at]))
                walk.episode_step[at] = walk.episode_return[at] = 0
            walk.observation[at, 0] = observation
            if legal is not None:
                legal[at, observation] = member.legal

    def step(
        self, active: list[int], walk: Walk, arrival: Arrival, legal: np.ndarray | None
    ) -> None:
        """`legal` [seeds, states, actions] collects the action masks of finite problems."""
        for at in active:
            member = self.members[at]
            try:
                observation, reward, terminated, ended = member.step(int(walk.action[at, 0]))
            except InputError as error:
                where = f"Step {walk.step[at] + 1:,} of seed {self.seeds[at]}"
                raise InputError(f"{where}: {error}") from None
            arrival.next_observation[at, 0], arrival.reward[at, 0] = observation, reward
            arrival.terminated[at, 0], arrival.ended[at] = terminated, ended
            if legal is not None and not terminated:
                legal[at, observation] = member.legal
            if ended:
                observation = member.reset(self.keys[at], int(walk.episode[at]) + 1)
                arrival.restart[at, 0] = observation
                if legal is not None:
                    legal[at, observation] = member.legal
