"""How long a worker sleeps before it asks a shard again."""

import time

LONGEST = 5  # times the usual sleep
EAGER_START = 0.05
EAGER_GROWTH = 1.25


class Backoff:
    """In rounds every role waits for another in turn, so there a worker is `eager`: its first sleeps are short."""

    def __init__(self, eager: bool) -> None:
        self._eager = eager
        self.reset()

    def reset(self) -> None:
        self._factor = EAGER_START if self._eager else 1.0

    def sleep(self, usual_seconds: float, longest: float = LONGEST) -> None:
        time.sleep(usual_seconds * self._factor)
        self._factor = min(longest, self._factor * EAGER_GROWTH if self._eager else self._factor + 1)
