"""What a given policy earns in a known MDP."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from madqn.core import streams
from madqn.core.errors import Unbounded
from madqn.core.jit import kernel
from madqn.core.mdp import MDP
from madqn.core.outcomes import Outcomes
from madqn.core.simulator import Simulator, pick
from madqn.planning.exact import solve_mdp

_NEGLIGIBLE = 1e-13


class Episodes(NamedTuple):
    """Means over episodes that stop at the time limit."""

    total: float
    success: float
    unfinished: float


def following(outcomes: Outcomes, weights: np.ndarray) -> tuple[Outcomes, np.ndarray]:
    """The one-action model of taking each action with the chance `weights` [states, actions].

    Also which outcomes of the original it keeps.
    """
    counts = np.diff(outcomes.offsets) * (weights.ravel() > 0)
    kept = np.repeat(weights.ravel() > 0, np.diff(outcomes.offsets))
    chain = Outcomes(
        np.append(0, counts.reshape(weights.shape).sum(1).cumsum()),
        outcomes.next_state[kept],
        outcomes.probability[kept] * np.repeat(weights.ravel(), counts),
        outcomes.reward[kept],
        outcomes.terminated[kept],
        outcomes.start,
    )
    return chain, kept


def start_value(chain: Outcomes, gamma: float) -> float:
    """The discounted value; -inf if gamma is 1 and the policy may pay for ever."""
    unreached = np.repeat(~chain.live, np.diff(chain.offsets))
    mdp = MDP.from_outcomes(replace(chain, terminated=chain.terminated | unreached))
    try:
        return float(solve_mdp(mdp, gamma).values @ chain.start)
    except Unbounded:
        return -np.inf


def depth(outcomes: Outcomes) -> int:
    """The fewest steps in which the farthest state can be reached."""
    first = outcomes.offsets[:: outcomes.actions].copy()
    return _depth(first, outcomes.next_state, outcomes.terminated, outcomes.start > 0)


@kernel
def _depth(
    first: np.ndarray, next_state: np.ndarray, terminated: np.ndarray, reached: np.ndarray
) -> int:
    frontier, steps = [state for state in range(len(reached)) if reached[state]], 0
    while frontier:
        behind, frontier, steps = frontier, frontier[:0], steps + 1
        for state in behind:
            for at in range(first[state], first[state + 1]):
                if not (terminated[at] or reached[next_state[at]]):
                    reached[next_state[at]] = True
                    frontier.append(next_state[at])
    return steps


def exact_episodes(chain: Outcomes, success: np.ndarray, time_limit: int) -> Episodes:
    columns = (chain.offsets, chain.next_state, chain.probability, chain.reward, chain.terminated)
    return Episodes(*_flow(*columns, success, chain.start, chain.live.nonzero()[0], time_limit))


@kernel
def _flow(
    offsets: np.ndarray,
    next_state: np.ndarray,
    probability: np.ndarray,
    reward: np.ndarray,
    terminated: np.ndarray,
    success: np.ndarray,
    start: np.ndarray,
    live: np.ndarray,
    time_limit: int,
) -> tuple[float, float, float]:
    """Push the distribution over states forward, a step at a time."""
    mass, ahead = start.copy(), np.zeros(len(start))
    total = successes = remaining = 0.0
    for _ in range(time_limit):
        remaining = 0.0
        for state in live:
            if mass[state]:
                for at in range(offsets[state], offsets[state + 1]):
                    share = mass[state] * probability[at]
                    total += share * reward[at]
                    successes += share * success[at]
                    if not terminated[at]:
                        ahead[next_state[at]] += share
                        remaining += share
                mass[state] = 0
        mass, ahead = ahead, mass
        if remaining < _NEGLIGIBLE:
            break
    return total, min(successes, 1.0), min(remaining, 1.0)


@kernel
def sampled_episodes(
    simulator: Simulator, success: np.ndarray, policy: np.ndarray, time_limit: int, keys: np.ndarray
) -> np.ndarray:
    """[3, episodes]: the fields of `Episodes`, of one episode for each key."""
    actions = (len(simulator.pairs.first) - 1) // len(policy)
    results = np.zeros((3, len(keys)))
    for episode, key in enumerate(keys):
        moment = streams.moment(key, -1)
        state = pick(simulator.starts, 0, streams.draw(moment, 0), streams.draw(moment, 1))
        for step in range(time_limit):
            moment = streams.moment(key, step)
            pair = state * actions + policy[state]
            outcome = pick(simulator.pairs, pair, streams.draw(moment, 0), streams.draw(moment, 1))
            results[0, episode] += simulator.reward[outcome]
            if simulator.terminated[outcome]:
                results[1, episode] = success[outcome]
                break
            state = simulator.next_state[outcome]
        else:
            results[2, episode] = 1
    return results
