"""Numba decorators."""

import pickle
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

from madqn.core.caching import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])

Numbers = Any
"""A scalar inside a Numba kernel; a tensor or an array everywhere else."""

SHARED_SOURCES = (
    *(f"core/{name}.py" for name in ("budget", "experience", "formulas", "simulator", "streams")),
    *(f"arms/{name}.py" for name in ("allocation", "behaviour", "dual", "multisets", "spending")),
    *(f"planning/{name}.py" for name in ("iteration", "knapsack")),
    *("models/parts/forest.py", "models/parts/splines.py"),
    *("agents/tabular/arms.py", "agents/tabular/updates.py"),
)
"""The files that kernels elsewhere call into. Numba's cache checks only a kernel's own file."""


class _HealingCache(FunctionCache):
    """Numba's own fails for good on a file that was cut off."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except (EOFError, pickle.UnpicklingError):
            self.flush()
            return None


def shared(function: Function) -> Function:
    """Mark arithmetic that serves both learners: it compiles inside kernels and takes tensors."""
    return cast(Function, register_jitable(forceinline=True, _nrt=False)(function))


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile on first use, and keep the result on disk."""
    settings: Any = numba.config
    previous = settings.CACHE_DIR
    settings.CACHE_DIR = str(cache_folder(*SHARED_SOURCES))
    try:
        dispatcher = numba.njit(error_model="numpy", **options)(function)
        dispatcher._cache = _HealingCache(function)
        return dispatcher
    finally:
        settings.CACHE_DIR = previous


def lean_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that allocates nothing, and so passes arrays without counting references."""
    return kernel(function, _nrt=False, forceinline=True)
