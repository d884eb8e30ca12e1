"""A little memory: an observation is split by those before it, where that predicts better.

A trail is the fingerprints of an episode's latest distinct observations, the present one first. So
standing still, or going to and fro, forgets nothing. A context is the start of a trail, and the
contexts that are split make a suffix tree.
"""

import numpy as np

from madqn.core.experience import Transition
from madqn.models.repeats import earlier, groups

Trail = tuple[int, ...]

_CONCENTRATION = 0.3
"""A context's outcomes have a Dirichlet prior of this weight about those of its observation."""
_PRIORS = (0.01, 0.1, 0.3, 0.6, 0.9)
"""The chances that a context whose outcomes vary is ambiguous, rather than noisy."""
_REWARD_PRIOR = 0.1
"""The highest where only rewards vary, as they often do with noise or with time."""
_EVIDENCE = 10
"""The log Bayes factor that it takes to use any memory at all."""


def advanced(trail: Trail, fingerprint: int, memory: int) -> Trail:
    if trail[:1] == (fingerprint,):
        return trail
    return (fingerprint, *(other for other in trail if other != fingerprint))[: 1 + memory]


def arrived(trail: Trail, fingerprint: int) -> Trail:
    """The trail at an observation that should be its latest. If it is not, an episode starts."""
    return trail if trail[:1] == (fingerprint,) else (fingerprint,)


def trails_of(log: Transition, memory: int) -> tuple[list[Trail], list[Trail]]:
    """Before and after each step of a log of fingerprints."""
    before, after, trail = [], [], Trail()
    columns = (log.observation, log.next_observation, log.terminated | log.truncated)
    for here, there, ended in zip(*(column.tolist() for column in columns), strict=True):
        before.append(trail := arrived(trail, here))
        after.append(trail := advanced(trail, there, memory))
        trail = () if ended else trail
    return before, after


def padded(trails: list[Trail], memory: int) -> np.ndarray:
    """[trails, 1 + memory], with 0 where one is shorter."""
    rows = [trail + (0,) * (1 + memory - len(trail)) for trail in trails]
    return np.array(rows, np.int64).reshape(len(trails), 1 + memory)


def ambiguous_contexts(log: Transition, trails: list[Trail], memory: int) -> set[Trail]:
    """The contexts whose steps are predicted better once one more observation is remembered.

    An outcome is where a step led, and whether it paid more than that move usually does.
    """
    pair = groups(log.observation, log.action)
    move = groups(pair, log.next_observation * ~log.terminated)
    mean = (np.bincount(move, log.reward) / np.bincount(move))[move]
    outcome = groups(move, log.reward > mean + 1e-9 * np.abs(mean))
    changes = _changes(pair, outcome)[pair]
    steps = np.flatnonzero(changes)
    columns = pair[steps], move[steps], outcome[steps], padded([trails[t] for t in steps], memory)
    # An outcome that changed just once may be the world that has changed, and so proves nothing.
    if _splits(*(column[changes[steps] > 1] for column in columns))[0] < _EVIDENCE:
        return set()
    kept = _splits(*columns)[1].nonzero()
    return {trails[steps[at]][: depth + 1] for depth, at in zip(*kept, strict=True)}


def _splits(
    pair: np.ndarray, move: np.ndarray, outcome: np.ndarray, past: np.ndarray
) -> tuple[float, np.ndarray]:
    """The log Bayes factor for memory, and [depths, steps]: whether each step's context is split.

    As in context-tree weighting, but the prior chance of a split is the one that fits best.
    """
    usual = _sizes(outcome) / _sizes(pair)
    node, score, levels = groups(past[:, 0]), np.log(usual), []
    for before in past.T[1:]:
        varies, moves_vary = (
            np.bincount(node, (_sizes(own) < _sizes(pair)) & (before != 0)) > 0
            for own in (outcome, move)
        )
        child = groups(node, before)
        pair, move, outcome = (groups(child, own) for own in (pair, move, outcome))
        chance = (earlier(outcome) + _CONCENTRATION * usual) / (earlier(pair) + _CONCENTRATION)
        finer = np.where(before != 0, np.log(chance), score)
        levels.append((node, finer - score, varies, moves_vary))
        node, score = child, finer

    def weighed(chance: float) -> tuple[float, np.ndarray]:
        split, below = [], np.zeros(len(pair))
        for node, gain, varies, moves_vary in reversed(levels):
            prior = np.where(moves_vary, chance, min(chance, _REWARD_PRIOR))
            odds = np.bincount(node, gain + below) + np.log(prior / (1 - prior))
            factor = (np.logaddexp(odds, 0) + np.log(1 - prior)) * varies
            below = factor[node] / _sizes(node)
            split.append((varies & (odds > 0))[node])
        return float(below.sum()), np.logical_and.accumulate(split[::-1])

    return max(map(weighed, _PRIORS), key=lambda found: found[0])


def _sizes(group: np.ndarray) -> np.ndarray:
    """For each row, that of its group."""
    return np.bincount(group)[group]


def _changes(pair: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """[pairs]: how often the outcome was not that of the time before."""
    order = pair.argsort(kind="stable")
    return np.bincount(pair[order], np.diff(outcome[order], prepend=-1) != 0) - 1
