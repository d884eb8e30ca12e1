"""Counter-based random numbers: a draw depends only on the seed, its own step and a lane.

So seeds never affect each other, and a checkpoint needs no generator state. Every product stays
below 2**63, which makes Numba, torch on the CPU and torch on a GPU agree.
"""

from collections.abc import Iterable

import numpy as np

from madqn.core.jit import Numbers, shared

RANGE = 2**32
"""Draws are whole numbers from 0 up to this."""

# What a draw is for. Adding an arm, action or batch position to one of these gives its lane.
EXPLORE, TIE, OUTCOME, OUTCOME_ALIAS, START, START_ALIAS, REPLAY, CONTEXT, NOISE, NETWORK_NOISE = (
    purpose << 24 for purpose in range(10)
)
IMAGINED = 10 << 24


def keys(seeds: Iterable[int], stream: int = 0) -> np.ndarray:
    """One well-mixed 62-bit key for each seed."""
    words = [np.random.SeedSequence([seed, stream]).generate_state(1, np.uint64) for seed in seeds]
    return (np.concatenate(words) >> 2).astype(np.int64)


@shared
def _mix(word: Numbers) -> Numbers:
    word = ((word >> 16) ^ word) * 0x45D9F3B & (RANGE - 1)
    word = ((word >> 16) ^ word) * 0x45D9F3B & (RANGE - 1)
    return (word >> 16) ^ word


@shared
def moment(key: Numbers, step: Numbers) -> Numbers:
    """What all the draws of one seed at one step start from."""
    return _mix((key + step) & (RANGE - 1)) ^ (key >> 32)


@shared
def draw(moment: Numbers, lane: Numbers) -> Numbers:
    return _mix((moment + lane * 0x61C88647) & (RANGE - 1))


@shared
def below(drawn: Numbers, count: Numbers) -> Numbers:
    """Turn a draw into a whole number from 0 up to `count`."""
    return (drawn * count) >> 32
