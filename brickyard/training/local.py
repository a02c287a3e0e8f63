"""The back end that runs a whole training run in one process."""

import math
import os
import time
from collections.abc import Callable, Iterable

import torch

from brickyard.actors.actor import Actor
from brickyard.core.errors import EnvironmentLost
from brickyard.core.heap import reuse_freed_memory
from brickyard.core.messages import Weights
from brickyard.learner.hardware import choose_hardware, cpu_threads, without_denormals
from brickyard.learner.learner import Learner
from brickyard.learner.replay_client import ReplayClient
from brickyard.replay_server.pages import pages
from brickyard.replay_server.server import ReplayServer
from brickyard.runs.folder import Status
from brickyard.training.backend import Submit
from brickyard.training.helpers import at_once
from brickyard.training.resources import usable_cpus
from brickyard.training.run import Run


class LocalBackend:
    """Calls the roles in a fixed order, with the same messages as on Ray, so that a seed repeats exactly."""

    can_checkpoint = True  # false during an update, and stays false if the update is interrupted

    def __init__(self, run: Run) -> None:
        self._run = run
        spec, settings, checkpoint = run.spec, run.settings, run.initial.checkpoint
        torch.set_num_threads(cpu_threads(settings, usable_cpus()))
        reuse_freed_memory()
        torch.backends.cudnn.deterministic = True
        self.learner_incarnation = run.next_incarnation()
        self._random = spec.random(self.learner_incarnation)
        self._learner = Learner(spec, choose_hardware(settings), self.learner_incarnation, time.perf_counter)
        self._learner.begin(
            checkpoint.learner_state() if checkpoint else run.initial.state, run.initial.weights, run.initial.logs
        )
        self._weights = Weights(self._learner.version, self._learner.weights())
        self._client = ReplayClient(self._learner.version)
        self._shards: dict[int, ReplayServer] = {}
        for index in range(0 if spec.is_offline else settings.replay.shards):
            incarnation = run.next_incarnation()
            self._shards[incarnation] = shard = ReplayServer(spec, incarnation, time.perf_counter)
            for page in checkpoint.replay_pages(spec, index) if checkpoint else ():
                shard.restore(page)
        self._actors: list[Actor] = []
        self._messages = 0

    def advance(self, actors: int) -> None:
        """Learn from one request's data if it is available, and otherwise step the actors once.

        Doing so little per call lets the loop check its limits and the user's requests often, at any replay ratio.
        """
        self._rescale(0 if self._run.spec.is_offline else actors)
        if not self._learn():
            self._play()
        self._report()

    def drain(self) -> None:
        self._rescale(0)
        self._report()

    def idle(self) -> None:
        """Do nothing, since roles in this process need no keeping alive."""

    def workers(self) -> list[Status]:
        here = {"node": "127.0.0.1", "pid": os.getpid()}
        workers: list[Status] = [{"role": "learner", "index": 0, **here, "weights_version": self._weights.version}]
        workers += [{"role": "replay", "index": index, **here} for index in range(len(self._shards))]
        for index, actor in enumerate(self._actors):
            playing = {
                "epsilons": actor.epsilons.shown.tolist(),
                "weights_version": actor.version,
            }
            counts = {"steps": actor.steps, "sent_steps": actor.sent_steps}
            workers.append({"role": "actor", "index": index, **here, **playing, **counts})
        return workers

    def ask_weights(self) -> Callable[[], bytes]:
        return lambda: self._weights.payload

    def ask_state(self) -> Callable[[], bytes]:
        return self._learner.state

    def ask_pages(self) -> list[Iterable[bytes]]:
        return [pages(shard.page) for shard in self._shards.values()]

    def helper(self, name: str) -> Submit:
        return at_once

    def close(self) -> None:
        while self._actors:
            self._dismiss()

    def _dismiss(self) -> None:
        try:
            self._actors.pop().close()
        except EnvironmentLost as error:
            self._run.warn(f"an environment could not be closed: {error}")

    def _rescale(self, count: int) -> None:
        if count == len(self._actors):
            return
        while len(self._actors) < count:
            self._actors.append(Actor(self._run.spec, self._run.next_incarnation(), time.perf_counter))
        while len(self._actors) > count:
            self._actors[-1].flush()
            self._deliver(len(self._actors) - 1)
            self._dismiss()
        for shard in self._shards.values():
            shard.set_actors(range(count))

    def _play(self) -> None:
        """Step once every actor that has permission to play.

        The learner has just used up its credit, so the rate limiter is not pausing any actor.
        """
        for index, actor in enumerate(self._actors):
            if actor.outbox_steps or actor.version != self._weights.version or not actor.can_play:
                self._deliver(index)
            if actor.can_play:
                actor.stand(self._run.standing(index, len(self._actors)))
                actor.step()

    def _deliver(self, index: int) -> None:
        """Send an actor's block to the next shard, and give the actor the weights and the ticket in the reply."""
        actor, shard = self._actors[index], list(self._shards.values())[self._messages % len(self._shards)]
        self._messages += bool(actor.outbox_steps)
        reply = shard.insert(actor.take_message(), actor.version, index)
        if reply.weights:
            actor.load_weights(reply.weights.version, reply.weights.payload)
        actor.hold(reply.permit.ticket)

    def _learn(self) -> bool:
        """Ask the shards for data and learn from all of it. Return False if they have none to serve yet."""
        learner, client = self._learner, self._client
        for key, shard in self._shards.items():
            if client.wants(key):
                client.receive(key, shard.sample(client.request(key, self._shards, self._weights, learner.version)))
        if not (replies := client.take(self._shards)) and self._shards:
            return False
        learner.set_progress(self._run.progress)
        learner.hear_games(self._run.totals.steps, self._run.take_pool_games())
        with learner.stopwatch.timing("decoding"):
            learner.accept(
                learner.unpack(replies, self._random, (self._run.settings.updates or math.inf) - learner.version.update)
            )
        self.can_checkpoint = False
        with without_denormals():
            while not learner.needs_data:
                client.settle(learner.step())
        self._weights = Weights(learner.version, learner.weights())
        self.can_checkpoint = True
        return True

    def _report(self) -> None:
        for index, actor in enumerate(self._actors):
            report = actor.report(self._run.wants_frames)
            report.times["total"] /= len(self._actors)  # the actors take turns, so they share the elapsed time
            self._run.hear_actor(index, report)
        for index, shard in enumerate(self._shards.values()):
            self._run.hear_replay(index, shard.report())
        self._run.hear_learner(self._learner.report())
