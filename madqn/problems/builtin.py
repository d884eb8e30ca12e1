"""The built-in problems, by name."""

from collections.abc import Callable, Mapping
from typing import Any

from madqn.core.problem import Problem
from madqn.problems import garnet, grids, options

BUILDERS: dict[str, Callable[..., Problem]] = {
    "gridworld": grids.gridworld,
    "windy": grids.windy,
    "garnet": garnet.garnet,
}


def built_in(name: str, settings: Mapping[str, Any]) -> Problem:
    return options.build(name, BUILDERS[name], settings)
