"""A structure in words."""

import math
from collections.abc import Iterator

from madqn.models.parts.columns import Sum
from madqn.models.parts.rewards import NO_KINK
from madqn.models.parts.structure import Structure
from madqn.models.parts.trees import Split, Tree


def described(structure: Structure, names: list[str]) -> Iterator[str]:
    """A line for each part, the end of an episode, and the reward. `names` are the columns'."""
    columns = structure.columns

    def written(terms: Sum) -> str:
        return _joined([(factor, names[column]) for column, factor in terms])

    def line(column: str, known: str, tree: Tree, kind: str, varies: bool) -> str:
        asked = sorted({column for split in _splits(tree) for column, _ in split.terms})
        causes = f" by {', '.join(names[column] for column in asked)}" * bool(asked)
        cases = f" ({len(tree.leaves):,} cases)" * bool(asked)
        rest = f"{'a random' if varies else 'a fixed'} {kind}{causes}{cases}"
        return f"{column} = {known}{' + ' * bool(known and kind)}{rest * bool(kind)}"

    for column, (anchor, tree, steps) in zip(columns.outcomes, structure.laws, strict=True):
        varies = any(steps[leaf.samples].var() > 0 for leaf in tree.leaves)
        if steps.any() or anchor:
            kind = ("step" if anchor else "value") * bool(steps.any())
            yield line(names[column], written(anchor), tree, kind, varies)
    slopes, tree, rest = structure.reward
    sloped = [
        (
            weight,
            written(terms)
            if kink == NO_KINK and len(terms) == 1
            else _kinked(written(terms), kink),
        )
        for terms, kink, weight in slopes
    ]
    varies = any(
        not math.isclose(*(f(rest[own.samples]) for f in (min, max)), abs_tol=1e-6)
        for own in tree.leaves
    )
    yield line("reward", _joined(sloped), tree, "amount", varies)


def _kinked(terms: str, kink: int) -> str:
    return f"({terms})" if kink == NO_KINK else f"max({terms}, {kink})"


def _joined(terms: list[tuple[float, str]]) -> str:
    text = "".join(
        f" {'-' if factor < 0 else '+'} {f'{abs(factor):.3g} '.removeprefix('1 ')}{name}"
        for factor, name in terms
    )
    return text.removeprefix(" + ").replace(" - ", "-", text.startswith(" - "))


def _splits(tree: Tree) -> Iterator[Split]:
    if isinstance(tree, Split):
        yield tree
        yield from _splits(tree.yes)
        yield from _splits(tree.no)
