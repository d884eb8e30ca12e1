"""Action masks: an environment's, in any customary place and form, or those of a function."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import gymnasium
import numpy as np

from madqn.core.errors import InputError
from madqn.core.outcomes import Outcomes
from madqn.core.problem import Problem
from madqn.core.spaces import Codec

KEY = "action_mask"

MaskFunction = Callable[[Any], Any]
"""From an observation, as the environment gives it, to its mask."""


def find_mask(env: gymnasium.Env | None, observation: Any, info: Any) -> Any:
    """From the info, a Dict observation or the method `action_masks`; None if there is none."""
    for place in (info, observation):
        if isinstance(place, Mapping) and place.get(KEY) is not None:
            return place[KEY]
    if env is not None and env.has_wrapper_attr("action_masks"):
        return env.get_wrapper_attr("action_masks")()
    return None


def legal_actions(mask: Any, actions: Codec) -> np.ndarray:
    """[actions], from one mask for each dimension of the action, or from one over all actions.

    Where both would fit, as for MultiDiscrete([2, 2]), it is the first, as in Gymnasium.
    """
    sizes = [size for _, size in actions.ranges]
    entries = _flat(mask) != 0
    legal = entries
    if len(entries) == sum(sizes):
        legal = reduce(np.logical_and.outer, np.split(entries, np.cumsum(sizes[:-1], dtype=int)))
    if legal.size != actions.count or not legal.any():
        each = f", or {sum(sizes)} for its dimensions in turn" * (len(sizes) > 1)
        raise InputError(
            f"An action mask for {actions.space} needs {actions.count} entries{each}, and must "
            f"allow an action, but it is {mask}. It is looked for in info[{KEY!r}], in a Dict "
            "observation and from action_masks(); action_mask=False ignores it."
        )
    return legal.ravel()


def with_mask(problem: Problem, function: MaskFunction) -> Problem:
    """The problem with only the actions that `function` allows.

    A true model loses the other actions, so its figures stay exact, and one that is simulated
    needs the function no more. An environment gives the function's mask in place of its own.
    """
    if not problem.episodic:
        raise InputError(f"action_mask does not apply to {problem.name}, which has arms.")
    make_env = problem.make_env
    return replace(
        problem,
        outcomes=problem.outcomes and _restricted(problem, problem.outcomes, function),
        make_env=make_env and (lambda: _Masked(make_env(), function)),
        masked=not problem.simulated,
    )


class _Masked(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, function: MaskFunction) -> None:
        super().__init__(env)
        self.function = function

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**options)
        return observation, {**info, KEY: self._mask(observation)}

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if not terminated:
            info = {**info, KEY: self._mask(observation)}
        return observation, reward, terminated, truncated, info

    def _mask(self, observation: Any) -> Any:
        if (mask := self.function(observation)) is None:
            raise InputError(f"The action_mask function gave None for {observation!r:.200}.")
        return mask


def _restricted(problem: Problem, outcomes: Outcomes, function: MaskFunction) -> Outcomes:
    """The function is asked only about the states in which its own actions let an agent act."""
    legal, counts = outcomes.legal.copy(), np.diff(outcomes.offsets)
    reached, first = outcomes.start > 0, outcomes.offsets[:: outcomes.actions]
    waiting = np.flatnonzero(reached).tolist()
    by_state = counts.reshape(legal.shape)
    while waiting:
        state = waiting.pop()
        observation = problem.observations.decode(state)
        try:
            legal[state] &= legal_actions(function(observation), problem.actions)
        except InputError as error:
            raise InputError(f"At the observation {observation!r}: {error}") from None
        if not legal[state].any():
            raise InputError(f"At {observation!r}, action_mask allows no action of the model's.")
        own = slice(first[state], first[state + 1])
        goes_on = legal[state].repeat(by_state[state]) & ~outcomes.terminated[own]
        following = outcomes.next_state[own][goes_on]
        new = np.unique(following[~reached[following]])
        reached[new] = True
        waiting += new.tolist()
    kept = legal.ravel().repeat(counts)
    columns = (outcomes.next_state, outcomes.probability, outcomes.reward, outcomes.terminated)
    next_state, probability, reward, terminated = (column[kept] for column in columns)
    offsets = np.append(0, (counts * legal.ravel()).cumsum())
    return Outcomes(offsets, next_state, probability, reward, terminated, outcomes.start)


def _flat(mask: Any) -> np.ndarray:
    if isinstance(mask, tuple | list) and any(
        isinstance(m, tuple | list | np.ndarray) for m in mask
    ):
        return np.concatenate([_flat(part) for part in mask])
    return np.ravel(np.nan_to_num(np.asarray(mask, float))) if mask is not None else np.zeros(0)
