"""Environment variables for this process and for those that it starts."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from brickyard.core.user_code import OUR_ROOT

VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"  # CUDA reads it once, when a process first asks about GPUs
NO_GPUS = {VISIBLE_GPUS: ""}


def same_imports() -> dict[str, str]:
    """Return the variable with which another Python finds the modules that this one does."""
    folders = [str(Path(entry).absolute()) for entry in sys.path]
    if str(OUR_ROOT) not in folders:  # a clone's top, which goes first so that no other installed Brickyard wins
        folders.insert(0, str(OUR_ROOT))
    return {"PYTHONPATH": os.pathsep.join(folders)}


@contextmanager
def temporary_variables(variables: Mapping[str, str]) -> Iterator[None]:
    """Set variables in this process for the length of the block, and then put back what was there."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
