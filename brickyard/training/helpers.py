"""Two ways to run a function and get a future for its result: immediately, or on a background thread."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from brickyard.core.heap import release_free_memory


def at_once(work: Callable[[], Any], future: Future | None = None) -> Future:
    """Run `work` on the calling thread, and return a future that holds its result or its exception."""
    future = future or Future()
    try:
        future.set_result(work())
    except Exception as error:
        future.set_exception(error)
    return future


class HelperThread:
    """Runs the submitted functions one after another on a single daemon thread.

    An executor's thread would keep the process from exiting while its work hangs. A new thread for each function would
    leave its buffers in a different malloc arena each time.
    """

    def __init__(self, name: str) -> None:
        self._queue: SimpleQueue[tuple[Callable[[], Any], Future]] = SimpleQueue()
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    def __call__(self, work: Callable[[], Any]) -> Future:
        future: Future = Future()
        self._queue.put((work, future))
        return future

    def _serve(self) -> None:
        while True:
            # Keep no reference to finished work, which would pin its weights in Ray's object store.
            at_once(*self._queue.get())
            release_free_memory()
