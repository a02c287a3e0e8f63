"""Writing files so that a crash leaves the old content or the new, never a mixture."""

import json
import os
from pathlib import Path
from typing import Any


def write_atomically(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Replace `path`. A durable write also survives a power cut, at the price of waiting for the disk."""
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
