"""The process that trials run in: `python -m madqn.experiments.worker`.

It answers each pickled request on standard input with a pickled reply, and ends with its input.
"""

import os
import pickle
import queue
import sys
import threading
from typing import Any, BinaryIO


def serve() -> None:
    # Whatever an environment reads or prints must stay out of the conversation.
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(incoming, requests), daemon=True).start()

    from madqn.experiments.jobs import perform

    while True:
        reply = perform(*requests.get())
        sys.stdout.flush()
        pickle.dump(reply, outgoing)
        outgoing.flush()


def _listen(incoming: BinaryIO, requests: queue.SimpleQueue[Any]) -> None:
    """Listening goes on during a trial, so that a sweep that is killed leaves nothing running."""
    try:
        while True:
            requests.put(pickle.load(incoming))
    finally:
        os._exit(0)


if __name__ == "__main__":
    serve()
