"""Runs one of our own commands in another process, which leaves its outcome in a file."""

import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from brickyard.core.process_variables import same_imports
from brickyard.core.user_code import script_objects

OUTCOME_VARIABLE = "BRICKYARD_OUTCOME_FD"


class Command:
    """Holds a `brickyard` command that runs in a process of its own."""

    def __init__(
        self, arguments: list[object], cwd: Path, log: IO | None = None, variables: dict[str, str] | None = None
    ) -> None:
        """Start the command. It imports what this process does, and gets no signal meant for this process's group."""
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `outcome`)
        pickle.dump(script_objects.pickled(), self._file)  # the command reads these, then writes its outcome
        self._file.seek(0)
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "brickyard", *map(str, arguments)],
            cwd=cwd,
            env=os.environ | (variables or {}) | same_imports() | {OUTCOME_VARIABLE: str(self._file.fileno())},
            stdin=subprocess.DEVNULL,
            stdout=log or subprocess.DEVNULL,
            stderr=log or subprocess.DEVNULL,
            pass_fds=[self._file.fileno()],
            process_group=0,
        )

    def kill(self) -> None:
        """Kill the command and its children."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.outcome()

    def outcome(self) -> dict[str, Any]:
        """Wait for the command to end. Return a dict with its `result`, if it has one, or its `error`."""
        status = self.process.wait()
        with self._file as file, suppress(ValueError):  # it died before it could say
            file.seek(0)
            if (outcome := json.load(file)) or not status:
                return outcome
        return {"error": f"exit status {status}"}


@contextmanager
def leaving_outcome() -> Iterator[dict[str, Any]]:
    """Yield a dict whose content goes back to the `Command` that started this process, if one did."""
    descriptor, outcome = os.environ.pop(OUTCOME_VARIABLE, None), dict[str, Any]()
    if descriptor is None:
        yield outcome
        return
    with os.fdopen(int(descriptor), "r+b") as file:
        script_objects.adopt(pickle.load(file))
        file.seek(0)
        file.truncate()
        try:
            yield outcome
        finally:
            file.write(json.dumps(outcome).encode())
