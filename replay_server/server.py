"""The replay server, the role that stores experience between the actors and the learner."""

from collections.abc import Collection

from brickyard.core.blocks import pack, unpack
from brickyard.core.data import Queued
from brickyard.core.messages import InsertReply, NotYet, SampleRequest, Served, Version, Weights, if_newer
from brickyard.core.reports import Clock, ReplayReport, Stopwatch
from brickyard.core.spec import RunSpec
from brickyard.replay_server.pages import Page
from brickyard.replay_server.queue import Queue
from brickyard.replay_server.table import PrioritisedTable


class ReplayServer:
    """One replay shard. It holds a prioritised table or an on-policy queue, and relays weights to the actors.

    It never blocks. It accepts every insert, and controls the flow by answering "pause" to an actor or "not yet" to the
    learner.
    """

    def __init__(self, spec: RunSpec, incarnation: int, clock: Clock) -> None:
        data, envs = spec.data, spec.settings.actors.envs
        self._table = (
            Queue(data, envs, spec.batched) if isinstance(data, Queued) else PrioritisedTable(spec, incarnation)
        )
        self._dtypes = spec.step_dtype, spec.segment_dtype
        self._weights: Weights | None = None
        self._learner_version: Version | None = None
        self._inserted_steps = self._lag_sum = 0
        self.stopwatch = Stopwatch(clock)

    def set_actors(self, actors: Collection[int]) -> None:
        """Tell the shard which actors are alive, by their incarnations."""
        self._table.set_actors(actors)

    def insert(self, message: bytes, version: Version | None, actor: int = 0) -> InsertReply:
        """Store an actor's packed block, if any, and reply with its permit and any newer weights.

        `version` is that of the weights which the actor now has.
        """
        with self.stopwatch.timing("busy"):
            steps = self._table.insert(unpack(message, *self._dtypes), actor) if message else 0
            if version and self._learner_version and version.incarnation == self._learner_version.incarnation:
                self._inserted_steps += steps
                self._lag_sum += steps * max(0, self._learner_version.update - version.update)
            return InsertReply(self._table.permit(actor), if_newer(self._weights, version))

    def sample(self, request: SampleRequest) -> Served | NotYet:
        """Answer the learner's request for data, and keep the weights that came with it for the actors."""
        with self.stopwatch.timing("busy"):
            # A learner that was presumed dead and replaced may still send requests. Its weights are ignored.
            if self._learner_version is None or request.learner_version >= self._learner_version:
                self._weights, self._learner_version = request.weights, request.learner_version
            return self._table.sample(request)

    def page(self, keys: range | None) -> Page:
        """Read one page of the shard's contents for a checkpoint.

        Pass None for the first page, then each page's `rest` until that is empty. Other calls may come in between.
        """
        with self.stopwatch.timing("busy"):
            block, rest = self._table.read(keys)
            return Page(pack(block) if block else b"", rest)

    def restore(self, message: bytes) -> None:
        if message:
            self._table.restore(unpack(message, *self._dtypes))

    def report(self) -> ReplayReport:
        counts = self._inserted_steps, self._lag_sum
        self._inserted_steps = self._lag_sum = 0
        return ReplayReport(self.stopwatch.lap(), self._table.report(), *counts)
