"""Ends processes that this one started, together with all that they started in turn."""

import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

EXIT_SECONDS = 10.0


def with_descendants(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    """Return the processes, their children, and so on down."""
    family = set(processes)
    for process in list(family):
        with suppress(psutil.Error):
            family.update(process.children(recursive=True))
    return family


def kill_trees(processes: Iterable[psutil.Process]) -> None:
    """Kill the processes and their descendants, and wait until they have ended.

    All are suspended first. Otherwise one could start a child just before it dies, and that child would be missed.
    """
    suspended: set[psutil.Process] = set()
    found = {process for process in processes if _is_alive(process)}
    while found:
        for process in found:
            with suppress(psutil.Error):
                process.suspend()
        suspended |= found
        found = with_descendants(found) - suspended
    for process in suspended:
        with suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + EXIT_SECONDS
    while any(map(_is_alive, suspended)) and time.monotonic() < deadline:
        time.sleep(0.02)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
