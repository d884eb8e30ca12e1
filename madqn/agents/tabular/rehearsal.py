"""Q-learning on stored transitions alone."""

import numpy as np

from madqn.agents.tabular.arms import Bandit, move_prices
from madqn.agents.tabular.updates import Table, learn
from madqn.core import streams
from madqn.core.experience import Experience
from madqn.core.jit import lean_kernel


@lean_kernel
def rehearse(
    table: Table, bandit: Bandit, experience: Experience, state_types: np.ndarray, steps: int
) -> None:
    """The clock and the visits count from 0 meanwhile, so that the rates fall as they do online."""
    actor, replay, _, visitation = experience
    for seed in range(len(actor.step)):
        stored = actor.step[seed]
        for step in range(1, steps + 1):
            actor.step[seed] = step
            drawn = streams.draw(streams.moment(actor.key[seed], step), streams.REPLAY)
            for arm in range(replay.reward.shape[2]):
                place = (seed, streams.below(drawn, stored), arm)
                state = replay.observation[place]
                visitation.visits[seed, state, replay.action[place]] += 1
                learn(table, experience, place, state_types[state])
            move_prices(table, bandit, seed, step)
        actor.step[seed] = stored
