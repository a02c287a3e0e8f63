"""Temporary folders that a later run removes if their owner is killed before it can."""

import fcntl
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PREFIX = "brickyard-"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a private temporary folder. A locked file in it shows that its owner is alive."""
    with tempfile.TemporaryDirectory(prefix=PREFIX) as folder, Path(folder, ".locking").open("w") as lock:
        with suppress(OSError):  # where there are no locks the folder stays unmarked, and no other run removes it
            fcntl.flock(lock, fcntl.LOCK_EX)
            Path(lock.name).rename(_marker(Path(folder)))  # only now, so that it is never found unlocked
        yield Path(folder)


def clear_abandoned_scratch() -> None:
    """Remove the folders of `scratch_folder` that this user's dead processes left on this machine."""
    with suppress(OSError):
        for folder in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
            with suppress(OSError):  # it has no marker, or its owner holds the lock
                if folder.lstat().st_uid == os.getuid():
                    with _marker(folder).open("r+") as lock:
                        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        shutil.rmtree(folder)


def _marker(folder: Path) -> Path:
    """Return the path of the locked file. It names the machine, as a shared disk may not pass locks between them."""
    return folder / f".in-use-on-{socket.gethostname()}"
