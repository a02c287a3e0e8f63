"""Hosts the replay server of an on-policy run, whose queue makes every role wait for another in turn.

The host keeps a "pause" or a "not yet" back for a while, and answers as soon as there is something better to say.
Asking again and again would cost a small PPO run a quarter of its CPU time.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace

from brickyard.cluster import hosts
from brickyard.cluster.shipping import CodeLocation
from brickyard.core.messages import InsertReply, NotYet, SampleRequest, Served, Version, Weights

HOLD_SECONDS = 0.25
MOST_CALLS = 100_000  # calls at a time: each actor may have one waiting, and the driver's must still get in


class News:
    """Wakes the calls that are waiting for something to change."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def tell(self) -> None:
        self._event.set()
        self._event.clear()

    async def comes_by(self, deadline: float) -> bool:
        """Wait until `tell` is called or the deadline passes. Return whether it was called."""
        with suppress(TimeoutError):
            async with asyncio.timeout(deadline - time.monotonic()):
                return await self._event.wait()
        return False


class ReplayServer(hosts.ReplayServer):
    """Hosts a queue, and holds back each refusal for up to `HOLD_SECONDS`."""

    def __init__(self, title: str, code_location: CodeLocation, gpus: str | None) -> None:
        super().__init__(title, code_location, gpus)
        self._for_actors, self._for_learner = News(), News()
        self._published: Weights | None = None

    async def insert(self, message: bytes, version: Version | None, actor: int) -> InsertReply:  # type: ignore[override]
        reply, deadline = self.server.insert(message, version, actor), time.monotonic() + HOLD_SECONDS
        if message:
            self._for_learner.tell()
        while reply.permit.pause and await self._for_actors.comes_by(deadline):
            reply = self.server.insert(b"", version, actor)
        return reply

    async def sample(self, request: SampleRequest) -> Served | NotYet:  # type: ignore[override]
        deadline, told = time.monotonic() + HOLD_SECONDS, None
        while True:
            newest, own = self._published, request.weights.version
            if newest and newest.version.incarnation == own.incarnation and newest.version > own:
                request = replace(request, weights=newest, learner_version=newest.version)
            reply = self.server.sample(request)
            if request is not told:
                told = request
                self._for_actors.tell()
            if not (isinstance(reply, NotYet) and await self._for_learner.comes_by(deadline)):
                return reply

    async def publish(self, weights: Weights) -> None:
        """Take new weights, which join the learner's request that is waiting here, or else its next."""
        self._published = weights
        self._for_learner.tell()
