"""The driver's loop on Ray: it keeps short calls queued on every worker, and reads their answers as heartbeats."""

import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import ray
import torch

from actors.exploration import rungs
from brickyard.cluster.connection import Cluster
from brickyard.cluster.controls import ActorControl, LearnerControl
from brickyard.cluster.desk import Clerk
from brickyard.cluster.fleet import Fleet
from brickyard.cluster.gauges import Gauges
from brickyard.cluster.placement import Placement
from brickyard.cluster.worker import Worker
from brickyard.core.errors import NonFinite, RunFailed
from brickyard.core.messages import Weights
from brickyard.core.policy import Policy
from brickyard.training.checkpoints import pages
from brickyard.training.run import Ending, Run

LOOP_SECONDS = 0.05
QUEUED_CALLS = 2  # so that a worker never idles while its answer travels
FAREWELL_SECONDS = 10.0
LAST_CHECKPOINT_PATIENCE_SECONDS = 60.0


class Supervisor:
    def __init__(self, run: Run, cluster: Cluster, placement: Placement) -> None:
        torch.set_num_threads(1)
        self._run = run
        name = f"{run.folder.path.name}@{ray.get_runtime_context().get_job_id()}"
        run.about |= {"address": cluster.address, "dashboard_url": cluster.dashboard_url, "cluster_name": name}
        self._fleet = Fleet(run, placement, name, self._hear)
        self._clerk = None if cluster.own_cpus else Clerk(name)
        self._gauges = Gauges(name)
        self._chores = ThreadPoolExecutor(3, "chore")  # a checkpoint, a policy and a verdict
        self._checkpointing: Future[None] | None = None
        self._saving_policy: Future[None] | None = None
        self._judging: Future[tuple[Policy, float | None]] | None = None
        self._weights: Weights | None = None
        self._solution: Policy | None = None
        self._polled_at = 0.0

    def train(self) -> Ending:
        run = self._run
        try:
            while not (ending := run.ending()):
                self._fleet.staff(run.settings.actors.count)
                self._queue_calls(run.settings.actors.count)
                self._fleet.listen(LOOP_SECONDS)
                self._tick()
                self._do_chores()
            if run.has_played:
                self._wind_down()
            return ending
        finally:
            if run.judge:
                run.judge.dismissed = True
            for worker in self._fleet.workers:
                self._fleet.dismiss(worker)
            self._chores.shutdown()

    @property
    def _call_seconds(self) -> float:
        """Longer in a large fleet, so that the driver hears at most 200 answers a second."""
        settings = self._run.settings
        return min(max(0.5, settings.actors.count / 200), settings.cluster.silence_seconds / 4)

    def _queue_calls(self, actors: int, learn: bool = True) -> None:
        """Actors from number `actors` up are told to leave."""
        run, fleet, settings = self._run, self._fleet, self._run.settings
        shards, seconds = fleet.ready_shards(), self._call_seconds
        while learn and (process := fleet.learner.ready) and len(process.calls) < QUEUED_CALLS:
            process.calls.append(process.handle.run_for.remote(LearnerControl(seconds, shards)))
        if time.monotonic() - self._polled_at >= seconds:
            self._polled_at = time.monotonic()
            for worker in fleet.shards:
                if (process := worker.ready) and not process.calls:
                    process.calls.append(process.handle.report.remote())
        # The ladder is spread over the actors that found a place, so it has both its ends on any cluster.
        ranks = {worker.index: rank for rank, worker in enumerate(w for w in fleet.actors[:actors] if w.placed)}
        players = max(1, len(ranks))
        steps_each = math.inf if settings.steps is None else (settings.steps - run.totals.steps) / players
        for worker in fleet.actors:
            while (process := worker.ready) and process.farewell is None and len(process.calls) < QUEUED_CALLS:
                leave = worker.index not in ranks
                rank = ranks.get(worker.index, 0)
                ladder = rungs(settings.exploration, rank, players, settings.actors.envs, run.totals.steps)
                poll_seconds = max(0.05, players / 500)
                control = ActorControl(seconds, shards, ladder, process.steps + steps_each, poll_seconds, leave)
                process.calls.append(process.handle.run_for.remote(control))
                process.farewell = process.calls[-1] if leave else None

    def _hear(self, worker: Worker, answer: Any) -> None:
        process = worker.process
        assert process
        if worker.role == "actor":
            self._run.hear_actor(worker.index, answer)
            process.steps += answer.steps
            process.details = {"epsilons": answer.epsilons, "weights_version": answer.version, "steps": process.steps}
        elif worker.role == "replay":
            self._run.hear_replay(worker.index, answer)
            process.details = {"size": answer.size}
        else:
            report, self._weights = answer
            self._run.hear_learner(report)
            process.details = {"weights_version": answer[1].version}

    def _tick(self) -> None:
        run = self._run
        if run.tick(lambda: [w.describe() for w in self._fleet.workers if w.process and w.process.details]):
            self._gauges.set(run.status)
            for request in self._clerk.exchange(run.status) if self._clerk else ():
                run.obey(request)

    def _do_chores(self) -> None:
        """Whatever waits on the disk, the network or an evaluation runs on a thread, so the calls keep coming."""
        run = self._run
        if self._checkpointing and self._checkpointing.done():
            self._finish_checkpoint()
        if self._saving_policy and self._saving_policy.done():
            self._outcome(self._saving_policy)
            self._saving_policy = None
        if self._judging and self._judging.done():
            if (verdict := self._outcome(self._judging)) and verdict[1] is not None:
                self._solution, run.totals.solved_score = verdict
            self._judging = None
        if not self._checkpointing and run.checkpoint_due and self._fleet.can_checkpoint:
            self._start_checkpoint()
        if not (self._weights and self._fleet.learner.ready) or self._solution:
            return
        if not self._saving_policy and run.policy_due:
            self._saving_policy = self._chores.submit(lambda w: run.save_policy(self._policy(w)), self._weights)
        if not self._judging and run.judge and run.judge.is_interested(run.totals):
            self._judging = self._chores.submit(self._judge, self._weights)

    def _judge(self, weights: Weights) -> tuple[Policy, float | None]:
        assert self._run.judge
        policy = self._policy(weights)
        return policy, self._run.judge.confirm(policy)

    def _policy(self, weights: Weights) -> Policy:
        return self._run.policy(self._get(weights.payload))

    def _get(self, call: Any) -> Any:
        return ray.get(call, timeout=2 * self._run.settings.cluster.silence_seconds)

    @staticmethod
    def _outcome(chore: Future) -> Any:
        """A chore's result; None if a worker failed under it, which the fleet hears of by itself."""
        try:
            return chore.result()
        except ray.exceptions.RayError:
            return None

    def _start_checkpoint(self) -> None:
        fleet, save = self._fleet, self._run.begin_checkpoint()
        assert fleet.learner.process
        state = fleet.learner.process.handle.state.remote()
        shards = [pages(partial(self._page, handle)) for handle in fleet.ready_shards().values()]
        self._checkpointing = self._chores.submit(lambda: save(self._get(state), shards))

    def _page(self, shard: Any, keys: range | None) -> Any:
        return self._get(shard.page.remote(keys))

    def _finish_checkpoint(self) -> BaseException | None:
        assert self._checkpointing
        error, self._checkpointing = self._checkpointing.exception(), None
        if isinstance(cause := getattr(error, "cause", None), NonFinite):
            raise RunFailed(f"learner: {cause}")
        if isinstance(error, OSError | ray.exceptions.RayError):
            why = error if isinstance(error, OSError) else "a worker was lost"
            self._run.warn(f"a checkpoint failed, and the one before it stands: {why}")
        elif error:
            raise error
        return error

    def _wind_down(self) -> None:
        """Let the actors hand in what they hold, then save everything."""
        run, fleet = self._run, self._fleet
        deadline = time.monotonic() + FAREWELL_SECONDS
        while time.monotonic() < deadline and any(
            (process := worker.ready) and (process.calls or worker.role == "actor") for worker in fleet.workers
        ):
            self._queue_calls(0, learn=False)
            fleet.listen(LOOP_SECONDS)
        self._polled_at = 0.0
        self._queue_calls(0, learn=False)
        fleet.listen(LOOP_SECONDS)
        run.close_metrics()
        if self._saving_policy:
            self._outcome(self._saving_policy)
        if self._solution:
            run.save_policy(self._solution)
        self._save_at_last()

    def _save_at_last(self) -> None:
        """A lost learner or shard is still replaced, so that the other's state is not lost with it."""
        run, fleet = self._run, self._fleet
        if self._checkpointing:
            self._finish_checkpoint()
        deadline = time.monotonic() + LAST_CHECKPOINT_PATIENCE_SECONDS
        while time.monotonic() < deadline:
            if fleet.can_checkpoint and (learner := fleet.learner.ready):
                weights = learner.handle.weights.remote()
                if not self._solution:
                    self._outcome(self._chores.submit(lambda w: run.save_policy(run.policy(self._get(w))), weights))
                self._start_checkpoint()
                if (error := self._finish_checkpoint()) is None:
                    return
                if not isinstance(error, ray.exceptions.RayError):
                    raise error
            fleet.staff(0)
            self._queue_calls(0)
            fleet.listen(LOOP_SECONDS)
        raise RunFailed(
            "the learner or a replay shard is missing, so there is no last checkpoint; the one before stands"
        )
