"""Waits for the replies of replay shards, which may be slow, dead or out of reach."""

import time
from enum import Enum, auto
from typing import Any

import ray


class NoAnswer(Enum):
    """Says that a shard has not answered YET, or will not EVER answer this call."""

    YET = auto()
    EVER = auto()


class ShardCalls:
    """Waits for one worker's calls to the shards, and tracks how long each shard has been silent."""

    def __init__(self, silence_seconds: float) -> None:
        self._patience_seconds = 3 * silence_seconds  # well past the time in which the driver drops a silent shard
        self._silent_since: dict[int, float] = {}

    def answer(self, shard: int, call: Any, seconds: float) -> Any:
        """Wait up to `seconds` for the call, and return the shard's reply or a NoAnswer.

        Raise ConnectionError if the shard has long been silent, though the driver still lists it as alive.
        """
        try:
            reply = ray.get(call, timeout=seconds)
        except ray.exceptions.RayTaskError:
            raise
        except ray.exceptions.RayError as error:
            now = time.monotonic()
            if now - self._silent_since.setdefault(shard, now) > self._patience_seconds:
                raise ConnectionError("this node cannot reach a replay shard that the driver can") from error
            return NoAnswer.YET if isinstance(error, ray.exceptions.GetTimeoutError) else NoAnswer.EVER
        self._silent_since.pop(shard, None)
        return reply
