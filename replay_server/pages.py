"""A shard's contents in pieces, for a checkpoint."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

PAGE_BYTES = 2**20


class Page(NamedTuple):
    message: bytes
    rest: range  # the keys still to be read


def pages(read: Callable[[range | None], Page]) -> Iterator[bytes]:
    """One page is in memory at a time."""
    rest = None
    while rest is None or len(rest) > 0:
        message, rest = read(rest)
        yield message
