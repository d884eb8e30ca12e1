"""The fields of a Dict or Tuple that are not numbers, such as text."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from madqn.core.errors import InputError

_NUMERIC = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Box)
_MOST_PHRASES = 1_000


class LeftOut(spaces.Space):
    """In place of a field that cannot be encoded. It is harmless only while it stays the same."""

    def __init__(self) -> None:
        super().__init__()
        self._first: list[Any] = []

    def require_same(self, value: Any, name: str) -> None:
        self._first = self._first or [value]
        with np.printoptions(threshold=2**62):
            if repr(value) == repr(self._first[0]) or str(value) == self._first[0]:
                return
        raise InputError(
            f"The field {name} cannot be encoded, so it is left out, but it has changed from "
            f"{self._first[0]!r:.80} to {value!r:.80}. If it matters, turn it into numbers with "
            "gymnasium.wrappers.TransformObservation; if not, drop it with FilterObservation."
        )


class Phrases(spaces.Discrete):
    """In place of a text that is one of a known few."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.numbers = {text: number for number, text in enumerate(sorted(set(texts)))}
        super().__init__(len(self.numbers))


def marked(space: Any) -> Any:
    """`space`, with `Phrases` or `LeftOut` for each field that is not numbers."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return space
    return _like(space, [(key, _marked_field(field)) for key, field in _fields(space)])


def without_left_out(space: Any) -> Any:
    """Of a `marked` space. None if nothing remains."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return None if isinstance(space, LeftOut) else space
    fields = [(key, without_left_out(field)) for key, field in _fields(space)]
    kept = [(key, field) for key, field in fields if field is not None]
    return _like(space, kept) if kept else None


def stand_ins(space: Any, name: str = "") -> Iterator[tuple[str, LeftOut | Phrases]]:
    """Those in a `marked` space, each with the name of its field."""
    if isinstance(space, LeftOut | Phrases):
        yield name, space
    elif isinstance(space, spaces.Dict | spaces.Tuple):
        for key, field in _fields(space):
            yield from stand_ins(field, f"{name}[{key!r}]")


def numeric(space: Any, element: Any, name: str = "") -> Any:
    """An element of a `marked` space, as one of that space `without_left_out`."""
    match space:
        case LeftOut():
            return space.require_same(element, name)
        case Phrases() if isinstance(element, str):
            if element not in space.numbers:
                raise ValueError(f"{element!r} is not a text of the field {name}")
            return space.numbers[element]
        case spaces.Dict():
            return {
                key: numeric(field, element[key], f"{name}[{key!r}]")
                for key, field in space.items()
                if key in element or not isinstance(field, LeftOut)
            }
        case spaces.Tuple():
            if len(element) != len(space):
                raise ValueError(f"it needs {len(space)} parts")
            values = [numeric(field, element[at], f"{name}[{at}]") for at, field in _fields(space)]
            kept = (without_left_out(field) is not None for field in space)
            return tuple(itertools.compress(values, kept))
    return element


def _marked_field(space: Any) -> Any:
    if isinstance(space, (*_NUMERIC, spaces.Dict, spaces.Tuple, LeftOut)):
        return marked(space)
    blanks = getattr(space, "ordered_placeholders", None)  # As MiniGrid's missions have.
    if blanks and math.prod(map(len, blanks)) <= _MOST_PHRASES:
        return Phrases(itertools.starmap(space.mission_func, itertools.product(*blanks)))
    return LeftOut()


def _fields(space: Any) -> Iterable[tuple[Any, Any]]:
    return space.items() if isinstance(space, spaces.Dict) else enumerate(space)


def _like(space: Any, fields: list[tuple[Any, Any]]) -> spaces.Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict(fields)
    return spaces.Tuple(field for _, field in fields)
