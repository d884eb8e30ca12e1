"""Local rules, learned and applied on a `Board`: a tree for each plane of a cell, and patterns."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from madqn.core.jit import kernel
from madqn.models.grids.cells import Board

MOST_NODES, LONGEST_PATTERN = 4_096, 12
_PENALTY = 6.0
"""The nats that a question must gain."""
QUESTION, CHILD, ANSWER = range(3)
"""The columns of a tree. A leaf's question is -1, and the child for yes follows that for no."""


def _population_count(_: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, words: builder.ctpop(words[0])


_ones: Any = intrinsic(_population_count)


@kernel
def _surprise(hits: int, count: int) -> float:
    if hits in (0, count):
        return 0.0
    return -hits * math.log(hits / count) - (count - hits) * math.log(1 - hits / count)


@kernel
def _gain(hits: int, count: int, hits_among: int, among: int) -> float:
    rest = _surprise(hits - hits_among, count - among)
    return _surprise(hits, count) - _surprise(hits_among, among) - rest - _PENALTY


@kernel
def grown_tree(board: Board, outcome: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """[MOST_NODES, 3]: the likelier `outcome` [words, cells], in the `counted` [words] grids."""
    bits, cells, questions = board.bits, board.cells.ravel(), board.questions
    tree, size = np.full((MOST_NODES, 3), -1, np.int32), 1
    waiting = [(0, cells, np.repeat(counted, board.cells.shape[1]), outcome.ravel())]
    while waiting:
        node, cells, members, outcome = waiting.pop()
        count = hits = 0
        for place in range(len(cells)):
            count += _ones(members[place])
            hits += _ones(members[place] & outcome[place])
        tree[node, ANSWER] = 2 * hits > count
        if _surprise(hits, count) <= _PENALTY or size + 2 > MOST_NODES:
            continue
        among, hits_among = np.zeros((2, len(questions)), np.int64)
        for place, cell in enumerate(cells):
            own, positive = members[place], members[place] & outcome[place]
            for number, question in enumerate(questions):
                among[number] += _ones(bits[cell + question] & own)
                hits_among[number] += _ones(bits[cell + question] & positive)
        gains = np.empty(len(questions))
        for number in range(len(questions)):
            gains[number] = _gain(hits, count, hits_among[number], among[number])
        best = np.argmax(gains)
        if gains[best] <= 0:
            continue
        tree[node, QUESTION], tree[node, CHILD] = best, size
        yes = bits[cells + questions[best]]
        for side in (members & ~yes, members & yes):
            waiting.append((size, cells[side != 0], side[side != 0], outcome[side != 0]))
            size += 1
    return tree


@kernel
def answers(board: Board, trees: np.ndarray) -> np.ndarray:
    """[words, cells, trees]"""
    bits, questions = board.bits, board.questions
    found = np.zeros((*board.cells.shape, len(trees)), np.uint64)
    nodes, groups = np.empty(65, np.int64), np.empty(65, np.uint64)
    for word, place, plane in np.ndindex(found.shape):
        tree, cell = trees[plane], board.cells[word, place]
        nodes[0], groups[0], waiting = 0, board.present[word], 1
        while waiting:
            waiting -= 1
            node, group = nodes[waiting], groups[waiting]
            while tree[node, QUESTION] >= 0:
                yes, node = bits[cell + questions[tree[node, QUESTION]]] & group, tree[node, CHILD]
                if yes and yes != group:
                    nodes[waiting], groups[waiting] = node, group & ~yes
                    waiting += 1
                if yes:
                    node, group = node + 1, yes
            if tree[node, ANSWER] == 1:
                found[word, place, plane] |= group
    return found


@kernel
def grown_pattern(
    board: Board, first: int, happened: np.ndarray, counted: np.ndarray
) -> tuple[float, np.ndarray]:
    """Questions, after the `first`, such that what `happened` [words] does so where some cell
    answers them all; and the nats that this gains. An odd entry 2q + 1 asks for a no to q."""
    bits, cells, questions = board.bits, board.cells, board.questions
    pattern, best = np.full(LONGEST_PATTERN, -1, np.int32), 0.0
    pattern[0], count, hits = 2 * first, 0, 0
    for word in range(len(counted)):
        count += _ones(counted[word])
        hits += _ones(counted[word] & happened[word])
    for length in range(1, LONGEST_PATTERN):
        among, hits_among = np.zeros((2, 2 * len(questions)), np.int64)
        for word in range(len(counted)):
            anywhere = np.zeros(len(among), np.uint64)
            for cell in cells[word]:
                own = _matching(board, cell, pattern, counted[word])
                if own:
                    for number, question in enumerate(questions):
                        anywhere[2 * number] |= bits[cell + question] & own
                        anywhere[2 * number + 1] |= ~bits[cell + question] & own
            for entry, grids in enumerate(anywhere):
                among[entry] += _ones(grids)
                hits_among[entry] += _ones(grids & happened[word])
        for entry in range(len(among)):
            gain = _gain(hits, count, hits_among[entry], among[entry]) - _PENALTY * (length - 1)
            if gain > best + 1e-9 and hits_among[entry] * count > hits * among[entry]:
                best, pattern[length] = gain, entry
        if pattern[length] < 0:
            break
    return best, pattern


@kernel
def matches(board: Board, pattern: np.ndarray) -> np.ndarray:
    """[words]: the grids in which some cell has the pattern."""
    found = np.zeros_like(board.present)
    for word, place in np.ndindex(board.cells.shape):
        found[word] |= _matching(board, board.cells[word, place], pattern, board.present[word])
    return found


@kernel
def _matching(board: Board, cell: int, pattern: np.ndarray, grids: np.uint64) -> np.uint64:
    for entry in pattern:
        if entry < 0 or not grids:
            break
        yes = board.bits[cell + board.questions[entry // 2]]
        grids &= ~yes if entry % 2 else yes
    return grids
