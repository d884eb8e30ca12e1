"""Nested tuples of tensors, in which learners keep their state."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

Tree = TypeVar("Tree")


def map_leaves(function: Callable[[Any], Any], tree: Tree, kind: Any = Tensor) -> Tree:
    """The same tree with `function` applied to each leaf of the given kind."""
    if isinstance(tree, tuple):
        parts = [map_leaves(function, part, kind) for part in tree]
        rebuild: Any = getattr(type(tree), "_make", tuple)
        return rebuild(parts)
    return function(tree) if isinstance(tree, kind) else tree


def named_tensors(tree: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    """The tensors, with dotted names."""
    if isinstance(tree, Tensor):
        yield name, tree
    elif isinstance(tree, tuple):
        for field, part in zip(getattr(tree, "_fields", range(len(tree))), tree, strict=True):
            yield from named_tensors(part, f"{name}.{field}" if name else str(field))


def leaves(tree: Any) -> list[Tensor]:
    if isinstance(tree, tuple):
        return [leaf for part in tree for leaf in leaves(part)]
    return [tree] if isinstance(tree, Tensor) else []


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
