"""The problems of the suite, in their groups, and what counts as a good policy on each."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gymnasium

from madqn.problems.catalog import open_problem
from tasks import control, outside, sensed, textbook
from tasks.blackjack import blackjack

GOOD = 0.9


class Task(NamedTuple):
    make: Callable[[], Any]
    """Gives the `env` of `madqn.train`."""
    metric: str = "score"
    level: float = GOOD
    budget: int = 51_200
    episodes: int | None = None
    """Greedy episodes behind each measurement, where there is no true model."""


def _named(name, **options):
    return Task(partial(open_problem, name, options))


def _minigrid(name, best_return, episodes):
    """The best return is the mean over the layouts, each by its shortest way."""
    return Task(partial(outside.minigrid, name), "return", GOOD * best_return, episodes=episodes)


def _sensed(make, level, budget=25_600):
    return Task(lambda: make, "return", level, budget, episodes=10)


def _gymnasium(name, level, budget=25_600, **options):
    return _sensed(partial(gymnasium.make, name, **options), level, budget)


def _minatar(game, level):
    return Task(partial(sensed.minatar, game), "return", level, 102_400, episodes=10)


GROUPS = {
    "tuned": {
        "windy": _named("windy"),
        "frozen-lake": _named("FrozenLake8x8-v1"),
        "taxi-parts": Task(outside.taxi_in_parts),
        "lost-sales": _named("lost-sales"),
        "queues": _named("queues"),
        "sysadmin": _named("sysadmin"),
        "riverswim": _named("riverswim"),
        "deepsea": _named("deepsea", size=20),
        "icu-sepsis": Task(outside.sepsis, "value", 0.85, budget=409_600),
        "door-key": _minigrid("DoorKey-5x5", 0.965, episodes=10),
        "empty-room": _minigrid("Empty-8x8", 0.961, episodes=1),
    },
    "untuned": {
        "blackjack": Task(blackjack),
        # Walking into a wall for ever scores 0.95 here.
        "slippery-cliff": _named("CliffWalkingSlippery-v1")._replace(level=0.995),
        "lava-gap": _minigrid("LavaGapS5", 0.946, episodes=10),
        "dist-shift": _minigrid("DistShift1", 0.954, episodes=1),
        "grid-4-room": Task(partial(outside.statisticalrl, "grid-4-room")),
        "random-100": Task(partial(outside.statisticalrl, "random-100")),
        "admission": Task(textbook.admission),
        "maintenance": Task(textbook.maintenance),
        "pricing": Task(textbook.pricing),
        "perishables": Task(textbook.perishables),
        "car-rental": Task(textbook.car_rental),
        "battery": Task(textbook.battery),
    },
    "extra": {
        name: Task(getattr(control, name))
        for name in ("tandem", "reservoir", "fishery", "crossing", "depot", "epidemic")
    },
    "vectors-tuned": {
        "cart-pole": _gymnasium("CartPole-v1", 475),
        "acrobot": _gymnasium("Acrobot-v1", -100),
        "mountain-car": _gymnasium("MountainCar-v0", -110),
        "real-mountain-car": _gymnasium("MountainCarContinuous-v0", 90),
        "pendulum": _gymnasium("Pendulum-v1", -250),
        "lander": _gymnasium("LunarLander-v3", 200),
        "noisy-cart-pole": _sensed(sensed.noisy("CartPole-v1", [0.1, 0.2, 0.03, 0.3]), 400),
        "float-inventory": _sensed(sensed.limited(sensed.Inventory, 100), -480),
        "breakout": _minatar("breakout", 9),
        "space-invaders": _minatar("space_invaders", 33),
    },
    "vectors-untuned": {
        "inverted-pendulum": _gymnasium("InvertedPendulum-v5", 950),
        "double-pendulum": _gymnasium("InvertedDoublePendulum-v5", 5_000),
        "hopper": _gymnasium("Hopper-v5", 1_000),
        "puddles": _sensed(sensed.limited(sensed.Puddles, 500), -45),
        "noisy-pendulum": _sensed(sensed.noisy("Pendulum-v1", [0.1, 0.1, 0.5]), -300),
        "real-lander": _gymnasium("LunarLanderContinuous-v3", 200),
        "windy-lander": _gymnasium("LunarLander-v3", 150, enable_wind=True),
        "asterix": _minatar("asterix", 3),
        "freeway": _minatar("freeway", 25),
        "seaquest": _minatar("seaquest", 3),
    },
}
TASKS = {name: task for group in GROUPS.values() for name, task in group.items()}
