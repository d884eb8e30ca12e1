"""Refusing jobs that cannot fit, before they start."""

import psutil

from madqn.core.errors import InputError


def require_memory(size: float, what: str, available: float | None = None) -> None:
    """Refuse `what` if its `size` in bytes exceeds `available`, by default this machine's RAM."""
    available = available or psutil.virtual_memory().total
    if size > available:
        raise InputError(
            f"{what} needs about {size / 1e9:,.1f} GB, and there are {available / 1e9:,.1f} GB."
        )
