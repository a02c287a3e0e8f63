"""The learner's side of the replay protocol: it builds the requests to the shards and gathers their replies."""

from collections import deque
from collections.abc import Collection

from brickyard.core.messages import Dequeued, NotYet, PriorityUpdate, SampleRequest, Served, Version, Weights


class ReplayClient:
    """Gathers one sample of equal size from every shard that is past its warm-up.

    With equal shares, a step's probability over all shards is proportional to its probability within its own. Shards
    are identified by their incarnation. Only `settle` may be called from another thread.
    """

    def __init__(self, first_update: Version) -> None:
        self._replies: dict[int, Served | NotYet] = {}
        self._next_update = first_update
        self._settled: deque[PriorityUpdate] = deque()

    def wants(self, shard: int) -> bool:
        """Return whether this shard has yet to deliver its sample for the current round."""
        return not isinstance(self._replies.get(shard), Served)

    def receive(self, shard: int, reply: Served | NotYet) -> None:
        if isinstance(reply, Dequeued):
            self._next_update = self._next_update._replace(update=self._next_update.update + 1)
        self._replies[shard] = reply

    def take(self, shards: Collection[int]) -> list[Served]:
        """Return the gathered samples and start a new round, or return an empty list if the round is incomplete.

        It is incomplete while one of the live `shards` has not replied, or has refused but is worth waiting for.
        """
        for shard in shards:
            reply = self._replies.get(shard)
            if reply is None or (isinstance(reply, NotYet) and reply.worth_waiting):
                return []
        replies, self._replies = self._replies, {}
        return [reply for reply in replies.values() if not isinstance(reply, NotYet)]

    def settle(self, updates: list[PriorityUpdate]) -> None:
        """Queue new priorities for the next request to their shards."""
        self._settled.extend(updates)

    def request(self, shard: int, shards: Collection[int], weights: Weights, learner: Version) -> SampleRequest:
        """Build the next request to `shard`, carrying the priority updates that are queued for it.

        Updates for shards that are no longer among the live `shards` are discarded.
        """
        updates = [self._settled.popleft() for _ in range(len(self._settled))]
        self._settled.extend(update for update in updates if update.shard != shard and update.shard in shards)
        return SampleRequest([u for u in updates if u.shard == shard], weights, learner, self._next_update)
