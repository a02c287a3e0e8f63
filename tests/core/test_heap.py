"""Freed memory is used again, in a process that asks for that and in one that is started as a worker is."""

import os
import platform
import subprocess
import sys

import pytest

from brickyard.cluster.fork_server import WORKER_ENVIRONMENT

ASKS = "from brickyard.core.heap import reuse_freed_memory; reuse_freed_memory()"
FAULTS_OF_A_SECOND_ROUND = """
import resource, threading

def work():
    for _ in range(2):
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        buffers = [b"x" * 20_000_000 for _ in range(8)]
        del buffers
    print(resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before)

threading.Thread(target=work).start()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
@pytest.mark.parametrize(("start", "variables"), [(ASKS, {}), ("", WORKER_ENVIRONMENT)], ids=["asks", "worker"])
def test_a_second_thread_keeps_the_pages_of_its_last_batch(start, variables):
    command = [sys.executable, "-c", start + FAULTS_OF_A_SECOND_ROUND]
    assert int(subprocess.check_output(command, env=os.environ | variables)) < 20  # of 39,000 pages
