"""From a step as the user has it to the numbers that a learner holds, with every part checked."""

from typing import Any

import numpy as np

from madqn.core.errors import InputError
from madqn.core.experience import Transition
from madqn.core.problem import Problem
from madqn.problems.masks import find_mask, legal_actions
from madqn.problems.stepped import as_reward


def encoded_step(
    problem: Problem, step: Transition, legal: Any = None, next_legal: Any = None
) -> Transition:
    """Arrays [arms]. `legal` and `next_legal` are as `legal_at` gives them."""
    parts = {
        "observation": lambda given: encoded_observation(problem, given, legal),
        "action": lambda given: _action(problem, given),
        "reward": lambda given: _rewards(problem, given),
        "next_observation": lambda given: encoded_observation(problem, given, next_legal),
        "terminated": lambda given: _ending(problem, given),
        "truncated": lambda given: _ending(problem, given, possible=True),
    }
    encoded = []
    for (name, encode), given in zip(parts.items(), step, strict=True):
        try:
            encoded.append(encode(given))
        except InputError as error:
            raise InputError(f"The {name} is wrong. {error}") from None
    return Transition(*encoded)


def legal_at(problem: Problem, observation: Any, mask: Any) -> np.ndarray | None:
    """From `mask`, which may be a function of the observation, or from one in the observation."""
    if callable(mask):
        mask = mask(observation)
    if mask is None:
        mask = find_mask(None, observation, None)
    if mask is not None and not problem.episodic:
        raise InputError("Action masks are for one MDP, not for arms.")
    return None if mask is None else legal_actions(mask, problem.actions)


def encoded_observation(problem: Problem, observation: Any, legal: Any) -> np.ndarray:
    if not problem.episodic:
        arms = problem.arms
        return arms.first_states[arms.types] + _for_each_arm(
            problem, observation, arms.sizes[arms.types], "state"
        )
    encoded = problem.observations.encode(observation)
    if problem.masks_in_vectors:
        encoded = np.append(encoded, np.ones(problem.action_count) if legal is None else legal)
    return np.asarray(encoded)[None]


def _action(problem: Problem, action: Any) -> np.ndarray:
    if problem.episodic:
        return np.array([problem.actions.encode(action)])
    actions = _for_each_arm(problem, action, np.array(problem.action_count), "action")
    if problem.arms.coupling == "rested" and actions.sum() != problem.arms.budget:
        raise InputError(f"It must play {problem.arms.budget:g} of the arms, not {actions.sum()}.")
    return actions


def _for_each_arm(problem: Problem, given: Any, sizes: np.ndarray, what: str) -> np.ndarray:
    own = np.asarray(given)
    if (
        own.shape != (problem.arms.count,)
        or own.dtype.kind not in "biuf"
        or not ((own >= 0) & (own < sizes) & (own % 1 == 0)).all()
    ):
        raise InputError(
            f"It needs one {what} for each of the {problem.arms.count} arms, as its number within "
            f"the arm's type, from 0 up to at most {sizes.max() - 1}."
        )
    return own.astype(np.int64)


def _rewards(problem: Problem, reward: Any) -> np.ndarray:
    if problem.episodic:
        return np.array([as_reward(reward)])
    if np.shape(reward) != (problem.arms.count,):
        raise InputError(
            f"It needs one for each of the {problem.arms.count} arms, as info['rewards'] has."
        )
    return np.array([as_reward(each) for each in reward])


def _ending(problem: Problem, flag: Any, possible: bool = False) -> np.ndarray:
    if np.size(flag) != 1 or flag not in (0, 1):
        raise InputError(f"It must be true or false, not {flag!r}.")
    if flag and not (problem.episodic or possible):
        raise InputError("Arms never end.")
    return np.full(problem.arms.count, bool(flag) and problem.episodic)
