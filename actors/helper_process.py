"""Running a vector of environments in a child process, for simulators that allow only one instance per process."""

import multiprocessing
import pickle
import random
import subprocess
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from brickyard.actors.seeding import seed_globals
from brickyard.actors.time_step import Environments, Seed, TimeStep
from brickyard.core.errors import RunFailed
from brickyard.core.spaces import Spaces
from brickyard.core.stalls import calls_the_environment
from brickyard.core.user_code import OUR_ROOT, script_objects

# The start methods of multiprocessing would either run the user's script again or inherit the open simulator.
START = "import sys; sys.path[:] = sys.argv[2:]; import brickyard.actors.helper_process as h; h.serve(int(sys.argv[1]))"
CLOSING_SECONDS = 30.0


class EnvironmentsElsewhere:
    """A proxy for the environments that `make(*arguments)` builds in a child process. Calls go through a pipe."""

    spaces: Spaces
    rows: int
    batched: bool

    def __init__(self, make: Callable[..., Environments], *arguments: Any) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", START, str(theirs.fileno()), *sys.path, str(OUR_ROOT)],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=0,  # keep Ctrl-C from the child, which the driver still needs while it stops
            )
        try:
            self._call(script_objects.pickled(), random.getrandbits(32), make, arguments)
        except BaseException:
            self.close()
            raise

    def reset(self, seed: Seed) -> np.ndarray:
        return self._call("reset", seed)

    def step(self, actions: np.ndarray, which: np.ndarray | None = None) -> TimeStep:
        return self._call("step", actions, which)

    def restart(self, rows: np.ndarray) -> np.ndarray:
        return self._call("restart", rows)

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._call("ask", function, *arguments)

    def set_progress(self, share: float) -> bool:
        return self._call("set_progress", share)

    def close(self) -> None:
        self._pipe.close()
        try:
            self._process.wait(CLOSING_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    @calls_the_environment
    def _call(self, *message: Any) -> Any:
        try:
            self._pipe.send(message)
            result = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise RunFailed(f"the environment's process ended, with status {self._process.wait()}") from None
        if isinstance(result, Exception):
            raise result
        answer, self.spaces, self.rows, self.batched = result
        return answer


def serve(descriptor: int) -> None:
    """Run the child process: build the environments, then answer calls until the parent closes the pipe or dies."""
    pipe, envs = Connection(descriptor), None
    with suppress(EOFError, ConnectionError):
        while message := pipe.recv():
            try:
                if envs is None:
                    objects, seed, make, arguments = message
                    script_objects.adopt(objects)
                    seed_globals(seed)
                    envs, answer = make(*arguments), None
                    seed_globals(seed + 1)  # making it may have imported torch, or set a seed of its own
                else:
                    answer = getattr(envs, message[0])(*message[1:])
            except Exception as error:
                pipe.send(_portable(error))
            else:
                pipe.send((answer, envs.spaces, envs.rows, envs.batched))
    if envs:
        envs.close()


def _portable(error: Exception) -> Exception:
    """Return a copy of the error that survives pickling, with the current traceback attached as a note."""
    account = traceback.format_exc()
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(repr(error))
    error.add_note(account)
    return error
