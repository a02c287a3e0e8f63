"""Measures how busy a node is, and how many of its CPUs are left to the learner."""

import math
import os
import time

import psutil

MEMORY_SECONDS = 3.0
FREE_TO_TAKE, FREE_TO_KEEP = 0.9, 0.8  # how much of a CPU must be free to add a thread, and to keep one


def smoothed(before: float, cpu_seconds: float, seconds: float) -> float:
    """Update a moving average of how many CPUs are in use, with `cpu_seconds` used over the last `seconds`.

    It goes by CPU time, which unlike busy time does not grow when others crowd a process.
    """
    kept = math.exp(-seconds / MEMORY_SECONDS)
    return kept * before + (1 - kept) * cpu_seconds / seconds


def whole_cpus(before: int, free: float) -> int:
    """Round a number of free CPUs to a number of threads, staying at `before` if that is close.

    Only a CPU that is all but free counts: whenever one thread is interrupted, the others wait for it.
    """
    least, most = (math.floor(free + 1 - share) for share in (FREE_TO_TAKE, FREE_TO_KEEP))
    return max(1, least, min(before, most))


class SpareCpus:
    """Tracks how many CPUs the learner may use."""

    def __init__(self, allotted: int) -> None:
        self._allotted = allotted
        self._count = 1
        self._idle = 0.0
        self._read_at, self._idle_seconds = time.monotonic(), _idle_seconds()

    def count(self, own_load: float, actors_load: float) -> int:
        """Return the CPUs that the actors leave of the allotment, or fewer if other programs are using them."""
        if (seconds := time.monotonic() - self._read_at) >= 0.25:
            before, self._read_at, self._idle_seconds = self._idle_seconds, time.monotonic(), _idle_seconds()
            self._idle = smoothed(self._idle, self._idle_seconds - before, seconds)
            self._count = whole_cpus(self._count, min(self._allotted - actors_load, self._idle + own_load))
        return self._count


class NodeLoad:
    """Tracks how busy the CPUs are that this process may run on."""

    def __init__(self) -> None:
        self._read_at, self._idle_seconds = time.monotonic(), _idle_seconds()

    def share(self) -> float:
        """Return the share of those CPUs' time that any program has used since the last call."""
        then, before, self._read_at, self._idle_seconds = (
            self._read_at,
            self._idle_seconds,
            time.monotonic(),
            _idle_seconds(),
        )
        return max(0.0, 1 - (self._idle_seconds - before) / (self._read_at - then) / len(_allowed_cpus()))


def _allowed_cpus() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def _idle_seconds() -> float:
    """Return the total idle time of the CPUs that this process may run on."""
    allowed = _allowed_cpus()
    return sum(times.idle for cpu, times in enumerate(psutil.cpu_times(percpu=True)) if cpu in allowed)
