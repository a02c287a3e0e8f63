"""Moves a shard's contents to and from the driver without the object store.

Ray frees stored objects only once a second, so pages that went through it would leave both processes mapping as much
of it as they can move in that time. Values under 100 KB travel in the call itself, so a page goes in such pieces.
"""

PIECES = 16


def split(page: bytes) -> list[bytes]:
    """Cut a page into `PIECES` pieces of about equal size."""
    size = -(-len(page) // PIECES)
    return [page[piece * size : (piece + 1) * size] for piece in range(PIECES)]
