"""Exports a run's metrics through Ray, so that Prometheus sees them as `ray_brickyard_NAME{run="..."}`."""

from ray.util.metrics import Gauge

from brickyard.runs.folder import Status

DESCRIPTIONS = {
    "score": "Mean score of the recent episodes of the least exploring environments",
    "loss": "Mean loss",
    "q_mean": "Mean Q-value of the actions in the batches",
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
        self._gauges = {key: Gauge(f"brickyard_{key}", text, ("run",)) for key, text in DESCRIPTIONS.items()}

    def set(self, status: Status) -> None:
        """Set every gauge from the status. Call it often, as Ray forgets a gauge that is not set for 30 s."""
        for key, gauge in self._gauges.items():
            if status[key] is not None:
                gauge.set(float(status[key]), self._tags)
