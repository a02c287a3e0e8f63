"""Finding the data files that an environment needs on other nodes.

These are the files that it is seen to read, and those listed in `env.files`.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from brickyard.core.errors import BadInput

MAX_BYTES = 400_000_000  # Ray refuses an upload of 500 MiB
_watching: list[set[str]] = []


@contextmanager
def noticing_reads() -> Iterator[set[str]]:
    """Collect the paths that Python opens for reading in this block. Files that a C library opens are not seen."""
    _listen()
    _watching.append(paths := set[str]())
    try:
        yield paths
    finally:
        _watching.pop()


def named_files(names: Iterable[str], folder: Path) -> list[Path]:
    """Return every file that `env.files` covers, relative to `folder`, which holds the user's modules."""
    files: set[Path] = set()
    for name in names:
        path = Path(os.path.normpath(folder / name))
        if not path.exists():
            raise BadInput(f"env.files names {name}, and there is no {path}")
        if not path.is_relative_to(folder):
            raise BadInput(f"env.files names {name}, which is outside {folder}; put it, or a link to it, inside")
        files |= _files_in(path)
    if (size := _bytes(files)) > MAX_BYTES:
        raise BadInput(
            f"env.files holds {size / 1e6:,.0f} MB, past {MAX_BYTES / 1e6:.0f}; put the data on a shared disk"
        )
    return sorted(file.relative_to(folder) for file in files)


def noticed_files(read: Iterable[str], folder: Path) -> list[Path]:
    """Return the data files under `folder` that were `read`, and others like them, relative to `folder`.

    A trial of the environment may read only some of a folder's files, but a worker that lists the folder must find them
    all. So each file brings along all others with its suffix: those beside it if it is directly in `folder`, and
    otherwise those anywhere under the same top-level subfolder. If the total exceeds `MAX_BYTES`, the result is empty.
    """
    libraries = [path for path in map(Path, sys.path) if path != folder and path.is_relative_to(folder)]
    files = {
        path
        for path in map(Path, read)
        if path.is_relative_to(folder) and path.suffix not in (".py", ".pyc") and path.is_file()
        if not any(path.is_relative_to(library) for library in libraries if "site-packages" in library.parts)
    }
    for top, suffix in {(file.relative_to(folder).parts[:-1][:1], file.suffix) for file in files}:
        near = _files_in(folder / top[0]) if top else folder.iterdir()
        files |= {path for path in near if path.suffix == suffix and path.is_file()}
    return sorted(file.relative_to(folder) for file in files) if _bytes(files) <= MAX_BYTES else []


@cache
def _listen() -> None:
    """Install the audit hook. This happens only once, because such a hook cannot be removed."""
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if _watching and event in ("open", "sqlite3.connect") and isinstance(arguments[0], str | bytes | os.PathLike):
        reads = event != "open" or arguments[2] & os.O_ACCMODE == os.O_RDONLY
        for paths in _watching if reads else ():
            paths.add(os.path.abspath(os.fsdecode(arguments[0])))  # noqa: PTH100 (links must stay as they are)


def _files_in(path: Path) -> set[Path]:
    return {path} if path.is_file() else {Path(top, name) for top, _, names in os.walk(path) for name in names}


def _bytes(files: Iterable[Path]) -> int:
    return sum(file.stat().st_size for file in files)
