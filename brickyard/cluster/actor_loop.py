"""The loop in which an actor plays, sends its steps to the replay shards and loads new weights, through Ray."""

import time
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import ray

from brickyard.cluster.controls import ActorControl, Shards
from brickyard.cluster.shard_calls import NoAnswer, ShardCalls
from brickyard.core.messages import InsertReply, Permit, Weights
from brickyard.core.reports import ActorReport
from brickyard.core.spec import RunSpec

if TYPE_CHECKING:  # a shard loads this module too, and must not load torch
    from brickyard.actors.actor import Actor

WEIGHTS_SECONDS = 0.2
PATIENCE_SECONDS = 2.0
LONGEST_SLEEP_POLLS = 5


class ActorLoop:
    """Drives one `Actor` and exchanges its messages with the replay shards.

    The actor plays only when a shard has permitted it, and has at most one message under way, so nothing can pile up.
    """

    def __init__(self, actor: "Actor", spec: RunSpec, incarnation: int) -> None:
        self.actor = actor
        self._shards: Shards = {}
        self._needs_permission = spec.settings.replay.pause_actors
        self._incarnation = incarnation
        self._message_steps = spec.settings.actors.envs * spec.segment_steps
        self._turn = incarnation  # picks the next shard; actors begin at different ones
        self._call: tuple[int, Any] | None = None  # the shard that was called, and the pending call
        self._carrying = False  # whether that call holds a block
        self._play_until: float | None = None
        self._refusals = 0  # consecutive replies of "pause"; each makes the next sleep longer
        self._queued = spec.data.max_lag is not None  # a queue waits by itself before it says "pause"
        self._incoming: Weights | None = None
        self._failing_since: float | None = None  # when fetching the weights began to fail
        self.silence_seconds = spec.settings.cluster.silence_seconds
        self._shard_calls = ShardCalls(spec.settings.cluster.silence_seconds)

    def run_for(self, control: ActorControl) -> ActorReport:
        """Play and send for `control.seconds`, or hand in everything if told to leave. Return the actor's report."""
        if control.shards is not None:
            self._shards = control.shards
        self.actor.stand(control.standing)
        if control.leave:
            self._hand_in(control)
        deadline = time.monotonic() + control.seconds
        while not control.leave and time.monotonic() < deadline:
            if self._call:
                self._listen(control, control.seconds)
            elif self._play_until is not None and self.actor.steps < control.most_steps:
                self.actor.step()
                full = self.actor.outbox_steps >= self._message_steps
                if full or time.monotonic() >= self._play_until or not self.actor.can_play:
                    self._play_until = None
            elif self._shards and self._play_until is None:
                self._send()
            else:
                time.sleep(control.poll_seconds)
        return self.actor.report(control.show)

    def _send(self) -> None:
        """Send the outbox to the next shard. An empty message only asks for permission to play."""
        shard = sorted(self._shards)[self._turn % len(self._shards)]
        self._carrying = self.actor.outbox_steps > 0
        message = self.actor.take_message()
        self._call = shard, self._shards[shard].insert.remote(message, self.actor.version, self._incarnation)

    def _listen(self, control: ActorControl, seconds: float) -> None:
        """Wait up to `seconds` for the shard's reply, and take its weights and its permission or refusal."""
        assert self._call
        shard, call = self._call
        with self.actor.stopwatch.timing("paused") if self._queued and not self.actor.can_play else nullcontext():
            reply = self._shard_calls.answer(shard, call, seconds) if shard in self._shards else NoAnswer.EVER
        if reply is NoAnswer.YET:
            return
        has_waited = self._queued and reply is not NoAnswer.EVER and reply.permit.pause
        if reply is NoAnswer.EVER:  # the message is lost, with all else that the shard held
            reply = InsertReply(Permit(pause=True), None)
        self._call = None
        if not reply.permit.pause and reply.weights:
            self._load(reply.weights)
        self.actor.hold(reply.permit.ticket)
        if reply.permit.pause or not self.actor.can_play:
            self._turn += 1
            self._refusals = 0 if has_waited else min(self._refusals + 1, LONGEST_SLEEP_POLLS)
            with self.actor.stopwatch.timing("paused"):
                time.sleep(self._refusals * control.poll_seconds / max(1, len(self._shards)))
            return
        self._turn += self._carrying
        # The next block goes to the next shard, so the permission to play must come from that shard.
        if not (self._carrying and self._needs_permission and len(self._shards) > 1):
            self._refusals = 0
            self._play_until = time.monotonic() + control.play_seconds

    def _load(self, offered: Weights) -> None:
        """Load the offered weights, or go on with a download of earlier ones that has not finished.

        An actor that dropped a slow download for each newer version might never finish one.
        """
        if isinstance(offered.payload, bytes):
            self.actor.load_weights(offered.version, offered.payload)
            return
        if self._incoming is None or self._incoming.version.incarnation < offered.version.incarnation:
            self._incoming = offered
        try:
            self.actor.load_weights(self._incoming.version, ray.get(self._incoming.payload, timeout=WEIGHTS_SECONDS))
        except ray.exceptions.RayError as error:
            self._note_failure(error)
            if isinstance(error, ray.exceptions.GetTimeoutError):
                return
        else:
            self._failing_since = None
        self._incoming = None

    def _note_failure(self, error: Exception) -> None:
        """Record a failure to fetch the weights. Warn if it lasts, and in the end raise ConnectionError.

        The old weights will do for a while. If their learner has died, its successor will publish new ones.
        """
        if isinstance(error, ray.exceptions.OwnerDiedError):  # the driver reports that death
            self._failing_since = None
            return
        now, what = time.monotonic(), f"cannot fetch the learner's weights ({type(error).__name__})"
        self._failing_since = self._failing_since or now
        if now - self._failing_since > 3 * self.silence_seconds:
            raise ConnectionError(f"this node {what}") from error
        if now - self._failing_since > self.silence_seconds / 3 or not isinstance(
            error, ray.exceptions.GetTimeoutError
        ):
            self.actor.warn(f"an actor {what}, and keeps its old ones meanwhile")

    def _hand_in(self, control: ActorControl) -> None:
        """Send every step that the actor still holds, before it leaves."""
        self.actor.flush()
        if self._call:
            self._listen(control, PATIENCE_SECONDS)
        if self._shards and self.actor.outbox_steps:
            self._send()
            self._listen(control, PATIENCE_SECONDS)
