"""One step of every seed: fixed shapes, in place, and free of branches on data.

So the same function runs eagerly, compiled, and inside a CUDA graph.
"""

import torch
from torch import Tensor

from madqn.core import streams
from madqn.core.config import LARGEST_BATCH
from madqn.core.experience import running
from madqn.deep.acting import choose, move, remember, top_arms
from madqn.deep.learning import td_update
from madqn.deep.state import Burst, Draws, NetworkState, Setup
from madqn.deep.target import soft_update


def step(state: NetworkState, setup: Setup, learn: bool) -> None:
    """Without a simulator, Python has stepped the environments and awaits the next actions."""
    walk = state.experience.walk
    setup = _with_fresh_seeds(setup)
    active = running(walk)
    if setup.simulator or learn:
        draws = draw(state, setup)
    if setup.simulator:
        action = _actions(state, setup, draws)
        arrival = move(walk, action, setup.simulator, setup, draws)
    else:
        action, arrival = walk.action, state.experience.arrival
    remember(state, setup, action, arrival, active)
    if learn:
        td_update(state, setup, draws, active)
    soft_update(state, setup, active)
    if not setup.simulator:
        walk.action.copy_(choose(state, setup, draw(state, setup)))


def rehearse(state: NetworkState, setup: Setup, burst: Burst) -> None:
    """One of the updates of a burst, on a batch of its own."""
    burst.done.add_(1)
    setup = _with_fresh_seeds(setup)._replace(lanes=setup.lanes + burst.done * LARGEST_BATCH)
    td_update(state, setup, draw(state, setup), burst.stepped)


def _with_fresh_seeds(setup: Setup) -> Setup:
    """Made in the step, the compiler knows what they hold. As an input they trip Inductor."""
    return setup._replace(seeds=torch.arange(len(setup.seeds), device=setup.seeds.device)[:, None])


def _actions(state: NetworkState, setup: Setup, draws: Draws) -> Tensor:
    if setup.coupled is None:
        return choose(state, setup, draws)
    if setup.coupled.rule == "lagrange":
        return state.experience.walk.action  # The knapsack has no fixed shape, so Numba solved it.
    return top_arms(state, setup, setup.coupled, draws)


def draw(state: NetworkState, setup: Setup) -> Draws:
    walk = state.experience.walk
    moment = streams.moment(walk.key, walk.step)
    return Draws(*streams.draw(moment[:, None], setup.lanes).split(setup.lane_counts, 1))
