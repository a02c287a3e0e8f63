"""Helpers that run Brickyard's commands in other processes, as a user does. The tests use them too."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import psutil

from brickyard import TrainedRun
from brickyard.runs.logs import read_lines

LAUNCH = [sys.executable, str(Path(__file__).resolve().parents[1] / "launch.py")]
Status = dict[str, Any]  # what `status --json` prints
T = TypeVar("T")


def brickyard(*arguments: object) -> str:
    """Run a command that must succeed, and return its output."""
    return subprocess.run([*LAUNCH, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout


def assignments(settings: dict[str, Any]) -> list[str]:
    """Turn settings into the command line's `--set` options."""
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


def role(status: Status, name: str) -> list[Status]:
    """Return the workers in a status that have this role: `actor`, `replay` or `learner`."""
    return [worker for worker in status["workers"] if worker["role"] == name]


class Driver:
    """Runs `train` or `resume` in the background, and reads the run's folder. Leaving a `with` block kills it."""

    def __init__(self, folder: Path, *arguments: object, cwd: Path | None = None, launch: Sequence[str] = ()) -> None:
        self.folder = folder
        self._log = folder.with_name(f"{folder.name}.log")
        self._log.parent.mkdir(parents=True, exist_ok=True)
        self._stale_status = self._status_time()
        with self._log.open("w") as log:
            command = [*(launch or LAUNCH), *map(str, arguments)]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=cwd, start_new_session=True)

    @classmethod
    def train(cls, folder: Path, *arguments: object, cwd: Path | None = None) -> Self:
        return cls(folder, "train", *arguments, "--out", folder, cwd=cwd)

    @classmethod
    def resume(cls, folder: Path, *arguments: object) -> Self:
        return cls(folder, "resume", folder, *arguments)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    @property
    def output(self) -> str:
        return self._log.read_text()

    def status(self) -> Status:
        return TrainedRun(self.folder).status

    def metrics(self) -> list[dict[str, Any]]:
        return TrainedRun(self.folder).metrics

    def events(self, kind: str) -> list[dict[str, Any]]:
        return [event for event in read_lines(self.folder / "events.jsonl") if event["kind"] == kind]

    def until(self, condition: Callable[[Status], T], seconds: float = 180) -> Status:
        """Wait for a status that meets the condition, and return it. One left by an earlier driver is ignored."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            exited = self.process.poll() is not None
            if self._status_time() != self._stale_status and condition(status := self.status()):
                return status
            if exited:
                raise RuntimeError(f"the driver exited with {self.process.returncode}:\n{self.output}")
            time.sleep(0.1)
        raise TimeoutError(f"not within {seconds} s:\n{self.status()}\n{self.output}")

    def until_learning(self, actors: int) -> Status:
        """Wait until this many actors have played and the learner has made further updates."""
        first = self.until(lambda status: sum(w["steps"] > 0 for w in role(status, "actor")) == actors)
        return self.until(lambda status: status["updates"] > first["updates"] and status["steps"] > first["steps"])

    def finish(self, exit_status: int = 0, seconds: float = 300) -> Status:
        """Wait for the driver to exit, check its exit status, and return the run's last status."""
        if self.process.wait(seconds) != exit_status:
            raise RuntimeError(f"the driver exited with {self.process.returncode}:\n{self.output}")
        return self.status()

    def stop(self) -> Status:
        brickyard("stop", self.folder)
        return self.finish()

    def descendants(self) -> list[psutil.Process]:
        return psutil.Process(self.process.pid).children(recursive=True)

    def _status_time(self) -> int | None:
        with suppress(FileNotFoundError):
            return (self.folder / "status.json").stat().st_mtime_ns
        return None


def survivors(processes: list[psutil.Process], seconds: float) -> list[psutil.Process]:
    """Wait up to `seconds` for the processes to end, and return those that still run.

    A zombie counts as ended, because a container without an init process lists it for ever.
    """
    deadline = time.monotonic() + seconds
    while True:
        alive = []
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process)
        if not alive or time.monotonic() > deadline:
            return alive
        time.sleep(0.2)
