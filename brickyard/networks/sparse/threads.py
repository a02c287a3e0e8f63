"""Sharing jobs among torch's own threads.

After each operation of torch's they spin for a while, so threads of ours would find the cores taken.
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
    """`map`, for work that lets go of the GIL."""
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
    return [result.result(timeout=0) for result in results]


def shares(count: int, least: int) -> list[slice]:
    """So many things split among torch's threads, or among fewer, so that each has at least `least`."""
    threads = max(1, min(torch.get_num_threads(), count // least))
    return [slice(count * thread // threads, count * (thread + 1) // threads) for thread in range(threads)]
