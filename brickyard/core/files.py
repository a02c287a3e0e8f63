"""Writes files so that a crash leaves the old content or the new, never a mixture."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from brickyard.core.errors import BadInput


def write_atomically(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Replace the file's content in one step. A `durable` write waits for the disk, and so survives a power cut."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any, *, durable: bool = True) -> None:
    write_atomically(path, json.dumps(value, indent=1).encode() + b"\n", durable=durable)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield an empty file to write, which replaces `path` if the block succeeds.

    This is for a file that the user named, so a path that cannot be written raises BadInput.
    """
    if path.is_dir():
        raise BadInput(f"{path} is a folder; name a file")
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(b"")
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from error
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
