"""Reading a replay shard's contents one page at a time, for a checkpoint."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

PAGE_BYTES = 2**20


class Page(NamedTuple):
    """A part of a shard's contents: a packed block of up to about `PAGE_BYTES`, or nothing."""

    message: bytes
    rest: range  # the keys still to be read


def pages(read: Callable[[range | None], Page]) -> Iterator[bytes]:
    """Yield all of a shard's pages by calling `read` repeatedly, so that only one is in memory at a time."""
    rest = None
    while rest is None or len(rest) > 0:
        message, rest = read(rest)
        yield message
