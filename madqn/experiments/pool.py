"""Running jobs in processes of their own, so that one that crashes takes no other with it."""

import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

Reply = dict[str, Any]
"""Plain data: what `jobs.perform` measured, or an `error`."""

_ATTEMPTS = 2
"""A process can be killed for no fault of its job's."""
_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS", "NUMBA")} | {
    "VECLIB_MAXIMUM_THREADS": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
}


class Job(NamedTuple):
    name: str
    task: bytes
    payload: bytes
    """What many jobs share, such as the file of their problem."""


class Executor(Protocol):
    def run(self, jobs: Iterable[Job]) -> Iterator[tuple[str, Reply]]:
        """Each job's name and reply, as it ends."""

    def close(self) -> None:
        """End whatever is still running."""


class WorkerPool:
    """Worker processes, started when needed and then kept. Any thread may hand it a job."""

    def __init__(self) -> None:
        self._idle: queue.SimpleQueue[subprocess.Popen] = queue.SimpleQueue()
        self._started: list[subprocess.Popen] = []
        self._lock, self._closed = threading.Lock(), False

    def perform(self, task: bytes, payload: bytes) -> Reply:
        for _ in range(_ATTEMPTS):
            worker = self._free_worker()
            assert worker.stdin and worker.stdout
            try:
                pickle.dump((task, payload), worker.stdin)
                worker.stdin.flush()
                reply = pickle.load(worker.stdout)
            except (EOFError, OSError, pickle.UnpicklingError):
                status = _shut_down(worker)
            else:
                self._idle.put(worker)
                return reply
        how = f"signal {-status}" if status < 0 else f"status {status}"
        return {"error": f"Its process ended with {how}: a crash, or too little memory."}

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for worker in self._started:
            worker.kill()
        while not self._idle.empty():
            _shut_down(self._idle.get())

    def _free_worker(self) -> subprocess.Popen:
        with self._lock:
            if self._closed:
                raise RuntimeError("The sweep has been stopped.")
            if not self._idle.empty():
                return self._idle.get()
            worker = subprocess.Popen(
                [sys.executable, "-P", "-m", "madqn.experiments.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # Ctrl-C is for the sweep, which then ends its workers.
            )
            self._started.append(worker)
            return worker


class LocalExecutor:
    def __init__(self, workers: int) -> None:
        self._crew, self._threads = WorkerPool(), ThreadPoolExecutor(workers)

    def run(self, jobs: Iterable[Job]) -> Iterator[tuple[str, Reply]]:
        names = {
            self._threads.submit(self._crew.perform, job.task, job.payload): job.name
            for job in jobs
        }
        for future in as_completed(names):
            yield names[future], future.result()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._crew.close()
        self._threads.shutdown()


def _shut_down(worker: subprocess.Popen) -> int:
    """Returns its exit status."""
    with suppress(OSError), worker:  # Leaving closes its input, on which it ends, and waits.
        pass
    return worker.wait()
