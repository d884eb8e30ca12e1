"""Telling observations apart, and whether they repeat enough to be counted."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from madqn.core.experience import Transition

_ENTRIES_AT_ONCE = 2**18
_TRUSTED_STARTS = 8
"""A few new starts say little, so they are weighed against this many known ones."""


def fingerprints(vectors: Tensor) -> Tensor:
    """A 64-bit hash of each vector along the last axis, which is never 0."""
    words = (vectors.double() + 0.0).view(torch.int64)  # Adding 0 turns -0 into 0.
    words = (words ^ (words >> 32)) * multipliers(vectors.shape[-1]).to(words.device)
    return (words ^ (words >> 29)).sum(-1) | 1


@cache
def multipliers(count: int) -> Tensor:
    """Odd numbers of 64 random bits, always the same."""
    with torch.inference_mode(False):
        words = np.random.SeedSequence(0).generate_state(count, np.uint64)
        return torch.from_numpy(words.view(np.int64) | 1)


def fingerprints_at(vectors: Tensor, rows: Tensor) -> Tensor:
    """Those of some rows of a matrix that may be too large to copy."""
    pieces = rows.split(max(_ENTRIES_AT_ONCE // vectors.shape[1], 1))
    return torch.cat([fingerprints(vectors[piece]) for piece in pieces])


def foresight(log: Transition) -> float:
    """How well counts predicted the later half of a log of fingerprints, each step from those
    before it: from 0 to 1.

    It is the product of three shares: of the episodes that started at a known observation, of the
    moves that led to one, and of the pairs tried again that did as they had before. So trying new
    actions on purpose does not count against it.
    """
    later = np.arange(len(log.reward)) >= len(log.reward) // 2
    pair = groups(log.observation, log.action)
    outcome = log.next_observation * ~log.terminated
    foreseen = earlier(groups(pair, outcome)) > 0
    sights = np.stack([log.observation, outcome], 1).ravel()
    known = earlier(groups(sights)).reshape(-1, 2) > 0
    started = known[later & np.roll(log.terminated | log.truncated, 1), 0]
    moved = known[later & ~log.terminated & (log.next_observation != log.observation), 1]
    repeated = foreseen[later & (earlier(pair) > 0)]
    starts = (started.sum() + _TRUSTED_STARTS) / (len(started) + _TRUSTED_STARTS)
    moves = (moved.sum() + 1) / (len(moved) + 1)
    return float(starts * moves * repeated.sum() / (len(repeated) + 1))


def groups(*columns: np.ndarray) -> np.ndarray:
    """A number from 0 up for each row, which equal rows share."""
    order = np.lexsort(columns)
    differs = np.any([column[order][1:] != column[order][:-1] for column in columns], 0)
    numbers = np.zeros(len(order), np.int64)
    numbers[order[1:]] = differs.cumsum()
    return numbers


def earlier(group: np.ndarray) -> np.ndarray:
    """For each row, how many before it are of its group."""
    order, sizes = group.argsort(kind="stable"), np.bincount(group)
    ranks = np.empty_like(group)
    ranks[order] = np.arange(len(group)) - (sizes.cumsum() - sizes).repeat(sizes)
    return ranks
