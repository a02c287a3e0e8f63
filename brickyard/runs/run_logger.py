"""Writes and shows what a run says about itself. No failure to do so ends the run: training is worth more."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Literal, Protocol

import numpy as np

from brickyard.core.settings import Settings
from brickyard.runs.folder import RunFolder, Status
from brickyard.runs.loggers import Logger, TensorBoard, WeightsAndBiases, tagged
from brickyard.runs.logs import Logs
from brickyard.runs.metrics import Totals

EventKind = Literal[
    "start", "end", "learner", "scale", "fault", "replaced", "checkpoint", "evaluation", "note", "warning"
]


class Watcher(Protocol):
    """Shows a run's status and messages to the user, as the terminal's display does."""

    def show(self, status: Status) -> None: ...
    def say(self, kind: str, message: str) -> None: ...


class RunLogger:
    """Sends a run's events, metrics and status to its folder, its loggers and its watcher."""

    def __init__(self, folder: RunFolder, totals: Totals, logs: Logs, watcher: Watcher) -> None:
        self._folder = folder
        self._totals = totals
        self._watcher = watcher
        self._warnings: set[str] = set()
        self._loggers: list[Logger] = []
        self.logs = logs

    def open_loggers(self, settings: Settings) -> None:
        if settings.metrics.tensorboard:
            with self.surviving_the_disk():
                self._loggers.append(TensorBoard(self._folder.path, self._totals.steps))
        if settings.metrics.wandb_project:
            try:
                self._loggers.append(WeightsAndBiases(self._folder.path, settings))
            except Exception as error:
                self.warn(f"training goes on without Weights & Biases: {error}")

    def event(self, kind: EventKind, message: str, aloud: bool = True, **details: Any) -> None:
        """Add a line to `events.jsonl`, and show its message unless `aloud` is False."""
        if aloud:
            self._watcher.say(kind, message)
        position = {"seconds": round(self._totals.seconds, 2), "steps": self._totals.steps}
        with suppress(OSError):  # the event may be that the disk is full
            self.logs.event({**position, "kind": kind, "message": message, **details})

    def warn(self, message: str) -> None:
        self.event("warning", message)

    def warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            self.warn(message)

    def metrics(self, line: Mapping[str, Any]) -> None:
        with self.surviving_the_disk():
            self.logs.metrics(line)
        self._on_loggers(lambda logger: logger.scalars(_position(line), tagged(line)))

    def evaluation(self, line: Mapping[str, Any]) -> None:
        with self.surviving_the_disk():
            self.logs.evaluation(line)
        self._on_loggers(lambda logger: logger.scalars(_position(line), {"game/evaluation": line["mean"]}))

    def frames(self, pixels: np.ndarray) -> None:
        self._on_loggers(lambda logger: logger.image(self._totals.steps, "game/observation", pixels))

    def status(self, status: Status) -> None:
        self._watcher.show(status)
        with self.surviving_the_disk():
            self._folder.write_status(status)

    def close(self) -> None:
        self._on_loggers(lambda logger: logger.close())
        self._loggers = []

    @contextmanager
    def surviving_the_disk(self) -> Iterator[None]:
        """Turn an OSError in the block into one warning, so that training goes on."""
        try:
            yield
        except OSError as error:
            self.warn_once(f"cannot write to the run's folder ({error.strerror}); training goes on")

    def _on_loggers(self, action: Callable[[Logger], None]) -> None:
        """Apply the action to each logger, and drop any that fails for a reason other than the disk."""
        for logger in list(self._loggers):
            try:
                with self.surviving_the_disk():
                    action(logger)
            except Exception as error:
                self._loggers.remove(logger)
                self.warn(f"training goes on without {type(logger).__name__}: {error}")


def _position(line: Mapping[str, Any]) -> int:
    """Return where a line is plotted: at its steps, or in a run with no play at its updates."""
    return line["steps"] or line.get("updates", 0)
