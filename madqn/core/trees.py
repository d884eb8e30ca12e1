"""Nested tuples and dataclasses of tensors, in which learners keep their state."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

Tree = TypeVar("Tree")


class Node:
    """Marks a dataclass whose fields are part of the tree."""


def map_leaves(function: Callable[[Any], Any], tree: Tree, kind: Any = Tensor) -> Tree:
    """The same tree with `function` applied to each leaf of the given kind."""
    if isinstance(tree, kind):
        return function(tree)
    rebuild: Any = type(tree)
    if isinstance(tree, tuple):
        rebuild = getattr(rebuild, "_make", tuple)
        return rebuild([map_leaves(function, part, kind) for part in tree])
    if isinstance(tree, Node):
        return rebuild(*(map_leaves(function, part, kind) for part in vars(tree).values()))
    return tree


def leaves(tree: Any) -> list[Tensor]:
    if isinstance(tree, Tensor):
        return [tree]
    parts = vars(tree).values() if isinstance(tree, Node) else tree
    return (
        [leaf for part in parts for leaf in leaves(part)] if isinstance(tree, tuple | Node) else []
    )


def named_leaves(tree: Any, prefix: str = "") -> dict[str, Tensor]:
    """By their paths, joined with dots. A dict may stand at the top."""
    if isinstance(tree, Tensor):
        return {prefix.rstrip("."): tree}
    if isinstance(tree, tuple):
        tree = dict(zip(getattr(tree, "_fields", range(len(tree))), tree, strict=True))
    parts = vars(tree) if isinstance(tree, Node) else tree or {}
    return {
        path: leaf
        for name, part in parts.items()
        for path, leaf in named_leaves(part, f"{prefix}{name}.").items()
    }


def with_leaves(tree: Tree, tensors: Iterable[Tensor]) -> Tree:
    remaining = iter(tensors)
    return map_leaves(lambda _: next(remaining), tree)


def replace_seeds(old: Any, new: Any, seeds: Tensor) -> None:
    """Copy the tensors of one tree into those of another, where `seeds` is set."""
    for kept, fresh in zip(leaves(old), leaves(new), strict=True):
        kept[seeds] = fresh[seeds]


def as_arrays(tree: Any) -> Any:
    """NumPy views of tensors on the CPU, and copies of any others."""
    return map_leaves(lambda tensor: tensor.numpy(force=True), tree)


def as_tensors(tree: Any, device: torch.device) -> Any:
    """Tensors for all arrays and numbers. Floats keep their 64 bits."""
    return map_leaves(
        lambda leaf: torch.as_tensor(np.asarray(leaf), device=device),
        tree,
        np.ndarray | int | float,
    )
