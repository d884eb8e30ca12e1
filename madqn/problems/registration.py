"""The built-in problems in Gymnasium's registry. Nothing else is imported until one is made."""

import gymnasium

ENVIRONMENTS = {
    "ModelEnv": ("gridworld", "windy", "garnet"),
    "arms_env": ("rested-3", "rested-10", "circular", "restart", "deadline", "coupled"),
}


def gymnasium_id(name: str) -> str:
    return f"madqn/{name.capitalize().replace('-', '')}-v0"


def register() -> None:
    for maker, names in ENVIRONMENTS.items():
        for name in names:
            entry_point = f"madqn.problems.environments:{maker}"
            gymnasium.register(gymnasium_id(name), entry_point, kwargs={"name": name})
