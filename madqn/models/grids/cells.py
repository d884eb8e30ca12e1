"""Grids as bits, 64 grids to a word, so that one operation asks a question of them all."""

from functools import cache
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from madqn.nn.convolution import picture_shape

RADIUS = 2
"""How far a cell's rule may look."""
MOST_PLANES = 32
_LARGEST_SIDE = 16
_COUNTS = np.array([1, 2, 3, 5, 9])
_ALL = ~np.uint64(0)


def is_grid(space: spaces.Space) -> bool:
    """Whether pictures are small enough that each pixel may be a cell of a board."""
    shape = picture_shape(space)
    return shape is not None and max(shape[1:]) <= _LARGEST_SIDE and shape[0] <= MOST_PLANES


def packed(flags: np.ndarray) -> np.ndarray:
    """From [grids, ...] to [words, ...]."""
    spare = np.zeros((-len(flags) % 64, *flags.shape[1:]), bool)
    rows = np.concatenate([flags, spare]).reshape(-1, 64, flags[0].size)
    words = np.packbits(np.ascontiguousarray(rows.swapaxes(1, 2)), 2, "little").view(np.uint64)
    return words.reshape(-1, *flags.shape[1:])


def unpacked(words: np.ndarray, count: int) -> np.ndarray:
    bytes_ = np.ascontiguousarray(words).reshape(len(words), -1, 1).view(np.uint8)
    flags = np.unpackbits(bytes_, 2, bitorder="little").swapaxes(1, 2)
    return flags.reshape(-1, *words.shape[1:])[:count].view(bool)


class Board(NamedTuple):
    """What each cell of some grids may ask: `bits[cells[place] + questions[number]]`.

    The first questions are for the cell's own planes. Then come its neighbours' planes, nearest
    first, and whether they are off the grid; the action; the cell's row and column; and how many
    cells of the grid have each plane, and which borders do.
    """

    bits: np.ndarray
    cells: np.ndarray
    """[words, cells]"""
    questions: np.ndarray
    present: np.ndarray
    """[words]: the bits that stand for a grid."""

    @classmethod
    def of(cls, grids: np.ndarray, action: np.ndarray, actions: int) -> "Board":
        """`grids` is [grids, height, width, planes] of flags."""
        count, height, width, planes = grids.shape
        own, cells = packed(grids), grids.reshape(count, -1, planes)
        many = cells.sum(1, dtype=np.int16)[..., None] >= _COUNTS
        borders = (own[:, 0], own[:, -1], own[:, :, 0], own[:, :, -1])
        shared = [packed(action[:, None] == np.arange(actions)), packed(many.reshape(count, -1))]
        shared += [np.bitwise_or.reduce(border, 1) for border in borders]
        whole = np.concatenate(shared, 1)
        blank, places, questions = _layout(height, width, planes, whole.shape[1])
        bits = np.tile(blank, (len(own), 1, 1, 1))
        inside = bits[:, RADIUS:-RADIUS, RADIUS:-RADIUS]
        inside[..., :planes] = own
        inside[..., planes + 1 : planes + 1 + whole.shape[1]] = whole[:, None, None]
        starts = blank.size * np.arange(len(own))[:, None]
        return cls(bits.ravel(), starts + places, questions, packed(np.ones(count, bool)))


@cache
def _layout(height: int, width: int, planes: int, shared: int) -> tuple[np.ndarray, ...]:
    """One word's bits for an empty grid with a margin, its cells' places, and the questions."""
    rows, columns = np.indices((height, width))[..., None]
    position = np.concatenate([rows > np.arange(height - 1), columns > np.arange(width - 1)], 2)
    depth = planes + 1 + shared + position.shape[2]
    blank = np.zeros((height + 2 * RADIUS, width + 2 * RADIUS, depth), np.uint64)
    inside = np.s_[RADIUS:-RADIUS, RADIUS:-RADIUS]
    blank[..., planes] = _ALL
    blank[inside][..., planes] = 0
    blank[inside][..., planes + 1 + shared :] = position * _ALL
    places, side = np.arange(blank.size).reshape(blank.shape), 2 * RADIUS + 1
    window = places[:side, :side] - places[RADIUS, RADIUS, 0]
    nearest = np.square(np.indices((side, side)) - RADIUS).sum(0).ravel().argsort(kind="stable")
    local = window[..., : planes + 1].reshape(-1, planes + 1)[nearest].ravel()
    return blank, places[inside][..., 0].ravel(), np.append(local, np.arange(planes + 1, depth))
