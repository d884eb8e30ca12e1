"""The built-in problems, by name."""

from collections.abc import Callable, Mapping
from typing import Any

from madqn.core.problem import Problem
from madqn.problems import bandits, efforts, garnet, grids, options

BUILDERS: dict[str, Callable[..., Problem]] = {
    "gridworld": grids.gridworld,
    "windy": grids.windy,
    "garnet": garnet.garnet,
    "rested-3": bandits.rested_3,
    "rested-10": bandits.rested_10,
    "circular": bandits.circular,
    "restart": bandits.restart,
    "deadline": bandits.deadline,
    "coupled": efforts.types_a_and_b,
}


def built_in(name: str, settings: Mapping[str, Any]) -> Problem:
    return options.build(name, BUILDERS[name], settings)
