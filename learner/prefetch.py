"""Fetching the next batches on a background thread while the learner works on the current ones."""

import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Prefetcher(Generic[Item]):
    """Calls `fetch` again and again on a thread of its own, until `close`. At most two results wait."""

    def __init__(self, fetch: Callable[[], Item | None]) -> None:
        self._queue: queue.Queue[Item | Exception] = queue.Queue(maxsize=1)
        self._closed = False
        self._thread = threading.Thread(target=self._fill, args=(fetch,), name="prefetch", daemon=True)
        self._thread.start()

    def get(self, timeout_seconds: float) -> Item | None:
        """Return the next result, or None if none arrives in time. An error raised by `fetch` is raised here."""
        try:
            item = self._queue.get(timeout=timeout_seconds)
        except queue.Empty:
            return None
        if isinstance(item, Exception):
            raise item
        return item

    def close(self) -> None:
        """Stop the thread, and wait for the fetch in progress to finish.

        Without the wait, Python could exit while the thread is inside torch, which aborts the process.
        """
        self._closed = True
        with suppress(queue.Empty):
            self._queue.get_nowait()  # make room, so that the thread does not block on its last result
        self._thread.join()

    def _fill(self, fetch: Callable[[], Item | None]) -> None:
        try:
            while not self._closed:
                if (item := fetch()) is not None:
                    self._queue.put(item)
        except Exception as error:
            self._queue.put(error)
