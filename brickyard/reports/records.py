"""Reading a run's folder, live or finished, for a report."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from brickyard.actors.atari import starts_with_fire
from brickyard.core.errors import BadInput
from brickyard.runs.config import dotted, load_settings
from brickyard.runs.folder import RunFolder, Status
from brickyard.runs.logs import EPISODES, EVENTS, METRICS, read_evaluations, read_lines, whole_lines
from brickyard.runs.metrics import LEAST_SCORED

Line = dict[str, Any]


class Curve(NamedTuple):
    x: np.ndarray
    y: np.ndarray


@dataclass(frozen=True)
class Records:
    """Everything that a report needs from one run's folder."""

    name: str  # its path, as the user gave it
    settings: dict[str, Any]  # by their dotted keys
    sticky_actions: float | None
    status: Status
    metrics: list[Line]
    evaluations: list[Line]
    events: list[Line]
    episodes: np.ndarray  # [low-epsilon episodes, 3]: steps, seconds, score

    @property
    def solved(self) -> bool:
        return bool(self.status.get("solved"))

    @property
    def final_evaluation(self) -> Line | None:
        last = next((line for line in reversed(self.evaluations) if line.get("final")), None)
        return last if last and self.status.get("evaluation") is not None else None

    def result(self, evaluated: bool) -> Line | None:
        """Return the record whose `mean` is the run's result, or None unless the run has finished with a score.

        That is the final evaluation if `evaluated`, and otherwise the last status, with its training score as `mean`.
        """
        if self.status["state"] != "finished":
            return None
        if evaluated:
            return self.final_evaluation
        return None if self.status["score"] is None else self.status | {"mean": self.status["score"]}

    def curve(self, key: str, against: str) -> Curve:
        """Return the curve of a metric, or of `evaluation` or `score`, against `steps` or `seconds`.

        `evaluation/won` is the share of each evaluation's games that were won, and likewise for `drawn` and `lost`.
        The score's curve has a point for every episode that counts towards it.
        """
        if key == "score":
            totals, ends = np.cumsum([0, *self.episodes[:, 2]]), np.arange(1, len(self.episodes) + 1)
            fresh = np.searchsorted(steps := self.episodes[:, 0], (1 - self.settings["metrics.score_window"]) * steps)
            starts = np.maximum(
                ends - self.settings["metrics.score_games"], np.minimum(fresh, ends - LEAST_SCORED)
            ).clip(0)
            return Curve(self.episodes[:, int(against == "seconds")], (totals[ends] - totals[starts]) / (ends - starts))
        lines, key = (self.evaluations, "mean") if key == "evaluation" else (self.metrics, key)
        if (outcome := key.removeprefix("evaluation/")) != key:
            lines = [line | {key: line[outcome] / len(line["scores"])} for line in self.evaluations if outcome in line]
        points = sorted((line[against], line[key]) for line in lines if line.get(key) is not None)
        return Curve(*np.reshape(points, (-1, 2)).T)


def all_evaluated(runs: list[Records]) -> bool:
    """Return whether every finished run has a final evaluation, so that the runs can be compared by those."""
    return all(run.final_evaluation for run in runs if run.status["state"] == "finished")


def basis(evaluated: bool) -> str:
    return "final evaluations" if evaluated else "last training scores"


def read_runs(paths: list[Path]) -> list[Records]:
    """Read the runs at these paths. Each is a run's folder, or a folder of runs such as a sweep's."""
    names: dict[Path, str] = {}
    for path in paths:
        inside = [] if RunFolder(path).holds_a_run else [p for p in sorted(path.glob("*")) if RunFolder(p).holds_a_run]
        names |= {each.resolve(): str(each) if each.name else each.resolve().name for each in inside or [path]}
    return [_read(RunFolder.existing(path), name) for path, name in names.items()]


def _read(folder: RunFolder, name: str) -> Records:
    path = folder.path
    settings = dotted(load_settings(folder.config, {}))
    if missing := next((log for log in (METRICS, EPISODES) if not (path / log).is_file()), None):
        raise BadInput(f"{path} is not a whole run's folder: it has no {missing}")
    metrics, events = (
        read_lines(path / log, ("steps", "seconds"), side_file=log == EVENTS) for log in (METRICS, EVENTS)
    )
    evaluations, events = read_evaluations(path), [event for event in events if {"kind", "message"} <= event.keys()]
    rows = csv.DictReader(io.StringIO(whole_lines(path / EPISODES)))
    try:
        episodes = [
            [float(row[key]) for key in ("steps", "seconds", "score")] for row in rows if float(row["headline"])
        ]
    except (KeyError, TypeError, ValueError, csv.Error) as error:
        raise BadInput(f"{path / EPISODES} is damaged at line {rows.line_num}: {error!r}") from error
    sticky = folder.record().sticky_actions
    # Resolve `auto`, so that runs which start their episodes in the same way have the same setting.
    settings["atari.start"] = "fire" if starts_with_fire(sticky or 0, settings["atari.start"]) else "plain"
    return Records(name, settings, sticky, folder.status(), metrics, evaluations, events, np.reshape(episodes, (-1, 3)))
