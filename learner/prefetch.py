"""Fetching the next batches while the learner works on these."""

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
        """The next result, or None if there is none in time. Raises what `fetch` raised."""
        try:
            item = self._queue.get(timeout=timeout_seconds)
        except queue.Empty:
            return None
        if isinstance(item, Exception):
            raise item
        return item

    def close(self) -> None:
        """Wait for the fetch under way. Python's exit aborts the process if it finds a thread inside torch."""
        self._closed = True
        with suppress(queue.Empty):
            self._queue.get_nowait()  # room for the last result
        self._thread.join()

    def _fill(self, fetch: Callable[[], Item | None]) -> None:
        try:
            while not self._closed:
                if (item := fetch()) is not None:
                    self._queue.put(item)
        except Exception as error:
            self._queue.put(error)
