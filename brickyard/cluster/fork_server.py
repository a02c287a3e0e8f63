"""Forks the workers of a run's own Ray from one process that has done their imports.

Imports are most of a worker's start and of its memory. The server does them once, as the driver starts, and never runs
anything else, so it has no threads and no CUDA. `fork_client.py` takes the place of Ray's script that starts a worker.
"""

import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

import psutil

from brickyard.cluster.process_trees import kill_trees
from brickyard.core.heap import MMAP_THRESHOLD_BYTES, TOP_PAD_BYTES, TRIM_THRESHOLD_BYTES
from brickyard.core.scratch import scratch_folder
from brickyard.core.user_code import OUR_ROOT
from brickyard.training.resources import can_fork_workers

# Ray 2.55 would hide the GPUs from every worker that holds none, whatever `cluster.hide_gpus` says.
RAY_LEAVES_GPUS_VISIBLE = {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
WORKER_ENVIRONMENT = {
    **RAY_LEAVES_GPUS_VISIBLE,
    "MALLOC_MMAP_THRESHOLD_": str(MMAP_THRESHOLD_BYTES),
    "MALLOC_TRIM_THRESHOLD_": str(TRIM_THRESHOLD_BYTES),
    "MALLOC_TOP_PAD_": str(TOP_PAD_BYTES),
}
LONGEST_FOLDER_BYTES = 80  # the path of a socket in it must stay under 108
MODULES = (
    "ray._private.workers.default_worker",
    "brickyard.actors.actor",
    "brickyard.actors.opening",
    "brickyard.algorithms.registry",
    "brickyard.cluster.learner_loop",
    "brickyard.cluster.queue_host",
    "brickyard.networks.tracing.kernels",
    "brickyard.replay_server.server",
)


class ForkServer(NamedTuple):
    """A running fork server, as the driver holds it."""

    socket_path: str
    process: subprocess.Popen


_serving = ContextVar[tuple[ForkServer, ExitStack] | None]("serving", default=None)


def worker_variables() -> dict[str, str]:
    """Return the environment variables for the workers of a run's own Ray."""
    return {**WORKER_ENVIRONMENT, "HOME": str(Path.home())}


@contextmanager
def serving_forks() -> Iterator[ForkServer | None]:
    """Run a fork server for the length of the block. Yield None if workers cannot be forked here.

    Within another such block it takes over that one's server, which can so be started before the driver's own imports.
    """
    with ExitStack() as stack:
        if earlier := _serving.get():
            server, ending = earlier
            _serving.set(None)
            stack.enter_context(ending.pop_all())
        elif can_fork_workers() and len(tempfile.gettempdirb()) <= LONGEST_FOLDER_BYTES:
            server = (ending := stack.enter_context(ExitStack())).enter_context(_started())
            stack.callback(_serving.reset, _serving.set((server, ending)))
        else:
            yield None
            return
        yield server


@contextmanager
def _started() -> Iterator[ForkServer]:
    with scratch_folder() as private:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(path := str(private / "forks"))
            listener.listen(socket.SOMAXCONN)
            server = subprocess.Popen(
                # The command line is long on purpose: Ray writes each worker's title over it.
                [sys.executable, "-m", __name__, str(listener.fileno()), *MODULES],
                stdin=subprocess.PIPE,  # the server exits when this closes, and so with this process
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # should it fail, Ray starts the workers itself, and they show any error
                pass_fds=[listener.fileno()],
                cwd=OUR_ROOT,
                env={"OMP_NUM_THREADS": "1", **os.environ, **worker_variables()},
                process_group=0,
            )
        with server:
            process = psutil.Process(server.pid)
            try:
                yield ForkServer(path, server)
            finally:
                kill_trees([process])


def _prepare(modules: list[str]) -> None:
    """Do what each worker would otherwise do for itself."""
    for module in modules:
        importlib.import_module(module)
    if not sys.modules["torch"].cuda.device_count():  # else this may initialise CUDA, which no worker could then use
        importlib.import_module("torch._dynamo")  # which any optimiser imports
    importlib.import_module("numba.core.registry").cpu_target.target_context.refresh()  # as any first kernel does


def _serve(listener: socket.socket) -> dict:
    """Fork a worker for each client. This returns only in a new worker, with its client's request."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        with listener.accept()[0] as client, client.makefile() as lines, suppress(OSError, ValueError):
            request = json.loads(lines.readline())
            # A worker that needs other variables is not forked, as they might have changed what the imports did.
            if request["variables"].items() <= os.environ.items() and os.fork() == 0:
                listener.close()
                with suppress(OSError):
                    client.sendall(b"forked")
                return request
    sys.exit()


def _become_worker(request: dict) -> None:
    """Turn this forked process into the Ray worker that the request describes."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setpgid(0, 0)  # Ray ends a worker's whole group
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.environ.update(request["environment"] | request["variables"])
    sys.modules["ray._raylet"].Config.initialize("")  # Ray read its variables when it was imported
    sys.argv = request["arguments"]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    gc.disable()
    _prepare(sys.argv[2:])
    gc.freeze()  # or each worker's first collection would copy every page
    gc.enable()
    _become_worker(_serve(socket.socket(fileno=int(sys.argv[1]))))
