"""Exports a run's metrics through Ray, so that Prometheus sees them as `ray_brickyard_NAME{run="..."}`."""

import re

from ray.util.metrics import Gauge

from brickyard.runs.folder import Status

DESCRIPTIONS = {
    "score": "Mean score of the recent episodes of the least exploring environments",
    "steps": "Agent steps over the whole run",
    "steps_per_second": "Agent steps a second",
    "samples_per_second": "Samples learnt from a second",
    "replay_size": "Steps in the replay",
    "replay_capacity": "Steps that the replay may hold",
    "replay_bytes": "Memory of the replay",
    "weight_lag": "Updates by which the actors' weights trail the learner",
    "actors": "Actors that are playing",
    "restarts": "Workers replaced over the whole run",
    "actors_paused": "Share of the actors' time spent paused by the limiter",
    "learner_waiting": "Share of the learner's time spent waiting for data or decoding it",
}


class Gauges:
    """Holds one Ray gauge for each metric of one run."""

    def __init__(self, run_name: str) -> None:
        self._tags = {"run": run_name}
        self._gauges: dict[str, Gauge] = {}

    def set(self, status: Status) -> None:
        """Set every gauge from the status. Call it often, as Ray forgets a gauge that is not set for 30 s."""
        logged = {
            key: f"Mean {key} over the updates" for key in status["logged"] if re.fullmatch(r"\w+", key, re.ASCII)
        }
        for key, text in (logged | DESCRIPTIONS).items():
            if key not in self._gauges:
                self._gauges[key] = Gauge(f"brickyard_{key}", text, ("run",))
            if status.get(key) is not None:
                self._gauges[key].set(float(status[key]), self._tags)
