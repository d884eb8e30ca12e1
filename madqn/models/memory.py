"""A little memory: an observation is split by those before it, where that predicts better.

A trail is the fingerprints of an episode's latest observations, the present one first. One that
repeats the last is left out, so that standing still forgets nothing. A context is the start of a
trail, and the contexts that are kept make a suffix tree (McCallum, 1995).
"""

import numpy as np

from madqn.core.experience import Transition
from madqn.models.repeats import earlier, groups

Trail = tuple[int, ...]

_CONCENTRATION = 0.3
"""A context's outcomes have a Dirichlet prior of this weight about those of its observation."""
_PRIORS = (0.01, 0.1, 0.3, 0.6, 0.9)
"""The chances that a context whose outcomes vary is ambiguous, rather than noisy."""
_EVIDENCE = 10
"""The log Bayes factor that it takes to use any memory at all."""


def advanced(trail: Trail, fingerprint: int, memory: int) -> Trail:
    return trail if trail[:1] == (fingerprint,) else (fingerprint, *trail[:memory])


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
    """The contexts whose steps are predicted better once one more observation is remembered."""
    pair = groups(log.observation, log.action)
    outcome = _outcomes(log, pair)
    past, changes = padded(trails, memory), _changes(pair, outcome)[pair]
    # An outcome that changed just once may be the world that has changed, and so proves nothing.
    if _splits(pair, outcome, past, changes > 1)[0] < _EVIDENCE:
        return set()
    kept = _splits(pair, outcome, past, changes > 0)[1]
    steps = np.flatnonzero(changes)
    return {trails[steps[at]][: depth + 1] for depth, at in zip(*kept.nonzero(), strict=True)}


def _splits(
    pair: np.ndarray, outcome: np.ndarray, past: np.ndarray, among: np.ndarray
) -> tuple[float, np.ndarray]:
    """The log Bayes factor for memory, and [depths, steps]: whether each step's context is split.

    As in context-tree weighting, but the prior chance of a split is the one that fits best.
    """
    pair, outcome, past = pair[among], outcome[among], past[among]
    usual = np.bincount(outcome)[outcome] / np.bincount(pair)[pair]
    node, score, levels = groups(past[:, 0]), np.log(usual), []
    cell, cell_outcome = pair, outcome
    for before in past.T[1:]:
        varied = (np.bincount(cell_outcome)[cell_outcome] < np.bincount(cell)[cell]) & (before != 0)
        child = groups(node, before)
        cell, cell_outcome = groups(child, pair), groups(child, outcome)
        chance = (earlier(cell_outcome) + _CONCENTRATION * usual) / (earlier(cell) + _CONCENTRATION)
        finer = np.where(before != 0, np.log(chance), score)
        levels.append((node, finer - score, np.bincount(node, varied) > 0))
        node, score = child, finer

    def weighed(prior: float) -> tuple[float, np.ndarray]:
        split, below = [], np.zeros(len(pair))
        for node, gain, varied in reversed(levels):
            odds = np.bincount(node, gain + below) + np.log(prior / (1 - prior))
            factor = (np.logaddexp(odds, 0) + np.log(1 - prior)) * varied
            below = (factor / np.bincount(node))[node]
            split.append((varied & (odds > 0))[node])
        return float(below.sum()), np.logical_and.accumulate(split[::-1])

    return max(map(weighed, _PRIORS), key=lambda found: found[0])


def _outcomes(log: Transition, pair: np.ndarray) -> np.ndarray:
    """Each step's pair, where it led, and whether it paid more than that usually does."""
    move = groups(pair, log.next_observation * ~log.terminated)
    mean = (np.bincount(move, log.reward) / np.bincount(move))[move]
    return groups(move, log.reward > mean + 1e-9 * np.abs(mean))


def _changes(pair: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """[pairs]: how often the outcome was not that of the time before."""
    order = pair.argsort(kind="stable")
    return np.bincount(pair[order], np.diff(outcome[order], prepend=-1) != 0) - 1
