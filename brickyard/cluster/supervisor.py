"""The back end on Ray, which keeps short calls queued on every worker and reads their answers as heartbeats."""

import math
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from brickyard.cluster.controls import ActorControl, LearnerControl
from brickyard.cluster.fleet import Fleet
from brickyard.cluster.pages import PIECES
from brickyard.cluster.spare_cpus import smoothed
from brickyard.cluster.worker import Worker
from brickyard.replay_server.pages import Page, pages
from brickyard.runs.folder import Status
from brickyard.training.backend import Submit
from brickyard.training.helpers import HelperThread
from brickyard.training.run import Run

if TYPE_CHECKING:
    from brickyard.cluster.placement import Placement
    from brickyard.cluster.runtime import RayRuntime

LOOP_SECONDS = 0.05
QUEUED_CALLS = 2  # so that a worker never idles while its answer travels
CALL_SECONDS = 0.5
FAREWELL_SECONDS = 10.0


def call_seconds(actors: int) -> float:
    """Return how long one call of an actor's `run_for` lasts in a fleet of this size.

    The driver then hears 16 answers a second while calls are short, and at most 200.
    """
    return max(CALL_SECONDS, min(actors / 16, 2), actors / 200)


def message_seconds(actors_per_shard: float) -> float:
    """Return how long an actor plays between messages, since a call costs far more than the steps in it.

    Unless outboxes fill sooner, a shard then hears 25 messages a second, and at most 100.
    """
    return max(0.1, min(actors_per_shard / 25, 1), actors_per_shard / 100)


class Supervisor:
    """Implements `training.backend.Backend` over a fleet of Ray actors."""

    def __init__(self, run: Run, runtime: "RayRuntime", placement: "Placement", name: str) -> None:
        self._run = run
        self._runtime = runtime
        self._fleet = Fleet(run, runtime, placement, name, self._hear)
        self._polled_at = 0.0

    def advance(self, actors: int) -> None:
        self._turn(actors, self._capped(CALL_SECONDS))

    def drain(self) -> None:
        for _ in range(2):  # the second time, the shards count what was handed in
            fleet, deadline = self._fleet, time.monotonic() + FAREWELL_SECONDS
            self._polled_at = 0.0
            self._poll_shards()
            while time.monotonic() < deadline and any(
                (process := worker.ready) and (process.calls or worker.role == "actor") for worker in fleet.workers
            ):
                self._call_actors(0)
                fleet.listen(LOOP_SECONDS)

    def idle(self) -> None:
        self._turn(0, 0.0)

    def workers(self) -> list[Status]:
        return [worker.describe() for worker in self._fleet.workers if worker.process and worker.process.details]

    @property
    def learner_incarnation(self) -> int | None:
        return process.incarnation if (process := self._fleet.learner.ready) else None

    @property
    def can_checkpoint(self) -> bool:
        return all(worker.ready for worker in (self._fleet.learner, *self._fleet.shards))

    def ask_weights(self) -> Callable[[], bytes]:
        return self._ask_learner("weights")

    def ask_state(self) -> Callable[[], bytes]:
        return self._ask_learner("state")

    def ask_pages(self) -> list[Iterable[bytes]]:
        return [pages(partial(self._read_page, handle)) for handle in self._fleet.ready_shards().values()]

    def helper(self, name: str) -> Submit:
        return HelperThread(name)

    def close(self) -> None:
        self._fleet.close()

    def _turn(self, actors: int, learning_seconds: float) -> None:
        """Start missing workers, top up every worker's calls, and take the answers that have come."""
        self._fleet.staff(actors)
        self._call_learner(learning_seconds)
        self._poll_shards()
        self._call_actors(actors)
        # Starting a worker takes several calls, one after another.
        self._fleet.listen(LOOP_SECONDS * (2 if actors > 16 else 1 if self._run.has_played else 0.4))

    def _ask_learner(self, method: str) -> Callable[[], bytes]:
        assert self._fleet.learner.process
        return partial(self._runtime.result, getattr(self._fleet.learner.process.handle, method).remote())

    def _read_page(self, shard: Any, keys: range | None) -> Page:
        rest, *pieces = self._runtime.result(shard.page.options(num_returns=1 + PIECES).remote(keys))
        return Page(b"".join(pieces), rest)

    def _capped(self, seconds: float) -> float:
        """Shorten a call's length so that its answer comes well within `cluster.silence_seconds`."""
        return min(seconds, self._run.settings.cluster.silence_seconds / 4)

    def _call_learner(self, seconds: float) -> None:
        while (process := self._fleet.learner.ready) and len(process.calls) < QUEUED_CALLS:
            actors = (actor for worker in self._fleet.actors if (actor := worker.ready))
            home = process.location and process.location.node_id
            beside = sum(actor.load for actor in actors if actor.location and actor.location.node_id == home)
            # With no lag, the actors rest while the learner works.
            loads = (process.load + beside, 0) if self._run.spec.data.max_lag == 0 else (process.load, beside)
            run, shards = self._run, self._fleet.ready_shards()
            control = LearnerControl(seconds, shards, *loads, run.progress, run.totals.steps, run.take_pool_games())
            process.calls.append(process.handle.run_for.remote(control))

    def _poll_shards(self) -> None:
        if time.monotonic() - self._polled_at >= self._capped(max(CALL_SECONDS, len(self._fleet.actors) / 200)):
            self._polled_at = time.monotonic()
            alive = [process.incarnation for worker in self._fleet.actors if (process := worker.ready)]
            for worker in self._fleet.shards:
                if (process := worker.ready) and not process.calls:
                    process.calls.append(process.handle.report.remote(alive))

    def _call_actors(self, actors: int) -> None:
        """Top up each actor's queue of calls. Actors whose index is `actors` or more are told to leave."""
        run, fleet, settings = self._run, self._fleet, self._run.settings
        seconds = self._capped(call_seconds(settings.actors.count))
        # Only actors that found a place are ranked, so that exploration has its whole range on any cluster.
        ranks = {worker.index: rank for rank, worker in enumerate(w for w in fleet.actors[:actors] if w.placed)}
        players = max(1, len(ranks))
        paces = message_seconds(players / len(fleet.shards)), max(0.05, players / 500)
        least_rows = settings.actors.envs if run.spec.batched else 1
        at_once = run.spec.data.most_in_play(players * least_rows) // least_rows  # actors that can be playing
        steps_each = math.inf if settings.steps is None else (settings.steps - run.totals.steps) / at_once
        for worker in fleet.actors:
            while (process := worker.ready) and process.farewell is None and len(process.calls) < QUEUED_CALLS:
                leave = worker.index not in ranks
                rank = ranks.get(worker.index, 0)
                standing = run.standing(rank, players)
                shards = fleet.shards_of(rank, players)
                news = None if shards.keys() == process.shards_told else shards
                process.shards_told = frozenset(shards)
                show = rank == 0 and run.wants_frames
                control = ActorControl(seconds, news, standing, process.steps + steps_each, *paces, leave, show)
                process.calls.append(process.handle.run_for.remote(control))
                process.farewell = process.calls[-1] if leave else None

    def _hear(self, worker: Worker, answer: Any) -> None:
        """Pass a worker's report to the run, and keep what `status` shows of it."""
        process = worker.process
        assert process
        if worker.role == "actor":
            self._run.hear_actor(worker.index, answer)
            process.steps += answer.steps
            process.load = smoothed(process.load, answer.times["cpu"], answer.times["total"])
            process.details = {
                "epsilons": answer.epsilons.tolist(),
                "weights_version": answer.version,
                "steps": process.steps,
                "sent_steps": answer.sent_steps,
            }
        elif worker.role == "replay":
            self._run.hear_replay(worker.index, answer)
            process.details = {"size": answer.table.size}
        else:
            self._run.hear_learner(answer[0])
            process.load = smoothed(process.load, answer[0].times["cpu"], answer[0].times["total"])
            process.details = {"weights_version": answer[1]}
