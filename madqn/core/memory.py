"""Refusing jobs that cannot fit, before they start."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil

from madqn.core.errors import InputError, first_line

_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def require_memory(size: float, what: str, available: float | None = None) -> None:
    """Refuse `what` if its `size` in bytes exceeds `available`, by default `memory_limit`."""
    available = available or memory_limit()
    if size > available:
        raise InputError(
            f"{what} needs about {size / 1e9:,.1f} GB, and there are {available / 1e9:,.1f} GB."
        )


def is_out_of_memory(error: BaseException) -> bool:
    """torch says so with a RuntimeError, in other words on each device."""
    said = isinstance(error, RuntimeError) and re.search(
        "out of memory|allocate memory", str(error)
    )
    return isinstance(error, MemoryError) or bool(said)


@contextmanager
def explaining_shortage() -> Iterator[None]:
    """For what an estimate has let through."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(
            f"The job ran out of memory ({first_line(error)}). Free some, or make it smaller."
        ) from error


def memory_limit() -> float:
    """The machine's memory, or less under a cgroup or `ulimit`."""
    limits = [psutil.virtual_memory().total, *_cgroup_limits(_OWN_CGROUPS, _CGROUPS)]
    if hasattr(process := psutil.Process(), "rlimit"):
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                limits.append(max(limit - taken, 1))
    return min(limits)


@cache
def _cgroup_limits(membership: Path, root: Path) -> list[int]:
    limits = []
    for file in _limit_files(membership, root):
        with suppress(OSError, ValueError):  # It is absent, or says "max".
            limits.append(int(file.read_text()))
    return limits


def _limit_files(membership: Path, root: Path) -> Iterator[Path]:
    """Of version 2 and version 1. A limit may be set on any group above this process's own."""
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            if not controllers:
                yield root / group / "memory.max"
            elif "memory" in controllers.split(","):
                yield root / "memory" / group / "memory.limit_in_bytes"
