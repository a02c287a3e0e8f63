"""The driver's state of a run, which is the same for both back ends."""

import copy
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from brickyard.core.messages import Standing
from brickyard.core.reports import ActorReport, LearnerReport, PoolGame, ReplayReport
from brickyard.core.settings import Settings
from brickyard.core.spec import RunSpec
from brickyard.networks.weights import read_published
from brickyard.runs.checkpoints import write_checkpoint
from brickyard.runs.config import LIMITS, to_toml
from brickyard.runs.folder import Request, RunFolder, Status
from brickyard.runs.loggers import side_by_side
from brickyard.runs.logs import Logs
from brickyard.runs.metrics import MetricsAggregator, Totals
from brickyard.runs.policy_file import POLICY_FILE, PolicyCard, write_policy
from brickyard.runs.run_logger import RunLogger, Watcher
from brickyard.runs.trained_policy import TrainedPolicy
from brickyard.training import notices
from brickyard.training.backend import Backend
from brickyard.training.early_stopping import EarlyStopping
from brickyard.training.ending import Ending, limit_met, progress
from brickyard.training.evaluator import Evaluator, Snapshot
from brickyard.training.initial_state import InitialState

STATUS_SECONDS = 0.5
POLICY_SECONDS = 30.0
FRAMES_SECONDS = 60.0
FIRST_CHECKPOINT_SECONDS = 60.0
SaveCheckpoint = Callable[[bytes, Sequence[Iterable[bytes]]], None]


class Machine(NamedTuple):
    """The limits of a run whose workers all share the driver's machine."""

    cpus: int
    most_actors: int


class Setup(NamedTuple):
    """A place to train that has been checked and is ready: this process, or a Ray cluster."""

    where: str
    replay_bytes: int  # the replay's memory ceiling in that place
    make_backend: Callable[["Run"], Backend]


class Run:
    """Tracks a run's progress from the workers' reports, and writes its metrics, status, policy and checkpoints.

    The back end passes reports to the `hear_` methods. The training loop calls `tick`, and asks what is due.
    """

    def __init__(self, folder: RunFolder, spec: RunSpec, initial: InitialState, watcher: Watcher) -> None:
        settings, checkpoint = spec.settings, initial.checkpoint
        self.folder = folder
        self.spec = spec
        self.initial = initial
        self.totals = copy.deepcopy(checkpoint.totals) if checkpoint else Totals()
        self.totals.solved_score = None
        logs = Logs(folder.path, checkpoint.log_sizes if checkpoint else {}, settings.metrics.info_keys)
        self.logger = RunLogger(folder, self.totals, logs, watcher)
        self.event, self.warn = self.logger.event, self.logger.warn
        self.machine: Machine | None = None
        self.stop_reason: str | None = None
        self.waiting_for: str | None = None  # what is holding the run up, shown in its status
        self.about: Status = {"dashboard_url": None, "address": None, "hardware": None, "unplaced": None}
        self.relay: Callable[[Status], None] = lambda status: None  # lets a back end publish each status too
        self.on_metrics: Callable[[Status], None] = lambda line: None
        self.checkpointed_at = 0.0
        self._last_checkpoint = initial.checkpoint and (initial.checkpoint.path.name, initial.checkpoint.totals.steps)
        self._last_policy: Snapshot | None = None
        self._held_out: Status = {}
        self._pool_games: list[PoolGame] = []
        self._evaluator = Evaluator(folder.path, spec, self.position, initial.code_folder, self.logger)
        target = settings.stop_at_score
        cued = not (
            spec.has_pool or settings.evaluation.against or settings.evaluation.env or spec.is_offline
        )  # or the tasks differ
        self.early_stopping = (
            None if target is None else EarlyStopping(target, self.totals, self._evaluator, self.warn, cued)
        )
        self.update_due = False  # a queue holds an update's trajectories
        self._warned_of_pace = False
        self._device: str | None = None
        self._aggregator = MetricsAggregator(self.totals, settings.metrics)
        self._means = self._aggregator.close_window()
        self._workers: list[Status] = []
        self._clock_origin: float | None = None  # set by the first step, so that start-up is not training time
        self._metrics_at, self._checkpoint_due_at = time.monotonic(), math.inf
        self._status_at = self._policy_at = self._frames_at = -math.inf

    @property
    def settings(self) -> Settings:
        return self.spec.settings

    @property
    def position(self) -> int:
        """The count by which evaluations are spaced: the steps, or in a run with no play the updates."""
        return self.totals.updates if self.spec.is_offline else self.totals.steps

    def start(self, where: str, machine: Machine | None) -> None:
        self.machine = machine
        resumed = f", from checkpoint {self.initial.checkpoint.path.name}" if self.initial.checkpoint else ""
        what = self.settings.data if self.spec.is_offline else self.settings.env.id
        self.event("start", f"training on {what} {where}, into {self.folder.path}{resumed}")
        self.logger.open_loggers(self.settings)
        self._warn_if_crowded()
        if self.initial.weights and self.settings.evaluation.every_steps:  # the starting policy may stay the best
            with self.logger.surviving_the_disk():
                self._evaluator.submit(self.snapshot(self.initial.weights))
                self._evaluator.poll()

    def next_incarnation(self) -> int:
        """Return a number for a new worker that no earlier worker of the run has had."""
        self.totals.incarnations += 1
        return self.totals.incarnations

    @property
    def wants_frames(self) -> bool:
        """Whether an actor's next report should show what its network sees."""
        return time.monotonic() - self._frames_at >= FRAMES_SECONDS and self.spec.spaces.image is not None

    def hear_actor(self, index: int, report: ActorReport) -> None:
        if report.steps:
            self._start_the_clock(report.times["busy"])
        with self.logger.surviving_the_disk():
            self.logger.logs.episodes(report.episodes, index, self.totals.steps, self.totals.seconds)
        self._aggregator.add_actor(report)
        self._pool_games += report.pool_games
        for warning in report.warnings:
            self.logger.warn_once(warning)
        image = self.spec.spaces.image
        if image and report.observation is not None and report.steps and self.wants_frames:
            self._frames_at = time.monotonic()
            self.logger.frames(side_by_side(report.observation, image))

    def take_pool_games(self) -> list[PoolGame]:
        """Return the results against past policies that the learner has not been told of."""
        games, self._pool_games = self._pool_games, []
        return games

    def hear_replay(self, index: int, report: ReplayReport) -> None:
        self._aggregator.add_replay(index, report)
        self.update_due = report.table.update_due
        if report.table.at_byte_ceiling:
            self.logger.warn_once(
                f"the replay met its ceiling of {self.spec.replay_bytes:,} bytes (replay.max_bytes), "
                "and evicts steps before replay.capacity is reached"
            )

    def hear_learner(self, report: LearnerReport) -> None:
        if self.spec.is_offline:
            self._start_the_clock(report.times["busy"])
        self._aggregator.add_learner(report)
        for warning in report.warnings:
            self.logger.warn_once(warning)
        before, self._device, self.about["hardware"] = self._device, report.device, report.hardware
        if before != report.device:  # a change in the number of threads is not worth an event
            self.event("learner", f"the learner runs on {report.hardware}")

    def obey(self, request: Request) -> None:
        """Carry out a request from the `stop` or `scale` command."""
        if request.stop:
            self.stop_reason = "asked to stop"
        if request.actors is None:
            return
        before = self.settings.actors
        settings = replace(self.settings, actors=replace(before, count=request.actors))
        self.spec = replace(self.spec, settings=settings)
        with self.logger.surviving_the_disk():
            self.folder.write_config(to_toml(settings))
        self.event("scale", f"scaling from {before.count} to {request.actors} actors", actors=request.actors)
        self._warn_if_crowded()

    def tick(self, workers: Callable[[], list[Status]]) -> None:
        """Advance the run's clock, carry out any requests, and write the metrics and the status if they are due."""
        now = time.monotonic()
        if self._clock_origin is not None:
            self.totals.seconds = now - self._clock_origin
        if now - self._status_at < STATUS_SECONDS:
            return
        self._status_at = now
        self._attend()
        self._workers = workers()
        if self._clock_origin is None:
            self._metrics_at = now
        elif now - self._metrics_at >= self.settings.metrics.every_seconds:
            self._metrics_at = now
            self._means = self._aggregator.close_window()
            self._write_metrics()
        if not self.totals.episodes and (warning := notices.on_endless_episodes(self.spec, self.totals.steps)):
            self.logger.warn_once(warning)
        if not self._warned_of_pace and (warning := notices.on_pace(self.spec, self.totals)):
            self._warned_of_pace = True
            self.warn(warning)
        self._publish("running", self.waiting_for)

    def tick_while_stuck(self, reason: str) -> None:
        """Keep the clock, the requests and the status going while the training loop is blocked for `reason`."""
        if self._clock_origin is not None:
            self.totals.seconds = time.monotonic() - self._clock_origin
        self._attend()
        self._publish("running", reason)

    def ending(self) -> Ending | None:
        """Return how the run ends if it has met a limit or been told to stop, and else None."""
        if reason := limit_met(self.settings, self.totals):
            return Ending("finished", reason)
        return Ending("stopped", self.stop_reason) if self.stop_reason else None

    @property
    def progress(self) -> float:
        return progress(self.settings, self.totals)

    def standing(self, rank: int, actors: int) -> Standing:
        totals = self.totals
        return Standing(rank, actors, totals.steps, totals.updates, self.progress, totals.rewardless_steps)

    @property
    def has_played(self) -> bool:
        return self._clock_origin is not None

    @property
    def checkpoint_due(self) -> bool:
        return time.monotonic() >= self._checkpoint_due_at

    def begin_checkpoint(self) -> SaveCheckpoint:
        """Capture the run's counters, and return a function that writes the checkpoint, on any thread."""
        spec, totals, sizes = self.spec, copy.deepcopy(self.totals), self.logger.logs.sizes()
        start, period = time.monotonic(), self.settings.checkpoint.every_seconds

        def save(learner_state: bytes, shards: Sequence[Iterable[bytes]]) -> None:
            try:
                path = write_checkpoint(self.folder.checkpoints, spec, totals, sizes, learner_state, shards)
            finally:
                self._checkpoint_due_at = time.monotonic() + period
            self.checkpointed_at, self._last_checkpoint = time.monotonic(), (path.name, totals.steps)
            took = round(self.checkpointed_at - start, 2)
            self.event("checkpoint", f"checkpoint {path.name} at {totals.steps:,} steps", took_seconds=took)

        return save

    def checkpoint_failed(self, why: object) -> None:
        self.warn(f"a checkpoint failed ({why}), and {self.what_stands}")

    @property
    def what_stands(self) -> str:
        """A phrase for messages that names the last checkpoint, from which a resume would start."""
        if not self._last_checkpoint:
            return "the run has no checkpoint"
        return "checkpoint {}, at {:,} steps, stands".format(*self._last_checkpoint)

    @property
    def policy_due(self) -> bool:
        period = min(POLICY_SECONDS, self.settings.checkpoint.every_seconds)
        return time.monotonic() - self._policy_at >= period or self._evaluator.is_due(self.position)

    def snapshot(self, weights: bytes) -> Snapshot:
        card = PolicyCard.of(self.spec, self.totals.steps)
        return Snapshot(card, read_published(weights)[0], self.totals.seconds, self.position, self._aggregator.rating)

    def save_policy(self, snapshot: Snapshot) -> None:
        """Write the policy file, and queue a periodic evaluation if one is due."""
        with self.logger.surviving_the_disk():
            self._last_policy = snapshot
            if held_out := self.initial.held_out:
                self._held_out = {
                    "held_out_error": held_out.error(TrainedPolicy(snapshot.card, snapshot.tensors).policy)
                }
            at_end = self.settings.evaluation.at_end and limit_met(self.settings, self.totals)
            if self._evaluator.is_due(snapshot.position) and (self._evaluator.keeps_all or not at_end):
                self._evaluator.submit(snapshot)
            write_policy(self.folder.path / POLICY_FILE, snapshot.card, snapshot.tensors)
        self._policy_at = time.monotonic()

    def cancel_early_stopping(self) -> None:
        if self.early_stopping:
            self.early_stopping.cancelled = True

    def close_metrics(self) -> None:
        """Write the last line of metrics. It repeats the last full window's means, as shutting down distorts them."""
        self._means = self._aggregator.close_window() | {
            key: mean for key, mean in self._means.items() if mean is not None
        }
        self._write_metrics()

    def finish_evaluations(self) -> None:
        """Wait for the outstanding periodic evaluations, and then make the final one if it is wanted.

        It does not wait if the run is told to stop, or if the run was solved and those evaluations are not being kept.
        """
        evaluator, solution = self._evaluator, self.early_stopping.solution if self.early_stopping else None
        if evaluator.outstanding and not self.stop_reason and (evaluator.keeps_all or not solution):
            self.event("evaluation", f"waiting for {evaluator.outstanding} evaluation(s); Ctrl-C skips that")
            while evaluator.outstanding and not self.stop_reason:
                self._attend()
                time.sleep(0.1)
        evaluator.close()
        if solution:
            with self.logger.surviving_the_disk():
                evaluator.record_last(*solution)
        elif self.settings.evaluation.at_end and self._last_policy and not self.stop_reason:
            evaluator.evaluate_last(self._last_policy, self._is_told_to_stop)

    def end(self, ending: Ending) -> None:
        self._evaluator.close()
        if ending.state == "finished" and not self.totals.updates:
            self.warn("nothing was learnt: the run ended before its first update")
        self.logger.close()
        # A failure is not printed here, because the error that is raised will say it.
        self.logger.event("end", f"{ending.state}: {ending.reason}", aloud=ending.state != "failed")
        self._workers = []
        self.about |= {"dashboard_url": None, "unplaced": None}
        self._publish(*ending)

    def _start_the_clock(self, seconds_ago: float) -> None:
        if self._clock_origin is None:
            self._clock_origin = (now := time.monotonic()) - self.totals.seconds - seconds_ago
            self._checkpoint_due_at = now + min(FIRST_CHECKPOINT_SECONDS, self.settings.checkpoint.every_seconds)

    def _write_metrics(self) -> None:
        self.logger.metrics(line := self._metrics())
        self.on_metrics(line)

    def _is_told_to_stop(self) -> bool:
        if time.monotonic() - self._status_at > STATUS_SECONDS:
            self._status_at = time.monotonic()
            self._attend()
        return bool(self.stop_reason)

    def _attend(self) -> None:
        """Carry out any waiting requests, and poll the periodic evaluation."""
        for request in self.folder.take_requests():
            self.obey(request)
        with self.logger.surviving_the_disk():
            self._evaluator.poll()

    def _metrics(self) -> Status:
        counters = self._aggregator.counters() | {"actors": sum(worker["role"] == "actor" for worker in self._workers)}
        return counters | self._held_out | {key: mean for key, mean in self._means.items() if key not in counters}

    def _publish(self, state: str, reason: str | None) -> None:
        settings = self.settings
        status = self._metrics() | {
            "state": state,
            "reason": reason,
            "solved": state == "finished" and self.totals.solved_score is not None,
            "evaluation": self._evaluator.last and self._evaluator.last["mean"],
            "name": self.folder.path.name,
            "folder": str(self.folder.path),
            "env": settings.env.id,
            **self.about,
            "actors_wanted": 0 if self.spec.is_offline else settings.actors.count,
            "most_actors": self.machine.most_actors if self.machine else None,
            "replay_capacity": settings.replay.capacity,
            "limits": {unit: getattr(settings, unit) for unit in (*LIMITS, "stop_at_score")},
            "logged": self._aggregator.logged,
            "workers": self._workers,
        }
        self.logger.status(status)
        self.relay(status)

    def _warn_if_crowded(self) -> None:
        for warning in notices.on_actors(self.spec, self.machine.cpus if self.machine else None):
            self.warn(warning)
