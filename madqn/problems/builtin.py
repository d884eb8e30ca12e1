"""The built-in problems, by name. Nothing else is imported until one is made."""

import pkgutil
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import gymnasium

if TYPE_CHECKING:
    from madqn.core.problem import Problem

BUILDERS = {
    "gridworld": "grids:gridworld",
    "windy": "grids:windy",
    "garnet": "garnet:garnet",
    "lost-sales": "operations:lost_sales",
    "queues": "operations:queues",
    "sysadmin": "operations:sysadmin",
    "riverswim": "chains:riverswim",
    "deepsea": "chains:deepsea",
    "rested-3": "bandits:rested_3",
    "rested-10": "bandits:rested_10",
    "circular": "bandits:circular",
    "restart": "bandits:restart",
    "deadline": "bandits:deadline",
    "coupled": "efforts:types_a_and_b",
}
"""The module of this package, and the function in it, that makes each."""


def built_in(name: str, settings: Mapping[str, Any]) -> "Problem":
    from madqn.problems.options import build

    return build(name, pkgutil.resolve_name(f"{__package__}.{BUILDERS[name]}"), settings)


def gymnasium_id(name: str) -> str:
    return f"madqn/{name.title().replace('-', '')}-v0"


def register() -> None:
    for name in BUILDERS:
        gymnasium.register(
            gymnasium_id(name), f"{__package__}.environments:make", kwargs={"name": name}
        )
