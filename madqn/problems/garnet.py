"""Random MDPs."""

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from madqn.core.errors import InputError
from madqn.core.memory import require_memory
from madqn.core.outcomes import Outcomes
from madqn.core.problem import Problem

_BYTES_PER_OUTCOME = 100


def garnet(
    states: PositiveInt = 50,
    actions: PositiveInt = 4,
    successors: PositiveInt = 3,
    seed: NonNegativeInt = 0,
) -> Problem:
    """Each pair leads to distinct random states, and pays a fixed amount between 0 and 1."""
    if successors > states:
        raise InputError(f"garnet: successors ({successors}) cannot exceed states ({states}).")
    require_memory(states * actions * successors * _BYTES_PER_OUTCOME, "This garnet")
    generator = np.random.default_rng(seed)
    shape = (states, actions, successors)
    # Floyd's sampling without replacement, for all pairs at once.
    chosen = np.empty(shape, np.int32)
    for count, top in enumerate(range(states - successors, states)):
        candidate = generator.integers(top + 1, size=(states, actions))
        taken = (chosen[..., :count] == candidate[..., None]).any(-1)
        chosen[..., count] = np.where(taken, top, candidate)
    outcomes = Outcomes.collect(
        (states, actions),
        np.arange(states)[:, None, None],
        np.arange(actions)[:, None],
        chosen,
        generator.dirichlet(np.ones(successors), (states, actions)),
        generator.random((states, actions, 1)),
        start=np.full(states, 1 / states),
    )
    return Problem.from_outcomes("garnet", outcomes, gamma=0.95, time_limit=100)
