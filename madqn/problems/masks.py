"""Finding an environment's action mask, in any of the places and forms that are customary."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import gymnasium
import numpy as np

from madqn.core.errors import InputError
from madqn.core.spaces import Codec

KEY = "action_mask"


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


def _flat(mask: Any) -> np.ndarray:
    if isinstance(mask, tuple | list) and any(
        isinstance(m, tuple | list | np.ndarray) for m in mask
    ):
        return np.concatenate([_flat(part) for part in mask])
    return np.ravel(np.nan_to_num(np.asarray(mask, float))) if mask is not None else np.zeros(0)
