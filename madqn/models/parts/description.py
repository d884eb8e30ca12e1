"""A structure in words."""

import math
from collections import Counter
from collections.abc import Iterator

from madqn.models.parts.columns import Sum
from madqn.models.parts.splines import NO_KINK, Factor, Spline
from madqn.models.parts.structure import Structure
from madqn.models.parts.trees import Split, Tree


def described(structure: Structure, names: list[str]) -> Iterator[str]:
    """A line for each part, the end of an episode, and the reward. `names` are the columns'."""
    columns = structure.columns

    def factor(own: Factor) -> str:
        text = written(own.terms, {})
        if own.kink == NO_KINK:
            return text if len(own.terms) == 1 else f"({text})"
        shift = f" {'-' if own.kink > 0 else '+'} {abs(own.kink)}" * bool(own.kink)
        return f"max({text}{shift}, 0)"

    def written(terms: Sum, spline: Spline) -> str:
        weights = Counter({names[column]: float(weight) for column, weight in terms})
        weights.update({" * ".join(map(factor, own)): weight for own, weight in spline.items()})
        return _joined([(weight, name) for name, weight in weights.items()])

    def line(column: str, known: str, tree: Tree, kind: str, varies: bool) -> str:
        asked = sorted({column for split in _splits(tree) for column, _ in split.terms})
        causes = f" by {', '.join(names[column] for column in asked)}" * bool(asked)
        cases = f" ({len(tree.leaves):,} cases)" * bool(asked)
        rest = f"{'a random' if varies else 'a fixed'} {kind}{causes}{cases}"
        return f"{column} = {known}{' + ' * bool(known and kind)}{rest * bool(kind)}"

    for column, (anchor, drift, tree, steps) in zip(columns.outcomes, structure.laws, strict=True):
        varies = any(steps[leaf.samples].var() > 0 for leaf in tree.leaves)
        if (known := written(anchor, drift)) or steps.any():
            kind = ("step" if known else "value") * bool(steps.any())
            yield line(names[column], known, tree, kind, varies)
    spline, tree, rest = structure.reward
    varies = any(
        not math.isclose(*(f(rest[own.samples]) for f in (min, max)), abs_tol=1e-6)
        for own in tree.leaves
    )
    yield line("reward", written((), spline), tree, "amount", varies)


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
