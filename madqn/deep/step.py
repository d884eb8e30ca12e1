"""One step of every seed: fixed shapes, in place, and free of branches on data.

So the same function runs eagerly, compiled, and inside a CUDA graph.
"""

from madqn.core import streams
from madqn.core.experience import running
from madqn.deep.acting import choose, move, remember
from madqn.deep.learning import soft_update, td_update
from madqn.deep.state import Draws, NetworkState, Setup


def step(state: NetworkState, setup: Setup, learn: bool) -> None:
    """Without a simulator, Python has stepped the environments and awaits the next actions."""
    walk = state.experience.walk
    active, draws = running(walk), draw(state, setup)
    if setup.simulator:
        action = choose(state, setup, draws)
        arrival = move(walk, action, setup.simulator, setup, draws)
    else:
        action, arrival = walk.action, state.experience.arrival
    remember(state, setup, action, arrival, active)
    if learn:
        td_update(state, setup, draws, active)
    soft_update(state, setup, active)
    if not setup.simulator:
        walk.action.copy_(choose(state, setup, draw(state, setup)))


def draw(state: NetworkState, setup: Setup) -> Draws:
    walk = state.experience.walk
    moment = streams.moment(walk.key, walk.step)
    return Draws(*streams.draw(moment[:, None], setup.lanes).split(setup.lane_counts, 1))
