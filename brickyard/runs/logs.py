"""Writing and reading a run's append-only log files: metrics, episodes, evaluations and events."""

import csv
import errno
import io
import json
import os
import sys
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from brickyard.core.errors import BadInput

METRICS, EPISODES, EVALUATIONS, EVENTS = "metrics.jsonl", "episodes.csv", "evaluations.jsonl", "events.jsonl"
EPISODE_COLUMNS = ("steps", "score", "length", "epsilon", "actor", "truncated", "headline", "seconds")


def whole_lines(path: Path) -> str:
    """Return a log's text without any half-written last line, or "" if the file does not exist yet."""
    return path.read_text("utf-8-sig", errors="replace").rpartition("\n")[0] if path.exists() else ""


def read_lines(path: Path, needs: tuple[str, ...] = (), side_file: bool = False) -> list[dict[str, Any]]:
    """Read a JSON Lines log, in which each line must have a number under every key in `needs`.

    A damaged line raises `BadInput`, or is skipped if `side_file` is true.
    """
    lines = []
    for number, text in enumerate(whole_lines(path).split("\n"), 1):
        try:
            if text.strip():
                lines.append((line := dict(json.loads(text))) | {key: line[key] + 0 for key in needs})
        except (ValueError, TypeError, KeyError) as error:
            if not side_file:
                raise BadInput(f"{path} is damaged at line {number}: {error!r}") from error
    return lines


def read_evaluations(folder: Path) -> list[dict[str, Any]]:
    return read_lines(folder / EVALUATIONS, ("steps", "seconds", "mean"), side_file=True)


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue()


class Logs:
    """Appends to the log files in a run's folder."""

    def __init__(self, folder: Path, sizes: Mapping[str, int], info_keys: tuple[str, ...] = ()) -> None:
        """Cut the metrics and episodes back to the `sizes`, in bytes, that a checkpoint recorded.

        Whatever was written after that is moved to `rolled-back/`.
        """
        self._folder = folder
        self._info_keys = info_keys
        for name in (METRICS, EPISODES):
            self._roll_back(name, sizes.get(name, 0))
        for name in (EVALUATIONS, EVENTS):  # these are kept whole, except for a line that a crash cut short
            self._roll_back(name, sys.maxsize)
        if (folder / EPISODES).stat().st_size == 0:
            self._append(EPISODES, as_csv([[*EPISODE_COLUMNS, *(f"info/{key}" for key in info_keys)]]))

    def sizes(self) -> dict[str, int]:
        return {name: (self._folder / name).stat().st_size for name in (METRICS, EPISODES)}

    def metrics(self, line: Mapping[str, Any]) -> None:
        self._append(METRICS, json.dumps(line, allow_nan=False) + "\n")

    def episodes(self, episodes: np.ndarray, actor: int, steps_before: int, seconds: float) -> None:
        """Add a row for each episode of an actor's report. They are formatted all at once, as they may be many."""
        if not len(episodes):
            return
        own = (episodes[name] for name in ("score", "length", "epsilon", "truncated", "scored"))
        cells = np.empty((len(episodes), 6 + len(self._info_keys)), object)
        for index, column in enumerate([steps_before + episodes["at_step"], *own, *episodes["info"].T]):
            cells[:, index] = column
        row = f"%d,%r,%d,%.6g,{actor},%d,%d,{seconds:.1f}{',%r' * len(self._info_keys)}\n"
        self._append(EPISODES, (row * len(cells) % tuple(cells.ravel())).replace("nan", ""))

    def evaluation(self, line: Mapping[str, Any]) -> None:
        self._append(EVALUATIONS, json.dumps(line) + "\n")

    def event(self, event: Mapping[str, Any]) -> None:
        self._append(EVENTS, json.dumps({"time": datetime.now(UTC).isoformat(timespec="milliseconds"), **event}) + "\n")

    def _append(self, name: str, text: str) -> None:
        if text:
            with (self._folder / name).open("ab", buffering=0) as file:
                size, data = file.tell(), text.encode()
                if file.write(data) != len(data):
                    file.truncate(size)  # half a line would spoil the next one too
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), file.name)

    def _roll_back(self, name: str, size: int) -> None:
        """Truncate a log to `size` bytes, and append what was cut off to the file of that name in `rolled-back/`.

        A log that is shorter than `size` is truncated to its last whole line.
        """
        with (self._folder / name).open("a+b") as file:
            if file.seek(0, os.SEEK_END) < size:  # a power cut took the end, perhaps in the middle of a line
                file.seek(0)
                size = file.read().rfind(b"\n") + 1
            file.seek(size)
            if tail := file.read():
                (self._folder / "rolled-back").mkdir(exist_ok=True)
                with (self._folder / "rolled-back" / name).open("ab") as kept:
                    kept.write(tail.rstrip(b"\n") + b"\n")
                file.truncate(size)
