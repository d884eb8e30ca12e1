"""Targets for every action, from a short search among the grids that the rules lead to."""

from collections.abc import Callable

import numpy as np

from madqn.core import streams
from madqn.models.repeats import multipliers

Step = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]

DEPTH, BEAM = 10, 4
_LAMBDA = 0.9
_CURIOSITY = 0.3
"""The noise with which the beam is chosen, in spreads of the values."""
_LIKELY = 0.3


def searched_targets(
    step: Step,
    value_of: Callable[[np.ndarray], np.ndarray],
    grids: np.ndarray,
    actions: int,
    gamma: float,
    slip: float,
    luck: int,
) -> tuple[np.ndarray, np.ndarray]:
    """All grids that were expanded from these roots, and their targets [grids, actions].

    A policy that acts at random now and then would not find the five steps that save a ball. So
    each root keeps a beam of distinct grids. With the chance `slip`, any action is taken instead.
    """
    root, earned, layers = np.arange(len(grids)), np.zeros(len(grids)), []
    for depth in range(DEPTH):
        root, earned = root.repeat(actions), earned.repeat(actions)
        moved, reward, survival = step(grids.repeat(actions, 0), np.arange(len(root)) % actions)
        flat = moved.reshape(len(moved), -1)
        keys = flat.astype(np.float32).view(np.int32) @ multipliers(flat.shape[1]).numpy() + root
        _, first, child = np.unique(keys, return_index=True, return_inverse=True)
        moved, root, earned = moved[first], root[first], (earned + gamma**depth * reward)[first]
        value = value_of(moved)
        drawn = streams.draw(streams.moment(luck, depth), np.arange(len(value)))
        noise = -np.log(-np.log((drawn + 0.5) / streams.RANGE)) * _CURIOSITY * value.std()
        promise = earned + gamma ** (depth + 1) * value + noise
        kept = _best_of_each(root, promise, np.flatnonzero(survival[first] >= _LIKELY))
        layers.append((grids, reward, survival, child, value, kept))
        grids, root, earned = moved[kept], root[kept], earned[kept]
        if not len(kept):
            break
    targets: list[np.ndarray] = []
    for _, reward, survival, child, value, kept in reversed(layers):
        if targets:
            value[kept] += _LAMBDA * (targets[0].max(1) - value[kept])
        q = (reward + gamma * survival * value[child]).reshape(-1, actions)
        targets.insert(0, q + slip * (q.mean(1, keepdims=True) - q))
    return np.concatenate([layer[0] for layer in layers]), np.concatenate(targets)


def _best_of_each(root: np.ndarray, promise: np.ndarray, among: np.ndarray) -> np.ndarray:
    order = among[np.lexsort((-promise[among], root[among]))]
    return order[np.arange(len(order)) - root[order].searchsorted(root[order]) < BEAM]
