"""An algorithm is a learner, the kind of problem that it fits, and whether a model assists."""

from typing import Literal, NamedTuple


class Algorithm(NamedTuple):
    learner: Literal["table", "network"]
    coupling: str
    assisted: bool


ALGORITHMS = {
    "q": Algorithm("table", "none", False),
    "dyna": Algorithm("table", "none", False),
    "maql": Algorithm("table", "none", True),
    "dqn": Algorithm("network", "none", False),
    "madqn": Algorithm("network", "none", True),
    "qgi": Algorithm("table", "rested", False),
    "ma-qgi": Algorithm("table", "rested", True),
    "dgn": Algorithm("network", "rested", False),
    "ma-dgn": Algorithm("network", "rested", True),
    "qwi": Algorithm("table", "restless", False),
    "ma-qwi": Algorithm("table", "restless", True),
    "qwinn": Algorithm("network", "restless", False),
    "ma-qwinn": Algorithm("network", "restless", True),
    "lagrange-q": Algorithm("table", "budget", False),
    "ma-lagrange-q": Algorithm("table", "budget", True),
    "lagrange-dqn": Algorithm("network", "budget", False),
    "ma-lagrange-dqn": Algorithm("network", "budget", True),
}
