"""The queue for on-policy data, which is used once. It gathers exactly N trajectories for each update.

An actor plays a trajectory only if it holds a ticket for it. Without tickets, taking the first N episodes to finish
would favour short ones, and actors would play rollouts that are too old by the time the learner reaches them.
"""

import itertools
from collections.abc import Collection

from brickyard.core.data import Queued
from brickyard.core.messages import Dequeued, NotYet, Permit, SampleRequest, Ticket, Version
from brickyard.core.reports import TableReport
from brickyard.core.segments import Segment, pack_segments


class Queue:
    """Issues tickets to actors, collects the trajectories played for them, and serves those to the learner."""

    def __init__(self, data: Queued, envs_per_actor: int) -> None:
        self._data = data
        self._envs_per_actor = envs_per_actor
        self._weights = self._next_update = Version(-1, 0)
        self._numbers = itertools.count()
        self._held: dict[int, list[Ticket]] = {}  # each live actor's outstanding tickets, by its incarnation
        self._played: dict[Ticket, list[Segment]] = {}  # finished trajectories, in order of arrival

    def set_actors(self, actors: Collection[int]) -> None:
        """Set which actors may hold tickets. Any other actor's tickets are cancelled, which makes room for new ones."""
        self._held = {actor: self._held.get(actor, []) for actor in actors}

    def insert(self, segments: list[Segment], actor: int) -> int:
        """Store the trajectories whose tickets the actor still holds, and return how many steps were stored."""
        held, steps = self._held.get(actor, []), 0
        for ticket, trajectory in itertools.groupby(segments, lambda segment: segment.ticket):
            if ticket in held:
                held.remove(ticket)
                self._played[ticket] = list(trajectory)
                steps += sum(len(segment.steps) for segment in self._played[ticket])
        return steps

    def permit(self, actor: int) -> Permit:
        """Issue new tickets to the actor, up to its fair share, and return all that it holds.

        No more are issued in total than the updates within `max_lag` of the current weights can use. An actor with no
        tickets is told to pause.
        """
        if actor not in self._held or self._weights.incarnation < 0:
            return Permit(pause=True)
        count, lag, held = self._data.count, self._data.max_lag, self._held[actor]
        updates = self._weights.update + lag + 1 - self._next_update.update
        room = count * updates - len(self._played) - sum(map(len, self._held.values()))
        share = min(self._envs_per_actor, -(-count * (1 + lag) // len(self._held)))
        held += [Ticket(self._weights, next(self._numbers)) for _ in range(min(room, share - len(held)))]
        return Permit(not held, tuple(held))

    def sample(self, request: SampleRequest) -> Dequeued | NotYet:
        """Return the trajectories for the requested update, or `NotYet` if they have not all arrived.

        The same ones are served until the learner asks for the next update's, so a lost reply does no harm.
        """
        self._weights = max(self._weights, request.weights.version)
        if request.next_update > self._next_update:
            self._move_on(request.next_update)
        if len(self._played) < self._data.count or request.next_update != self._next_update:
            return NotYet(worth_waiting=True)
        tickets = sorted(itertools.islice(self._played, self._data.count))
        return Dequeued(pack_segments(segment for ticket in tickets for segment in self._played[ticket]))

    def read(self, keys: range | None) -> tuple[list[Segment], range]:
        """Return no segments. A checkpoint keeps nothing of a queue: a resumed run plays those trajectories again."""
        return [], range(0)

    def restore(self, segments: list[Segment]) -> None:
        """Do nothing, since a checkpoint holds none of a queue's data."""

    def report(self) -> TableReport:
        segments = [segment for trajectory in self._played.values() for segment in trajectory]
        size, stored = sum(len(s.steps) for s in segments), sum(s.steps.nbytes + len(s.patches) for s in segments)
        due = len(self._played) >= self._data.count or self._next_update > self._weights
        return TableReport(size, stored, update_due=due)

    def _move_on(self, update: Version) -> None:
        """Start gathering for `update`, and drop the trajectories that were served for the previous one.

        Tickets and trajectories that are too old for `update`, or come from an earlier learner, are dropped too.
        """
        self._next_update = update
        oldest = update._replace(update=update.update - self._data.max_lag)
        waiting = itertools.islice(self._played.items(), self._data.count, None)
        self._played = {ticket: segments for ticket, segments in waiting if ticket.version >= oldest}
        self._held = {actor: [t for t in held if t.version >= oldest] for actor, held in self._held.items()}
