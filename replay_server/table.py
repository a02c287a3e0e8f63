"""The replay buffer: prioritised experience replay (PER) behind a rate limiter."""

from collections.abc import Collection

from brickyard.core.blocks import Block, pack
from brickyard.core.data import Sequences
from brickyard.core.messages import NotYet, Permit, Sample, SampleRequest, SequenceSample
from brickyard.core.reports import TableReport
from brickyard.core.spec import RunSpec
from brickyard.replay_server.pages import PAGE_BYTES
from brickyard.replay_server.rate_limiter import RateLimiter
from brickyard.replay_server.ring import Ring
from brickyard.replay_server.sequence_ring import SequenceRing


class PrioritisedTable:
    """One shard's replay buffer: a ring of transitions or sequences, and the rate limiter that guards it."""

    def __init__(self, spec: RunSpec, incarnation: int) -> None:
        settings, replay = spec.settings, spec.settings.replay
        self._incarnation = incarnation
        self._random = spec.random(incarnation)
        self._request_samples = settings.request_samples
        capacity, max_bytes = replay.capacity // replay.shards, spec.replay_bytes // replay.shards
        self._whole_segments = isinstance(spec.data, Sequences)
        ring = SequenceRing if self._whole_segments else Ring
        patch_bytes = spec.codec().patch_dtype.itemsize * spec.compressed
        self._ring = ring(capacity, max_bytes, spec.step_dtype, spec.state_size, patch_bytes)
        # The slack keeps the learner busy while an actor that was paused fills a segment in each environment.
        items = settings.actors.envs * (1 if self._whole_segments else spec.segment_steps)
        slack = self._request_samples + replay.samples_per_step * items
        self._limiter = RateLimiter(
            replay.samples_per_step,
            replay.warmup_steps // replay.shards,
            self._request_samples,
            slack if replay.pause_actors else None,
        )
        self._stale_priorities, self._uniform = 0, not replay.priority_exponent

    def set_actors(self, actors: Collection[int]) -> None:
        """Do nothing, since a replay buffer accepts steps from any actor."""

    def insert(self, block: Block, actor: int) -> int:
        """Store the block, and return how many new steps it holds, not counting burn-in."""
        self._ring.insert(block)
        steps = block.new_steps
        self._limiter.inserted(steps, len(block.segments) / steps if self._whole_segments else 1)
        return steps

    def permit(self, actor: int) -> Permit:
        return Permit(pause=self._limiter.pauses_actors)

    def sample(self, request: SampleRequest) -> Sample | SequenceSample | NotYet:
        """Apply the request's priority updates, then draw a sample if the rate limiter allows it."""
        for update in request.priorities:
            if update.shard == self._incarnation:
                self._stale_priorities += self._ring.reprioritise(update.keys, update.priorities)
            else:
                self._stale_priorities += len(update.keys)
        if not self._limiter.may_sample:
            return NotYet(worth_waiting=self._limiter.warm)
        self._limiter.sampled()
        if isinstance(self._ring, SequenceRing):
            keys, probabilities, block = self._ring.sample_segments(self._request_samples, self._random)
            return SequenceSample(self._incarnation, keys, probabilities, pack(block))
        return Sample(self._incarnation, *self._ring.sample(self._request_samples, self._random, self._uniform))

    def read(self, keys: range | None) -> tuple[Block | None, range]:
        """Return one checkpoint page's block, and the keys still to be read. None starts at the oldest key."""
        if keys is None:
            keys = range(self._ring.oldest, self._ring.end)
        block, key = self._ring.read(keys.start, keys.stop, PAGE_BYTES)
        return block, range(key, keys.stop)

    def restore(self, block: Block) -> None:
        self._limiter.restored(self._ring.insert(block))

    def report(self) -> TableReport:
        stale, self._stale_priorities = self._stale_priorities, 0
        return TableReport(len(self._ring), self._ring.bytes, stale, self._ring.at_byte_ceiling)
