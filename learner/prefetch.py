"""Fetching the next delivery while the learner works on this one."""

import queue
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

Delivery = TypeVar("Delivery")


class Prefetcher(Generic[Delivery]):
    """Calls `fetch` again and again on a thread that lives as long as the process. At most two deliveries wait."""

    def __init__(self, fetch: Callable[[], Delivery | None]) -> None:
        self._queue: queue.Queue[Delivery | Exception] = queue.Queue(maxsize=1)
        threading.Thread(target=self._fill, args=(fetch,), name="prefetch", daemon=True).start()

    def get(self, timeout_seconds: float) -> Delivery | None:
        """The next delivery, or None if there is none in time. Raises what `fetch` raised."""
        try:
            item = self._queue.get(timeout=timeout_seconds)
        except queue.Empty:
            return None
        if isinstance(item, Exception):
            raise item
        return item

    def _fill(self, fetch: Callable[[], Delivery | None]) -> None:
        try:
            while True:
                if (delivery := fetch()) is not None:
                    self._queue.put(delivery)
        except Exception as error:
            self._queue.put(error)
