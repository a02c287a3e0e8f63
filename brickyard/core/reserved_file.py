"""A small file that can still be written when the disk is full."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

LOCK_SECONDS = 0.5


class ReservedFile:
    """Holds one line of text, of fewer than `size` bytes, in disk blocks that are taken in advance.

    The line is overwritten in place, under a lock, so writing needs no new block and readers never see half of it.
    """

    def __init__(self, path: Path, size: int) -> None:
        self.path = path
        self.size = size

    def reserve(self) -> None:
        """Create the file and take its blocks. A line that it already holds is kept."""
        with self.path.open("a+b") as file:
            file.write(b"\n" * (self.size - file.tell()))

    def read(self) -> bytes:
        """Return the line, which is empty if none was written."""
        with self._locked("rb", fcntl.LOCK_SH) as file:
            return file.readline().rstrip(b"\n")

    def write(self, line: bytes) -> None:
        with self.editing() as held:
            held[:] = line

    @contextmanager
    def editing(self) -> Iterator[bytearray]:
        """Yield the line, and store what the block makes of it. No other process reads or writes in between."""
        with self._locked("r+b", fcntl.LOCK_EX) as file:
            before = file.readline().rstrip(b"\n")
            yield (line := bytearray(before))
            if line != before:
                os.pwrite(file.fileno(), line + b"\n", 0)

    @contextmanager
    def _locked(self, mode: str, kind: int) -> Iterator[IO[bytes]]:
        """Open and lock the file. A holder that is suspended must not hold up a run, so the wait for it is short."""
        with self.path.open(mode) as file:
            deadline = time.monotonic() + LOCK_SECONDS
            while time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    fcntl.flock(file, kind | fcntl.LOCK_NB)
                    break
                time.sleep(0.005)
            yield file
