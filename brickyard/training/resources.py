"""The CPUs and memory that this process may use, which can be far less than the machine has."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def can_fork_workers() -> bool:
    """Return whether a run's own Ray forks its workers, which then share the memory of their imports.

    A fork is safe only on Linux. Before 2.61 Ray fixes a worker's job when it is imported, so a forked one has none.
    """
    with suppress(metadata.PackageNotFoundError):
        return sys.platform == "linux" and [int(part) for part in metadata.version("ray").split(".")[:2]] >= [2, 61]
    return False


def usable_cpus() -> int:
    """Return how many CPUs this process may use: the least of its affinity mask, cgroup quotas and Slurm allocation."""
    limits: list[float] = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    quotas = [text.split() for text in _cgroup_values("", "cpu.max")]
    quotas += map(
        list, zip(*(_cgroup_values("cpu", f"cpu.cfs_{name}_us") for name in ("quota", "period")), strict=True)
    )
    limits += [int(quota) / int(period) for quota, period in quotas if quota.isdigit()]
    limits += _slurm("SLURM_CPUS_PER_TASK") + _slurm("SLURM_CPUS_ON_NODE")
    return max(1, int(min(limits)))


def usable_memory_bytes() -> int:
    """Return the least of the machine's available memory, this process's cgroup limits and its Slurm allocation."""
    ceilings = [*_cgroup_values("", "memory.max"), *_cgroup_values("memory", "memory.limit_in_bytes")]
    limits = [int(text) for text in ceilings if text.isdigit()]
    limits += [megabytes * 2**20 for megabytes in _slurm("SLURM_MEM_PER_NODE")]
    return min([psutil.virtual_memory().available, *limits])


def _slurm(variable: str) -> list[int]:
    text = os.environ.get(variable, "")
    return [int(text)] if text.isdigit() and int(text) > 0 else []


def _cgroup_values(controller: str, name: str) -> Iterator[str]:
    """Yield the text of the file `name` in this process's cgroup and in each of its ancestors.

    For cgroup v2, which has a single hierarchy, pass an empty `controller`.
    """
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for level in (group, *group.parents):
                if (file := CGROUPS / controller / level / name).exists():
                    yield file.read_text().strip()
