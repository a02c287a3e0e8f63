"""Running a sweep's trials, a few at a time."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch

from brickyard.api.launcher import BackendChoice
from brickyard.api.start_signals import handling_stop_signals
from brickyard.cli.trials import Trial
from brickyard.core.files import write_atomically
from brickyard.reports import wording
from brickyard.reports.display import PLAIN_LINE_SECONDS
from brickyard.runs.checkpoints import latest_checkpoint
from brickyard.runs.config import to_toml
from brickyard.training.commands import Command
from brickyard.training.ending import limit_met

VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


class Sweep:
    """Runs each unfinished trial in its own process, up to `jobs` at a time."""

    def __init__(self, trials: list[Trial], backend: BackendChoice, jobs: int, say: Callable[[str], None]) -> None:
        self._backend = backend
        self._say = say
        self._waiting = [trial for trial in trials if not _is_done(trial)]
        self._running: list[Trial | None] = [None] * max(1, min(jobs, len(self._waiting)))
        self._failures: list[str] = []
        self._stopping = False
        say(f"{len(trials)} runs, {len(trials) - len(self._waiting)} finished already; {len(self._running)} at a time")

    def run(self) -> list[str]:
        """Run the trials, and return a message for each one that failed. A failure does not stop the others.

        A stop signal makes the running trials save a checkpoint and end.
        """
        shown_at = time.monotonic()
        with handling_stop_signals(lambda *_: self._stop()):
            while any(self._running) or (self._waiting and not self._stopping):
                for slot, trial in enumerate(self._running):
                    if trial and not _is_under_way(trial):
                        self._running[slot] = None
                        self._conclude(trial)
                    elif not trial and self._waiting and not self._stopping:
                        self._running[slot] = self._start(self._waiting.pop(0), slot)
                if time.monotonic() - shown_at >= 3 * PLAIN_LINE_SECONDS:
                    shown_at = time.monotonic()
                    self._show_progress()
                time.sleep(0.2)
        if self._stopping:
            self._say("stopped; the same command goes on from here")
        return self._failures

    def _start(self, trial: Trial, slot: int) -> Trial:
        """Start or resume the trial in this slot, unless it is running already."""
        if trial.folder.is_live():  # left by a sweep that was killed
            self._say(f"{trial.name}: still running")
            return trial
        trial.log.parent.mkdir(parents=True, exist_ok=True)
        where = ["--local"] if self._backend.local else ["--address", self._backend.address or "local"]
        if trial.folder.holds_a_run:
            trial.folder.write_config(to_toml(trial.settings))
            arguments = ["resume", trial.folder.path, *where]
        else:
            write_atomically(config := trial.log.with_suffix(".toml"), to_toml(trial.settings).encode())
            arguments = ["train", config, "--out", trial.folder.path, *where]
        self._say(f"{trial.name}: {'resuming' if trial.folder.holds_a_run else 'starting'}")
        with trial.log.open("a") as log:
            trial.command = Command(
                list(arguments), Path.cwd(), log, _own_gpu(slot) if self._backend.address is None else None
            )
        # Give each slot its own share of the CPUs, to which the run then sizes itself.
        if self._backend.address is None and hasattr(os, "sched_setaffinity"):
            cpus = sorted(os.sched_getaffinity(0))
            with suppress(OSError):
                os.sched_setaffinity(trial.command.process.pid, cpus[slot % len(cpus) :: len(self._running)])
        return trial

    def _stop(self) -> None:
        self._stopping = True
        for slot, trial in enumerate(self._running):
            if trial and trial.command:
                trial.command.process.terminate()
            else:
                self._running[slot] = None

    def _conclude(self, trial: Trial) -> None:
        """Report how a trial ended. One that an earlier sweep started is queued again if it is unfinished."""
        if trial.command is None and not _is_done(trial):
            self._waiting.insert(0, trial)
        elif trial.command and (said := trial.command.outcome().get("error")) and not self._stopping:
            self._failures.append(f"{trial.name}: {said} (see {trial.log})")
            self._say(f"failed: {self._failures[-1]}")
        elif "steps" in (status := trial.folder.status()):
            self._say(f"{trial.name}: {status['state']} ({status['reason']}) | {wording.progress_line(status)}")

    def _show_progress(self) -> None:
        for trial in filter(None, self._running):
            if "steps" in (status := trial.folder.status()):
                self._say(f"{trial.name}: {wording.progress_line(status)} | {wording.score_line(status)}")


def _own_gpu(slot: int) -> dict[str, str]:
    """Return the environment variable that gives this slot one of the machine's GPUs, assigned round-robin.

    Without it, every run would use the first GPU. With fewer than two GPUs the result is empty.
    """
    if (count := torch.cuda.device_count()) < 2:
        return {}
    named = os.environ.get(VISIBLE_GPUS)
    return {VISIBLE_GPUS: named.split(",")[slot % count] if named else str(slot % count)}


def _is_done(trial: Trial) -> bool:
    """Return whether the trial is not running and its last checkpoint meets a limit, as `resume` would judge it."""
    checkpoint = None if trial.folder.is_live() else latest_checkpoint(trial.folder.checkpoints, lambda _: None)
    return bool(checkpoint and limit_met(trial.settings, checkpoint.totals))


def _is_under_way(trial: Trial) -> bool:
    return trial.command.process.poll() is None if trial.command else trial.folder.is_live()
