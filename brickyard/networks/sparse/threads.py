"""Running jobs in parallel on torch's own threads.

Torch's threads busy-wait for a while after each operation, so a separate thread pool would find the cores taken.
"""

import ctypes
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

Job = TypeVar("Job")
Result = TypeVar("Result")
Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
# Calls a function on each thread of the OpenMP that torch was linked with, and waits for them. Not every build has it.
on_torchs_threads = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
_plain_threads = ThreadPoolExecutor(thread_name_prefix="convolutions")


def together(work: Callable[[Job], Result], jobs: list[Job]) -> list[Result]:
    """Run `work` on the jobs in parallel, and return the results in order. `work` should release the GIL."""
    if len(jobs) == 1:
        return [work(jobs[0])]
    if on_torchs_threads is None:
        return list(_plain_threads.map(work, jobs))
    results = [Future[Result]() for _ in jobs]
    waiting = iter(list(zip(jobs, results, strict=True)))

    def take_jobs(_: None) -> None:
        for job, result in waiting:
            try:
                result.set_result(work(job))
            except BaseException as error:  # ctypes would print it and carry on
                result.set_exception(error)

    on_torchs_threads(Callback(take_jobs), None, torch.get_num_threads(), 0)
    return [result.result() for result in results]


def shares(count: int, least: int) -> list[slice]:
    """Split `count` items into one slice for each parallel job.

    `least` is the smallest number of items for which it is worth waking a thread.
    """
    jobs = max(1, min(torch.get_num_threads(), count // least))
    return [slice(count * job // jobs, count * (job + 1) // jobs) for job in range(jobs)]
