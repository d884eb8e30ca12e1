"""Turning Gymnasium's observations and actions into numbers, and back."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from madqn.core import fields
from madqn.core.errors import InputError

MOST_STATES = 2**24
"""A finite space with more elements is treated as a vector, as a continuous one is."""
_UNSIZED = "has no fixed size. Wrap the environment to give it one."


class Codec:
    """Numbers the elements of a finite space; flattens those of any other."""

    levels: list[list[float]] | None = None
    """The values of each dimension, where a grid stands for a Box."""

    def __init__(self, space: spaces.Space) -> None:
        self._marked = fields.marked(space)
        self.description = _describe(self._marked)
        """JSON from which `Codec.described` makes an equal codec, with no environment at hand."""
        self.stand_ins = dict(fields.stand_ins(self._marked))
        """By name, for the fields that are not numbers."""
        self.space = fields.without_left_out(self._marked) if self.stand_ins else space
        if self.space is None:
            raise InputError(f"The space {space} {_UNSIZED}")

    def __str__(self) -> str:
        return str(self.space)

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

    @property
    def layout(self) -> Any:
        """Equal for spaces that are encoded alike. The bounds of a vector play no part in that."""
        if self.count is None and isinstance(self.space, spaces.Box):
            return self.space.shape
        return self.description

    def encode(self, element: Any) -> Any:
        """The element's number or, where `count` is None, its vector."""
        try:
            plain = fields.numeric(self._marked, element) if self.stand_ins else element
            return _flattened(self.space, plain) if self.count is None else self._number(plain)
        except InputError:
            raise
        except (LookupError, TypeError, ValueError) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{element!r:.200} is not in {self.space}: {reason}.") from None

    def _number(self, element: Any) -> int:
        if isinstance(self.space, spaces.Discrete) and isinstance(element, int | np.integer):
            digits = [element]
        else:
            digits = [d for _, values in _parts(self.space, element) for d in values.tolist()]
        number = 0
        for digit, (low, size) in zip(digits, self.ranges, strict=True):
            if not low <= digit < low + size:
                raise ValueError(f"{digit} is out of range")
            number = number * size + int(digit) - low
        return number

    def decode(self, number: int) -> Any:
        digits = []
        for low, size in reversed(self.ranges):
            number, digit = divmod(number, size)
            digits.append(low + digit)
        return _assemble(self.space, reversed(digits))

    def decode_all(self, numbers: np.ndarray) -> np.ndarray:
        """An array of elements. That of a Tuple or Dict is a row of its numbers."""
        return self.digits(numbers).reshape(*numbers.shape, *self.array_shape)

    def digits(self, numbers: np.ndarray) -> np.ndarray:
        """[..., digits]"""
        lows, sizes = np.array(self.ranges).T
        return lows + np.stack(np.unravel_index(numbers, sizes), -1)

    @property
    def array_shape(self) -> tuple[int, ...]:
        """Of an element as one array."""
        if isinstance(self.space, spaces.Box) or (self.count and self.space.shape is not None):
            return self.space.shape or ()
        return (len(self.ranges) if self.count else self.width,)

    @cached_property
    def one_hot(self) -> list[bool]:
        """For each digit, whether `spaces.flatten` makes it one-hot."""
        return [
            isinstance(part, spaces.Discrete | spaces.MultiDiscrete)
            for part, values in _parts(self.space, self.decode(0))
            for _ in values
        ]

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


def _parts(space: Any, element: Any) -> Iterator[tuple[Any, np.ndarray]]:
    """Each space that is not made of others, and the element's numbers in it."""
    match space:
        case spaces.Dict():
            for key, part in space.items():
                yield from _parts(part, element[key])
        case spaces.Tuple():
            if len(element) != len(space):
                raise ValueError(f"it needs {len(space)} parts")
            for part, value in zip(space, element, strict=True):
                yield from _parts(part, value)
        case _:
            values = np.asarray(element)
            if values.shape != space.shape and _squeezed(values.shape) != _squeezed(space.shape):
                raise ValueError(f"it needs the shape {space.shape}, not {values.shape}")
            if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
                raise ValueError("it needs finite numbers")
            if values.dtype.kind == "f" != space.dtype.kind and (values % 1).any():
                raise ValueError("it needs whole numbers")
            yield space, values.ravel()


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _flattened(space: Any, element: Any) -> np.ndarray:
    """As `spaces.flatten` lays it out, but a Box keeps its precision and nothing wraps round."""
    if isinstance(space, spaces.Box):
        return next(_parts(space, element))[1]
    pieces = []
    for part, values in _parts(space, element):
        if not isinstance(part, spaces.Box):
            whole = values.astype(np.int64).reshape(part.shape)
            lows, sizes = next(_bounds(part))
            if ((whole < lows) | (whole >= lows + sizes)).any():
                raise ValueError(f"{whole} is out of range")
            values = np.asarray(spaces.flatten(part, whole))
        pieces.append(values)
    return np.concatenate(pieces)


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
        case fields.LeftOut():
            return ["LeftOut"]
        case fields.Phrases():
            return ["Phrases", *space.numbers]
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
    raise InputError(f"The space {space} {_UNSIZED}")


def _rebuild(description: Any) -> spaces.Space:
    match description:
        case ["LeftOut"]:
            return fields.LeftOut()
        case ["Phrases", *texts]:
            return fields.Phrases(texts)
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
