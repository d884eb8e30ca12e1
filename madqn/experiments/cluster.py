"""Running jobs on a Dask cluster. Each thread of a Dask worker hands them to a process of its own,
so a job that crashes costs the cluster no worker."""

import logging
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import cache
from typing import Any

from madqn.core.errors import InputError
from madqn.experiments.pool import Job, Reply, WorkerPool

_pools: dict[str, WorkerPool] = {}
"""On a Dask worker, the pool of each sweep."""

_log = logging.getLogger("madqn")


class ClusterExecutor:
    def __init__(self, scheduler: Any) -> None:
        """`scheduler` is an address, or a Dask cluster or client, which is left open."""
        try:
            import distributed
        except ImportError:
            raise InputError("A scheduler needs Dask: pip install 'madqn[dask]'.") from None
        self._borrowed, self._token = isinstance(scheduler, distributed.Client), uuid.uuid4().hex
        try:
            self._client = (
                scheduler if self._borrowed else distributed.Client(scheduler, set_as_default=False)
            )
        except (OSError, TypeError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at {scheduler}: {error}") from None
        self._names: dict[Any, str] = {}

    def run(self, jobs: Iterable[Job]) -> Iterator[tuple[str, Reply]]:
        import distributed

        client = self._client
        if not client.nthreads():
            _log.warning("The cluster has no workers yet. Waiting for some.")
        # A task, unlike scattered data, is made again when the worker that held it is lost.
        shipped = cache(lambda payload: client.submit(bytes, payload, pure=False))
        self._names = {
            client.submit(_perform, self._token, task, shipped(payload), pure=False): name
            for name, task, payload in jobs
        }
        for future in distributed.as_completed(self._names, loop=client.loop):
            try:
                reply = future.result()
            except (CancelledError, OSError):
                raise InputError(
                    "The Dask scheduler was lost, or cancelled the sweep. Run it again to go on."
                ) from None
            except Exception as error:
                reply = {"error": f"{type(error).__name__}: {error}"}
            yield self._names.pop(future), reply

    def close(self) -> None:
        if self._client.status == "running":
            with suppress(OSError):
                self._client.cancel(list(self._names))
                self._client.run(_shut_down, self._token, on_error="ignore")
        if not self._borrowed:
            self._client.close()


def _perform(token: str, task: bytes, payload: bytes) -> Reply:
    return _pools.setdefault(token, WorkerPool()).perform(task, payload)


def _shut_down(token: str) -> None:
    """The closed pool stays listed, so that a job that comes late starts no process."""
    _pools.setdefault(token, WorkerPool()).close()
