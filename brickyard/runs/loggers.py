"""Loggers that record a run's curves as it trains, for TensorBoard and for Weights & Biases."""

import secrets
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from brickyard.core.settings import Settings
from brickyard.core.spaces import ImageShape
from brickyard.runs.config import dotted

GROUPS = {
    "game": ("score", "episode_length", "epsilon"),
    "speed": (
        "steps_per_second",
        "samples_per_second",
        "actors_busy",
        "actors_paused",
        "learner_waiting",
        "replay_busy",
        "actors_node_busy",
        "learner_node_busy",
    ),
    "system": ("actors", "restarts", "replay_size", "replay_bytes", "stale_priorities", "weight_lag"),
    "totals": ("seconds", "episodes", "updates", "samples"),
}
UNPLOTTED = ("steps", "score_games", "score_epsilon", "bottleneck")


class Logger(Protocol):
    """A destination for scalars and images, each logged against the run's count of environment steps."""

    def scalars(self, steps: int, values: Mapping[str, float]) -> None: ...
    def image(self, steps: int, tag: str, pixels: np.ndarray) -> None: ...
    def close(self) -> None: ...


def group_of(key: str) -> str:
    """Return the chart group of a metric. A key outside `GROUPS` and `info/` is the algorithm's, under "learning"."""
    return next(
        (group for group, keys in GROUPS.items() if key in keys), "info" if key.startswith("info/") else "learning"
    )


def tagged(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Return the plottable values of a line of metrics, keyed by tags of the form `group/name`."""
    plotted = ((key, value) for key, value in metrics.items() if value is not None and key not in UNPLOTTED)
    return {f"{group_of(key)}/{key.removeprefix('info/')}": value for key, value in plotted}


def side_by_side(observation: np.ndarray, image: ImageShape) -> np.ndarray:
    """Lay out an observation's frames as one RGB image [height, width, 3], with the oldest on the left."""
    strip = np.hstack(list(observation.reshape(image)))
    return strip[..., :3] if image.colours >= 3 else strip[..., :1].repeat(3, axis=2)


class TensorBoard:
    """Writes TensorBoard event files into the run's folder.

    It writes on the caller's thread. Torch's writer uses a background thread, which a full disk ends with a traceback.
    """

    def __init__(self, folder: Path, first_step: int) -> None:
        """Start a new event file.

        It hides the events that an earlier driver wrote past `first_step`, because a resumed run has gone back to its
        checkpoint.
        """
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.summary.writer.record_writer import RecordWriter
        from torch.utils.tensorboard import summary  # imported late, because it takes half a second

        (folder := folder / "tensorboard").mkdir(exist_ok=True)
        self._event, self._summary = Event, summary
        self._file = RecordWriter((folder / f"events.out.tfevents.{time.time():.6f}").open("ab", buffering=0))
        self._write(file_version="brain.Event:2")
        self._write(step=first_step + 1, session_log=SessionLog(status=SessionLog.START))

    def scalars(self, steps: int, values: Mapping[str, float]) -> None:
        for tag, value in values.items():
            self._write(step=steps, summary=self._summary.scalar(tag, value))

    def image(self, steps: int, tag: str, pixels: np.ndarray) -> None:
        self._write(step=steps, summary=self._summary.image(tag, pixels, dataformats="HWC"))

    def close(self) -> None:
        self._file.close()

    def _write(self, **fields: Any) -> None:
        self._file.write(self._event(wall_time=time.time(), **fields).SerializeToString())


class WeightsAndBiases:
    """Logs to Weights & Biases. A resumed run continues the same W&B run."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        import wandb  # an optional dependency

        identity = folder / "wandb" / "id"  # stores the W&B run id, for a resumed run to reuse
        identity.parent.mkdir(exist_ok=True)
        if not identity.exists():
            identity.write_text(secrets.token_hex(8))
        self._image = wandb.Image
        self._run = wandb.init(
            project=settings.metrics.wandb_project,
            name=folder.name,
            id=identity.read_text(),
            resume="allow",
            dir=folder,
            config=dotted(settings),
            reinit="create_new",
            settings=wandb.Settings(console="off", quiet=True, login_timeout=30),
        )
        # W&B's own step must never decrease, but ours does when a run resumes from a checkpoint.
        self._run.define_metric("*", step_metric="steps")

    def scalars(self, steps: int, values: Mapping[str, float]) -> None:
        self._run.log({"steps": steps, **values})

    def image(self, steps: int, tag: str, pixels: np.ndarray) -> None:
        self._run.log({"steps": steps, tag: self._image(pixels)})

    def close(self) -> None:
        self._run.finish()
