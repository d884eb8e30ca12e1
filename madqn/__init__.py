"""Model-assisted deep reinforcement learning.

Names are imported when first used, so that the command line starts at once.
"""

import importlib
from typing import TYPE_CHECKING, Any

from madqn.problems import builtin

if TYPE_CHECKING:
    from madqn.api.agent import Agent as Agent
    from madqn.api.experiments import compare as compare
    from madqn.api.experiments import sweep as sweep
    from madqn.api.solving import solve as solve
    from madqn.api.training import load as load
    from madqn.api.training import train as train

_HOMES = {
    "api.experiments": ["compare", "sweep"],
    "api.training": ["train", "load"],
    "api.solving": ["solve", "solve_arms"],
    "core.errors": ["InputError"],
    "agents.exploration": ["Situation"],
    "core.experience": ["Transition"],
    "core.mdp": ["MDP"],
    "core.pricing": ["Pricing"],
    "offline.plan": ["plan"],
    "planning.indices": ["whittle_indices", "gittins_indices", "NotIndexable"],
    "planning.knapsack": ["knapsack"],
    "planning.mbupdate": ["MBUpdate", "Targets", "Sweeps", "backup"],
    "planning.pooling": ["Pooled"],
    "planning.prioritised": ["PrioritisedSweeping"],
    "planning.model_solving": ["Solve"],
    "arms.mbupdate": ["SolveArms"],
    "problems.arms_env": ["ArmsEnv"],
    "problems.own_arms": ["Arm", "rested", "restless", "coupled"],
    "api.run": ["Run"],
    "api.agent": ["Agent"],
}
__all__ = [name for names in _HOMES.values() for name in names]

builtin.register()


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"madqn.{home}"), name)
    raise AttributeError(f"module 'madqn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
