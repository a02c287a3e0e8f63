"""A run as its driver sees it, whichever runner moves the roles: progress, limits, requests and files."""

import copy
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Literal, NamedTuple, Protocol

import safetensors.torch

from brickyard.core.blueprint import Blueprint
from brickyard.core.files import write_atomically
from brickyard.core.policy import POLICY_FILE, Policy, PolicyCard
from brickyard.core.reports import ActorReport, LearnerReport, ReplayReport
from brickyard.core.settings import Settings
from brickyard.training.checkpoints import Checkpoint, write_checkpoint
from brickyard.training.config import to_toml
from brickyard.training.folder import Request, RunFolder, Status
from brickyard.training.judge import Judge, Play
from brickyard.training.logs import Logs
from brickyard.training.tally import Tally, Totals

STATUS_SECONDS = 0.5
POLICY_SECONDS = 30.0
FIRST_CHECKPOINT_SECONDS = 60.0
EventKind = Literal["start", "end", "learner", "scale", "fault", "replaced", "checkpoint", "warning"]
SaveCheckpoint = Callable[[bytes, Sequence[Iterable[bytes]]], None]


class Watcher(Protocol):
    def show(self, status: Status) -> None: ...
    def say(self, kind: str, message: str) -> None: ...


class Ending(NamedTuple):
    state: Literal["finished", "stopped", "failed"]
    reason: str


class Machine(NamedTuple):
    """The limits of a run whose workers all share the driver's machine."""

    cpus: int
    most_actors: int


class Runner(NamedTuple):
    """A way to move a run's roles, checked and ready."""

    where: str
    replay_bytes: int  # the ceiling there
    train: Callable[["Run"], Ending]


def limit_met(settings: Settings, totals: Totals) -> str | None:
    score, target = totals.solved_score, settings.stop_at_score
    if score is not None and target is not None and score >= target:
        return f"solved: an evaluation gave {score:.1f}"
    for unit, done in (("steps", totals.steps), ("episodes", totals.episodes), ("minutes", totals.seconds / 60)):
        if (limit := getattr(settings, unit)) is not None and done >= limit:
            return f"reached {limit:,.10g} {unit}"
    return None


class Run:
    def __init__(
        self, folder: RunFolder, blueprint: Blueprint, checkpoint: Checkpoint | None, watcher: Watcher, play: Play
    ) -> None:
        self.folder = folder
        self.blueprint = blueprint
        self.resumed_from = checkpoint
        self.first_state: bytes | None = None  # the learner's, until there is a checkpoint
        self.totals = copy.deepcopy(checkpoint.totals) if checkpoint else Totals()
        self.totals.solved_score = None
        target = blueprint.settings.stop_at_score
        self.judge = None if target is None else Judge(target, play, self.warn)
        self.machine: Machine | None = None
        self.stop_reason: str | None = None
        self.about: Status = {"dashboard_url": None, "address": None, "hardware": None, "unplaced": None}
        self.relay: Callable[[Status], None] = lambda status: None  # a runner's own outlet for each status
        self.checkpointed_at = 0.0
        self._tally = Tally(self.totals, blueprint.settings.metrics.score_games)
        self._logs = Logs(folder.path, checkpoint.log_sizes if checkpoint else {})
        self._watcher = watcher
        self._means = self._tally.close_window()
        self._workers: list[Status] = []
        self._warnings: set[str] = set()
        self._clock_origin: float | None = None  # set by the first step, so that start-up is not training time
        now = time.monotonic()
        self._metrics_at, self._checkpoint_due_at = now, math.inf
        self._status_at = self._policy_at = -math.inf
        self._write_config()

    @property
    def settings(self) -> Settings:
        return self.blueprint.settings

    def start(self, where: str, machine: Machine | None) -> None:
        self.machine = machine
        resumed = f", from checkpoint {self.resumed_from.path.name}" if self.resumed_from else ""
        self.event("start", f"training on {self.settings.env.id} {where}, into {self.folder.path}{resumed}")
        self._warn_if_crowded()

    def next_incarnation(self) -> int:
        self.totals.incarnations += 1
        return self.totals.incarnations

    def event(self, kind: EventKind, message: str, **details: Any) -> None:
        self._watcher.say(kind, message)
        position = {"seconds": round(self.totals.seconds, 2), "steps": self.totals.steps}
        with suppress(OSError):  # the event may be that the disk is full
            self._logs.event({**position, "kind": kind, "message": message, **details})

    def warn(self, message: str) -> None:
        self.event("warning", message)

    def hear_actor(self, index: int, report: ActorReport) -> None:
        if self._clock_origin is None and report.steps:
            self._clock_origin = time.monotonic() - self.totals.seconds - report.times["busy"]
            self._checkpoint_due_at = time.monotonic() + min(
                FIRST_CHECKPOINT_SECONDS, self.settings.checkpoint.every_seconds
            )
        with self._surviving_the_disk():
            self._logs.episodes(report.episodes, index, self.totals.steps, self.totals.seconds)
        self._tally.add_actor(report)

    def hear_replay(self, index: int, report: ReplayReport) -> None:
        self._tally.add_replay(index, report)
        if report.at_byte_ceiling:
            self._warn_once(
                f"the replay met its ceiling of {self.blueprint.replay_bytes:,} bytes (replay.max_bytes), "
                "and evicts steps before replay.capacity is reached"
            )

    def hear_learner(self, report: LearnerReport) -> None:
        self._tally.add_learner(report)
        if report.hardware != self.about["hardware"]:
            self.about["hardware"] = report.hardware
            self.event("learner", f"the learner runs on {report.hardware}")

    def obey(self, request: Request) -> None:
        if request.stop:
            self.stop_reason = "asked to stop"
        if request.actors is None:
            return
        before = self.settings.actors
        settings = replace(self.settings, actors=replace(before, count=request.actors))
        self.blueprint = replace(self.blueprint, settings=settings)
        with self._surviving_the_disk():
            self._write_config()
        self.event("scale", f"scaling from {before.count} to {request.actors} actors", actors=request.actors)
        self._warn_if_crowded()

    def tick(self, workers: Callable[[], list[Status]]) -> None:
        """Keep time, take requests and write what is due."""
        now = time.monotonic()
        if self._clock_origin is not None:
            self.totals.seconds = now - self._clock_origin
        if now - self._status_at < STATUS_SECONDS:
            return
        self._status_at = now
        for request in self.folder.take_requests():
            self.obey(request)
        self._workers = workers()
        if self._clock_origin is None:
            self._metrics_at = now
        elif now - self._metrics_at >= self.settings.metrics.every_seconds:
            self._metrics_at = now
            self._means = self._tally.close_window()
            self._log_metrics()
        self._publish("running", None)

    def ending(self) -> Ending | None:
        if reason := limit_met(self.settings, self.totals):
            return Ending("finished", reason)
        return Ending("stopped", self.stop_reason) if self.stop_reason else None

    @property
    def has_played(self) -> bool:
        return self._clock_origin is not None

    @property
    def checkpoint_due(self) -> bool:
        return time.monotonic() >= self._checkpoint_due_at

    def begin_checkpoint(self) -> SaveCheckpoint:
        """Note where the run stands now. What is returned writes the checkpoint, and may run on another thread."""
        blueprint, totals, sizes = self.blueprint, copy.deepcopy(self.totals), self._logs.sizes()
        start, period = time.monotonic(), self.settings.checkpoint.every_seconds

        def save(learner_state: bytes, shards: Sequence[Iterable[bytes]]) -> None:
            try:
                path = write_checkpoint(self.folder.checkpoints, blueprint, totals, sizes, learner_state, shards)
            finally:
                self._checkpoint_due_at = time.monotonic() + period
            self.checkpointed_at = time.monotonic()
            took = round(self.checkpointed_at - start, 2)
            self.event("checkpoint", f"checkpoint {path.name} at {totals.steps:,} steps", took_seconds=took)

        return save

    def checkpoint_failed(self, why: object) -> None:
        self.warn(f"a checkpoint failed, and the one before it stands: {why}")

    @property
    def policy_due(self) -> bool:
        return time.monotonic() - self._policy_at >= min(POLICY_SECONDS, self.settings.checkpoint.every_seconds)

    def policy(self, weights: bytes) -> Policy:
        return Policy(PolicyCard.of(self.blueprint, self.totals.steps), safetensors.torch.load(weights))

    def save_policy(self, policy: Policy) -> None:
        with self._surviving_the_disk():
            policy.save(self.folder.path / POLICY_FILE)
        self._policy_at = time.monotonic()

    def close_metrics(self) -> None:
        """Write the last line. Its means stay those of the last full window: winding down is no measure of a run."""
        ending_means = self._tally.close_window()
        self._means = ending_means | {key: mean for key, mean in self._means.items() if mean is not None}
        self._log_metrics()

    def end(self, ending: Ending) -> None:
        self.event("end", f"{ending.state}: {ending.reason}")
        self._workers = []
        self.about |= {"dashboard_url": None, "unplaced": None}
        self._publish(*ending)

    @contextmanager
    def _surviving_the_disk(self) -> Iterator[None]:
        """Days of training are worth more than a line of metrics. Only the last checkpoint has to be written."""
        try:
            yield
        except OSError as error:
            self._warn_once(f"cannot write to the run's folder ({error.strerror}); training goes on")

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            self.warn(message)

    def _log_metrics(self) -> None:
        with self._surviving_the_disk():
            self._logs.metrics(self._metrics())

    def _metrics(self) -> Status:
        actors = sum(worker["role"] == "actor" for worker in self._workers)
        return {**(counters := self._tally.counters()), "actors": actors, **self._means} | counters

    def _publish(self, state: str, reason: str | None) -> None:
        settings = self.settings
        status = {
            "state": state,
            "reason": reason,
            "name": self.folder.path.name,
            "folder": str(self.folder.path),
            "env": settings.env.id,
            **self._metrics(),
            **self.about,
            "actors_wanted": settings.actors.count,
            "most_actors": self.machine.most_actors if self.machine else None,
            "replay_capacity": settings.replay.capacity,
            "limits": {unit: getattr(settings, unit) for unit in ("steps", "episodes", "minutes", "stop_at_score")},
            "workers": self._workers,
        }
        self._watcher.show(status)
        with self._surviving_the_disk():
            self.folder.write_status(status)
        self.relay(status)

    def _write_config(self) -> None:
        write_atomically(self.folder.config, to_toml(self.settings).encode())

    def _warn_if_crowded(self) -> None:
        count = self.settings.actors.count
        if self.machine and count > self.machine.cpus:
            self.warn(f"{count} actors share {self.machine.cpus} CPU(s) with the learner: it works, but is no faster")
