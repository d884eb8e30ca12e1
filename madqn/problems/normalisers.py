"""The running statistics of wrappers such as `NormalizeObservation`.

A policy is only right for the statistics that it was trained with, so they are part of a run.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from madqn.core.errors import InputError
from madqn.problems.published import layers

Statistics = dict[str, np.ndarray]


def statistics_of(env: gymnasium.Env) -> Statistics:
    return {key: np.array(getattr(owner, name)) for key, (owner, name) in _places(env).items()}


@contextmanager
def frozen(env: gymnasium.Env, statistics: Statistics) -> Iterator[None]:
    """Give `env` these statistics, if any, and keep what happens meanwhile out of them."""
    normalisers = _normalisers(env) if statistics else []
    updating = [layer.update_running_mean for layer in normalisers]
    _set(env, statistics)
    for layer in normalisers:
        layer.update_running_mean = False
    try:
        yield
    finally:
        _set(env, statistics)
        for layer, was in zip(normalisers, updating, strict=True):
            layer.update_running_mean = was


def _set(env: gymnasium.Env, statistics: Statistics) -> None:
    places = _places(env)
    if statistics and statistics.keys() != places.keys():
        raise InputError(
            "This environment does not have the normalising wrappers that the run was trained with."
        )
    for key, values in statistics.items():
        setattr(*places[key], values.item() if key.endswith("count") else values.copy())


def _normalisers(env: gymnasium.Env) -> list[Any]:
    return [layer for layer in layers(env) if hasattr(layer, "update_running_mean")]


def _places(env: gymnasium.Env) -> dict[str, tuple[Any, str]]:
    places: dict[str, tuple[Any, str]] = {}
    for depth, layer in enumerate(_normalisers(env)):
        for name, part in vars(layer).items():
            if isinstance(part, RunningMeanStd):
                places |= {f"{depth}.{name}.{field}": (part, field) for field in vars(part)}
            elif name == "discounted_reward":
                places[f"{depth}.{name}"] = layer, name
    return places
