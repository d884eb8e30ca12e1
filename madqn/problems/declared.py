"""A problem that is known only by its spaces, because the user's own loop takes the steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from madqn.core.arms import Arms, Coupling
from madqn.core.arrays import as_numbers
from madqn.core.budget import require_affordable
from madqn.core.errors import InputError
from madqn.core.grid import Levels, action_codec
from madqn.core.problem import Problem
from madqn.core.spaces import Codec
from madqn.problems.own_arms import DEFAULT_GAMMA


def declared(
    observation_space: Any, action_space: Any, masked: bool, levels: Levels | None
) -> Problem:
    for space in (observation_space, action_space):
        if not isinstance(space, spaces.Space):
            raise InputError(f"An agent needs two Gymnasium spaces, not {type(space).__name__}.")
    observations, actions = Codec(observation_space), action_codec(action_space, levels)
    arms = Arms.single(observations.count or 0, actions.count or 0)
    return Problem("own loop", observations, actions, arms, masked=masked)


def declared_arms(
    observation_space: Any,
    action_space: Any,
    rested: bool,
    active: int | None = None,
    budget: float | None = None,
    types: Sequence[Any] | None = None,
    costs: Any = None,
    reward_range: Any = None,
) -> Problem:
    """Both spaces have one entry an arm. Arms of a type share what is learned."""
    sizes, widths = (_entries(space) for space in (observation_space, action_space))
    labels = np.arange(len(sizes)) if types is None else np.asarray(types)
    if not sizes.shape == widths.shape == labels.shape:
        raise InputError(f"The spaces and types need one entry for each of the {len(sizes)} arms.")
    names, first, kinds = np.unique(labels, return_index=True, return_inverse=True)
    if (sizes != sizes[first][kinds]).any() or (widths != widths[first][kinds]).any():
        raise InputError("Arms of one type must have as many states, and as many actions.")
    legal = np.arange(widths.max()) < widths[first].repeat(sizes[first])[:, None]
    cost = as_numbers(np.arange(widths.max()) if costs is None else costs, "costs")
    if cost.shape not in (legal.shape[1:], (len(names), widths.max())) or not (cost >= 0).all():
        raise InputError(f"costs needs a number from 0 up for each of the {widths.max()} actions.")
    cost = np.broadcast_to(cost, (len(names), widths.max())).copy()
    coupling: Coupling = "budget" if active is None else "rested" if rested else "restless"
    if (active is None) == (budget is None):
        raise InputError("Arms need exactly one of active and budget.")
    if active is not None and not ((widths == 2).all() and active in range(1, len(sizes) + 1)):
        raise InputError(f"active needs two actions an arm, and a count from 1 to {len(sizes)}.")
    if budget is not None:
        require_affordable(
            np.where(np.arange(widths.max()) < widths[:, None], cost[kinds], np.inf).min(1).sum(),
            budget,
        )
        if np.shape(reward_range) != (2,):
            raise InputError(
                "The prices under a budget need reward_range=(lowest, highest), of one arm."
            )
    span = float(np.ptp(0 if reward_range is None else reward_range))
    first_states = np.append(0, sizes[first].cumsum())
    amount = float(active or budget or 0)
    arms = Arms(
        coupling, kinds, first_states, cost, amount, None, tuple(map(str, names)), legal, span
    )
    states, actions = map(Codec.numbered, legal.shape)
    return Problem("own loop", states, actions, arms, gamma=DEFAULT_GAMMA)


def _entries(space: Any) -> np.ndarray:
    if isinstance(space, spaces.MultiBinary) and len(space.shape) == 1:
        return np.full(space.shape, 2)
    if not isinstance(space, spaces.MultiDiscrete) or space.nvec.ndim != 1 or space.start.any():
        raise InputError(
            f"Arms need a MultiDiscrete space with one entry an arm, from 0; not {space}."
        )
    return space.nvec.astype(np.int64)
