"""Turning Gymnasium's observations and actions into numbers, and back."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from madqn.core.errors import InputError

MOST_STATES = 2**24
"""A finite space with more elements is treated as a vector, as a continuous one is."""


class Codec:
    """Numbers the elements of a finite space; flattens those of any other."""

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self.description = _describe(space)
        """JSON from which `Codec.described` makes an equal codec, with no environment at hand."""

    @classmethod
    def numbered(cls, count: int) -> "Codec":
        return cls(spaces.Discrete(count))

    @classmethod
    def described(cls, description: Any) -> "Codec":
        return cls(_rebuild(description))

    @cached_property
    def count(self) -> int | None:
        """The number of elements, or None for a space that is treated as a vector."""
        if isinstance(self.space, spaces.Discrete):
            return int(self.space.n)
        sizes = self._digits[1]
        if np.log2(sizes).sum() > math.log2(MOST_STATES):
            return None
        return int(sizes.prod())

    @property
    def width(self) -> int:
        return spaces.flatdim(self.space)

    def encode(self, element: Any) -> Any:
        """The element's number or, where `count` is None, its vector."""
        if self.count is None:
            return spaces.flatten(self.space, element)
        if isinstance(self.space, spaces.Discrete):
            digits = [element]
        else:
            digits = list(_digits_of(self.space, element))
        number = 0
        for digit, (low, size) in zip(digits, self.ranges, strict=True):
            if not low <= digit < low + size:
                raise InputError(f"The observation {element!r} is outside its space, {self.space}.")
            number = number * size + int(digit) - low
        return number

    def decode(self, number: int) -> Any:
        digits = []
        for low, size in reversed(self.ranges):
            number, digit = divmod(number, size)
            digits.append(low + digit)
        return _assemble(self.space, reversed(digits))

    @cached_property
    def _digits(self) -> tuple[np.ndarray, np.ndarray]:
        lows, sizes = zip(*_bounds(self.space), strict=True)
        return np.concatenate(lows, axis=None), np.concatenate(sizes, axis=None, dtype=float)

    @cached_property
    def ranges(self) -> list[tuple[int, int]]:
        """The lowest value and the number of values of each digit, the most significant first."""
        return [(int(low), int(size)) for low, size in zip(*self._digits, strict=True)]


def _bounds(space: Any) -> Iterator[tuple[Any, Any]]:
    """The lowest value and the number of values of each digit."""
    match space:
        case spaces.Discrete():
            yield space.start, space.n
        case spaces.MultiDiscrete():
            yield space.start, space.nvec
        case spaces.MultiBinary():
            yield np.zeros(space.shape), np.full(space.shape, 2)
        case spaces.Box() if space.dtype is not None and space.dtype.kind != "f":
            yield space.low, space.high.astype(float) - space.low + 1
        case spaces.Box():
            yield 0, math.inf
        case _:
            for part in space.values() if isinstance(space, spaces.Dict) else space:
                yield from _bounds(part)


def _digits_of(space: Any, element: Any) -> Iterator[Any]:
    match space:
        case spaces.Dict():
            for key, part in space.items():
                yield from _digits_of(part, element[key])
        case spaces.Tuple():
            for part, value in zip(space, element, strict=True):
                yield from _digits_of(part, value)
        case spaces.Discrete():
            yield element
        case _:
            yield from np.ravel(element).tolist()


def _assemble(space: Any, digits: Iterator[int]) -> Any:
    match space:
        case spaces.Discrete():
            return next(digits)
        case spaces.Dict():
            return {key: _assemble(part, digits) for key, part in space.items()}
        case spaces.Tuple():
            return tuple(_assemble(part, digits) for part in space)
    return np.fromiter(digits, space.dtype, math.prod(space.shape)).reshape(space.shape)


def _describe(space: Any) -> list[Any]:
    match space:
        case spaces.Discrete():
            return ["Discrete", int(space.n), int(space.start)]
        case spaces.MultiDiscrete():
            return ["MultiDiscrete", space.nvec.tolist(), space.start.tolist()]
        case spaces.MultiBinary():
            return ["MultiBinary", np.asarray(space.n).tolist()]
        case spaces.Box():
            return ["Box", space.low.tolist(), space.high.tolist(), str(space.dtype)]
        case spaces.Dict():
            return ["Dict", *([key, _describe(part)] for key, part in space.items())]
        case spaces.Tuple():
            return ["Tuple", *map(_describe, space)]
    raise InputError(f"The space {space} has no fixed size. Wrap the environment to give it one.")


def _rebuild(description: Any) -> spaces.Space:
    match description:
        case ["Discrete", count, start]:
            return spaces.Discrete(count, start=start)
        case ["MultiDiscrete", counts, start]:
            return spaces.MultiDiscrete(counts, start=start)
        case ["MultiBinary", shape]:
            return spaces.MultiBinary(shape)
        case ["Box", low, high, dtype]:
            return spaces.Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)
        case ["Dict", *parts]:
            return spaces.Dict([(key, _rebuild(part)) for key, part in parts])
        case ["Tuple", *parts]:
            return spaces.Tuple(map(_rebuild, parts))
    raise InputError(f"{description!r} does not describe a space.")
