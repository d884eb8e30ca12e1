"""A structure as flat arrays, and the kernels that predict with it."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from madqn.core import streams
from madqn.core.jit import kernel, lean_kernel
from madqn.models.parts.columns import Sum, packed
from madqn.models.parts.splines import hinge
from madqn.models.parts.structure import Structure
from madqn.models.parts.trees import Leaf, Tree

NOW = 2**62
"""The time of every prediction."""
_UNSEEN = 0.5
"""The samples that a leaf sets aside for outcomes that it has not had."""


class Forest(NamedTuple):
    roots: np.ndarray
    """[trees]: one for each outcome, then the reward's."""
    tests: np.ndarray
    """[nodes, terms, 2]"""
    nodes: np.ndarray
    """[nodes, 6]: the value asked for, whether by equality, the yes and no nodes (-1 in a leaf),
    and where the leaf's steps start and end."""
    steps: np.ndarray
    counts: np.ndarray
    """Running totals within each leaf."""
    anchors: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    splines: np.ndarray
    """[trees + 1]: where each one's factors start."""
    factors: np.ndarray
    """[factors, terms, 2]"""
    kinks: np.ndarray
    weights: np.ndarray
    """[factors]: that of the product which ends here, or else NaN."""

    @classmethod
    def of(cls, structure: Structure) -> Self:
        tests: list[Sum] = []
        nodes: list[tuple[int, ...]] = []
        steps: list[float] = []
        counts: list[float] = []

        def add(tree: Tree, law: Callable[[np.ndarray], tuple[np.ndarray, ...]]) -> int:
            if isinstance(tree, Leaf):
                values, times = law(tree.samples)
                nodes.append((0, 0, -1, -1, len(steps), len(steps) + len(values)))
                steps.extend(values)
                counts.extend(times.cumsum())
            else:
                nodes.append((tree.value, tree.equal, add(tree.yes, law), add(tree.no, law), 0, 0))
            tests.append(() if isinstance(tree, Leaf) else tree.terms)
            return len(nodes) - 1

        columns, laws, (spline, tree, rest) = structure
        roots = [
            add(law.tree, lambda own, all=law.steps: np.unique_counts(all[own]))  # type: ignore[misc]
            for law in laws
        ]
        roots.append(add(tree, lambda own: (rest[own].mean(keepdims=True), np.ones(1))))
        splines = [*(law.drift for law in laws), spline]
        products = [item for own in splines for item in own.items()]
        factors = [factor for product, _ in products for factor in product]
        return cls(
            np.array(roots),
            packed(tests),
            np.array(nodes, np.int64),
            np.array(steps, float),
            np.array(counts, float),
            packed([law.anchor for law in laws]),
            *columns.outcome_ranges,
            np.cumsum([0, *(sum(map(len, own)) for own in splines)]),
            packed([factor.terms for factor in factors]),
            np.array([factor.kink for factor in factors], np.int64),
            np.array([w for own, last in products for w in [np.nan] * (len(own) - 1) + [last]]),
        )


@kernel
def predictions(forest: Forest, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row: the log of the chance of its outcomes, its reward given them, and whether it
    broke a rule that had no exception."""
    chances, rewards, broke = (
        np.zeros(len(rows)),
        np.zeros(len(rows)),
        np.zeros(len(rows), np.bool_),
    )
    first = rows.shape[1] - len(forest.lows)
    for at in range(len(rows)):
        row = rows[at]
        for part in range(len(forest.lows)):
            leaf = _descend(forest, forest.roots[part], row, len(row))
            start, end = forest.nodes[leaf, 4], forest.nodes[leaf, 5]
            count = _UNSEEN / (forest.highs[part] - forest.lows[part] + 1)
            anchor = _anchor(forest, part, row)
            for step in range(start, end):
                if _outcome(forest, part, anchor, step) == row[first + part]:
                    count += _count(forest, start, step)
            broke[at] |= end - start == 1 and count < 1
            chances[at] += np.log(count / (forest.counts[end - 1] + _UNSEEN))
        rewards[at] = reward_of(forest, row)
    return chances, rewards, broke


@lean_kernel
def listed(forest: Forest, row: np.ndarray, found: np.ndarray, chances: np.ndarray) -> int:
    """Put every outcome of the pair in `row` into `found` [most, columns], with its chance.

    Returns how many there are, or 0 if they are more than that.
    """
    first, count = len(row) - len(forest.lows), 1
    copy(row, found[0], first)
    chances[0] = 1.0
    for part in range(len(forest.lows)):
        anchor = _anchor(forest, part, row)
        for at in range(count):
            leaf = _descend(forest, forest.roots[part], found[at], len(row))
            start, end = forest.nodes[leaf, 4], forest.nodes[leaf, 5]
            if count + end - start - 1 > len(found):
                return 0
            share = chances[at] / forest.counts[end - 1]
            for step in range(start, end):
                place = at if step == start else count
                if step > start:
                    copy(found[at], found[place], first + part)
                    count += 1
                found[place, first + part] = _outcome(forest, part, anchor, step)
                chances[place] = share * _count(forest, start, step)
    return count


@lean_kernel
def sampled(
    forest: Forest, row: np.ndarray, found: np.ndarray, chances: np.ndarray, luck: np.ndarray
) -> int:
    """As `listed`, with one outcome for each row of the uniform numbers `luck`."""
    first = len(row) - len(forest.lows)
    for at in range(len(luck)):
        copy(row, found[at], first)
        chances[at] = 1 / len(luck)
    for part in range(len(forest.lows)):
        shared = _descend(forest, forest.roots[part], row, first)
        anchor = _anchor(forest, part, row)
        for at in range(len(luck)):
            leaf = _descend(forest, shared, found[at], len(row))
            step, end = forest.nodes[leaf, 4], forest.nodes[leaf, 5]
            while forest.counts[step] < luck[at, part] * forest.counts[end - 1]:
                step += 1
            found[at, first + part] = _outcome(forest, part, anchor, step)
    return len(luck)


@lean_kernel
def stratify(luck: np.ndarray, moment: int) -> None:
    """A Latin hypercube: each part's numbers cover 0 to 1 evenly, in an order of their own."""
    count = len(luck)
    for part in range(luck.shape[1]):
        offset = (streams.draw(moment, part * (count + 1) + count) + 0.5) / streams.RANGE
        for at in range(count):
            other = streams.below(streams.draw(moment, part * (count + 1) + at), at + 1)
            luck[at, part] = luck[other, part]
            luck[other, part] = (at + offset) / count


@lean_kernel
def reward_of(forest: Forest, row: np.ndarray) -> float:
    leaf = _descend(forest, forest.roots[-1], row, len(row))
    return forest.steps[forest.nodes[leaf, 4]] + _spline(forest, len(forest.lows), row)


@lean_kernel
def _spline(forest: Forest, tree: int, row: np.ndarray) -> float:
    total, product = 0.0, 1.0
    for at in range(forest.splines[tree], forest.splines[tree + 1]):
        product *= hinge(_sum(forest.factors, at, row), forest.kinks[at])
        if not np.isnan(forest.weights[at]):
            total, product = total + forest.weights[at] * product, 1.0
    return total


@lean_kernel
def _descend(forest: Forest, node: int, row: np.ndarray, known: int) -> int:
    """To a leaf, or to a node that asks about more than the first `known` columns."""
    while forest.nodes[node, 2] >= 0 and forest.tests[node, 0, 0] < known:
        value, asked = _sum(forest.tests, node, row), forest.nodes[node, 0]
        yes = value == asked if forest.nodes[node, 1] else value <= asked
        node = forest.nodes[node, 2 if yes else 3]
    return node


@lean_kernel
def _sum(sums: np.ndarray, at: int, row: np.ndarray) -> int:
    total = 0
    for term in range(sums.shape[1]):
        if not sums[at, term, 1]:
            break
        total += sums[at, term, 1] * row[sums[at, term, 0]]
    return total


@lean_kernel
def _anchor(forest: Forest, part: int, row: np.ndarray) -> int:
    """With the drift."""
    return _sum(forest.anchors, part, row) + int(np.rint(_spline(forest, part, row)))


@lean_kernel
def _outcome(forest: Forest, part: int, anchor: int, step: int) -> int:
    return min(max(anchor + int(forest.steps[step]), forest.lows[part]), forest.highs[part])


@lean_kernel
def _count(forest: Forest, start: int, step: int) -> float:
    return forest.counts[step] - (forest.counts[step - 1] if step > start else 0.0)


@lean_kernel
def copy(source: np.ndarray, target: np.ndarray, count: int) -> None:
    for column in range(count):
        target[column] = source[column]
