"""Noticing that a pair no longer does what it did.

Each pair's latest transitions are compared with all its earlier ones, by the likelihood ratio of
two Bernoulli means against one. That is applied to the chance of each next state,
and to the reward as a share of its range, for which it errs on the safe side.
"""

import math

import numpy as np

from madqn.core.jit import kernel, lean_kernel

_LEAST_SHIFT = 0.1
"""A mean that moves by less than this share of its range has only drifted."""


@kernel
def find_changes(
    offsets: np.ndarray,
    moments: np.ndarray,
    pairs: np.ndarray,
    entries: np.ndarray,
    rewards: np.ndarray,
    threshold: float,
) -> np.ndarray:
    """For each pair of one seed, where among the given transitions it changed, or -1.

    Pair `p` has the rows `offsets[p]` to `offsets[p + 1]` of `moments`, whose counts include these
    transitions. They are in order, each with its pair, its row and its reward.
    """
    count = len(offsets) - 1
    means = moments[:, 1] / moments[:, 0]
    low = min(rewards.min(), means.min())
    span = max(rewards.max(), means.max()) - low
    visits, earned = np.zeros(count), np.zeros(count)
    for pair in range(count):
        for entry in range(offsets[pair], offsets[pair + 1]):
            visits[pair] += moments[entry, 0]
            earned[pair] += moments[entry, 1] - low * moments[entry, 0]

    late, late_earned, late_counts = np.zeros(count), np.zeros(count), np.zeros(len(moments))
    tested, strongest, found = np.zeros(count), np.full(count, threshold), np.full(count, -1)
    for at in range(len(pairs) - 1, -1, -1):
        pair = pairs[at]
        late[pair] += 1
        late_earned[pair] += rewards[at] - low
        late_counts[entries[at]] += 1
        sizes, evidence = (late[pair], visits[pair]), 0.0
        # Until a pair is seen to have changed, splits that are 1/8 apart are enough.
        if visits[pair] - late[pair] < 1 or (found[pair] < 0 and late[pair] < tested[pair] * 9 / 8):
            continue
        tested[pair] = late[pair]
        if span > 1e-9 * abs(low):
            evidence = _evidence(late_earned[pair] / span, earned[pair] / span, sizes)
        for entry in range(offsets[pair], offsets[pair + 1]):
            shown = _evidence(late_counts[entry], moments[entry, 0], sizes)
            evidence = max(evidence, shown)
        if evidence > strongest[pair]:
            strongest[pair], found[pair] = evidence, at
    return found


@lean_kernel
def _evidence(late_sum: float, total: float, sizes: tuple[float, float]) -> float:
    """The log of the likelihood ratio, or 0 for a drift."""
    late, visits = sizes
    early = visits - late
    before, after, overall = (total - late_sum) / early, late_sum / late, total / visits
    if abs(after - before) < _LEAST_SHIFT:
        return 0.0
    return visits * _entropy(overall) - early * _entropy(before) - late * _entropy(after)


@lean_kernel
def _entropy(chance: float) -> float:
    if not 0 < chance < 1:
        return 0.0
    return -chance * math.log(chance) - (1 - chance) * math.log1p(-chance)
