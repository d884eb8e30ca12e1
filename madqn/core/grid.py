"""Real-valued actions, as the points of a grid."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from madqn.core.errors import InputError
from madqn.core.spaces import Codec

Levels = Sequence[float] | Sequence[Sequence[float]]
"""As the setting `action_levels` has them."""

MOST_DIMENSIONS, MOST_POINTS = 3, 10_000
_USUAL_LEVELS = {1: 5, 2: 3, 3: 3}
"""By the number of dimensions. They are odd, so that the middle of a range is among them."""


def action_codec(space: spaces.Space, levels: Levels | None) -> Codec:
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        return Grid(space, levels)
    if (codec := Codec(space)).count is None:
        raise InputError(
            f"The actions are {space}. They must be discrete and not too many, or else one Box "
            f"of up to {MOST_DIMENSIONS} real numbers."
        )
    return codec


def described_actions(description: Any) -> Codec:
    match description:
        case ["Grid", box, levels]:
            return Grid(Codec.described(box).space, levels)
    return Codec.described(description)


class Grid(Codec):
    """Numbers the points. Any other action in the Box counts as the point nearest to it."""

    def __init__(self, space: Any, levels: Levels | None) -> None:
        self._box, self.space, self.stand_ins = Codec(space), space, {}
        self.levels: list[list[float]] = [own.tolist() for own in _values(space, levels)]
        self.description = ["Grid", self._box.description, self.levels]
        self.ranges = [(0, len(own)) for own in self.levels]
        self._sizes = tuple(map(len, self.levels))
        self.count = math.prod(self._sizes)
        self.points = np.stack(np.meshgrid(*self.levels, indexing="ij"), -1).astype(space.dtype)
        self.points = self.points.reshape(self.count, *space.shape)

    def __str__(self) -> str:
        return f"{self.space} with action_levels={self.levels}"

    def encode(self, element: Any) -> int:
        action = self._box.encode(element)
        if (action.astype(self.space.dtype).reshape(self.space.shape)) not in self.space:
            raise InputError(
                f"{element!r:.200} is outside {self.space}. Give it as it was clipped."
            )
        digits = [
            abs(np.subtract(own, x)).argmin() for own, x in zip(self.levels, action, strict=True)
        ]
        return int(np.ravel_multi_index(digits, self._sizes))

    def decode(self, number: int) -> np.ndarray:
        return np.array(self.points[number])

    def decode_all(self, numbers: np.ndarray) -> np.ndarray:
        return self.points[numbers]


def _values(space: spaces.Box, given: Levels | None) -> list[np.ndarray]:
    """Each dimension's, in ascending order."""
    lows, highs = space.low.ravel().tolist(), space.high.ravel().tolist()
    if not 0 < len(lows) <= MOST_DIMENSIONS:
        raise InputError(
            f"The actions are {len(lows)} real numbers, and madqn takes 1 to {MOST_DIMENSIONS}: it "
            "values every point of a grid, and their number grows as a power of the dimensions."
        )
    levels: list[Any] = [_USUAL_LEVELS[len(lows)]] if given is None else list(given)
    if len(levels) == 1:
        levels *= len(lows)
    elif len(lows) == 1 and not any(map(np.ndim, levels)):
        levels = [levels]
    usable = (len(own) if np.ndim(own) else own >= 2 and own % 1 == 0 for own in levels)
    if len(levels) != len(lows) or not all(usable):
        raise InputError(
            f"action_levels={given} does not fit {space}. Give a whole number from 2 up, one for "
            "each dimension, or a list of values for each."
        )
    if (points := math.prod(len(own) if np.ndim(own) else own for own in levels)) > MOST_POINTS:
        raise InputError(f"action_levels gives {points:,.0f} actions; the most is {MOST_POINTS:,}.")
    return [
        _along(own, low, high, space) for own, low, high in zip(levels, lows, highs, strict=True)
    ]


def _along(levels: Any, low: float, high: float, space: spaces.Box) -> np.ndarray:
    if np.ndim(levels) == 0:
        if max(-low, high) >= np.finfo(np.float32).max:
            raise InputError(
                f"{space} has no bounds to spread a grid between. Give its values, as in "
                "action_levels=[[-1, 0, 1]]."
            )
        levels = np.linspace(low, high, int(levels))
    values = np.unique(np.array(levels, space.dtype))
    if values[0] < low or values[-1] > high:
        raise InputError(f"action_levels has {levels}, which is not within {space}.")
    return values
