"""The queue for on-policy data, which is used once. It gathers exactly N trajectories for each update.

An actor plays trajectories only if it holds a ticket for them. Without tickets, taking the first N episodes to finish
would favour short ones, and actors would play rollouts that are too old by the time the learner reaches them.
"""

import itertools
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from brickyard.core.blocks import Block, pack
from brickyard.core.data import Queued
from brickyard.core.messages import Dequeued, NotYet, Permit, SampleRequest, Ticket, Version
from brickyard.core.reports import TableReport


class Played(NamedTuple):
    """The trajectories of a ticket's rows, which are numbered from `first_row`."""

    ticket: Ticket
    block: Block
    first_row: int = 0

    def split(self, rows: int) -> tuple["Played", "Played"]:
        """Return the first `rows` trajectories, and the others."""
        ticket, is_early = self.ticket, self.block.segments["row"] < self.first_row + rows
        early, late = (self.block.take(np.flatnonzero(chosen)) for chosen in (is_early, ~is_early))
        rest = Played(ticket._replace(rows=ticket.rows - rows), late, self.first_row + rows)
        return Played(ticket._replace(rows=rows), early, self.first_row), rest


class Queue:
    """Issues tickets to actors, collects the trajectories played for them, and serves those to the learner."""

    def __init__(self, data: Queued, rows_per_actor: int, batched: bool = False) -> None:
        """The rows of a `batched` simulator can only play together, so each ticket is for all of them."""
        self._data = data
        self._rows_per_actor, self._least_rows = rows_per_actor, rows_per_actor if batched else 1
        self._weights = self._next_update = Version(-1, 0)
        self._numbers = itertools.count()
        self._held: dict[int, Ticket | None] = {}  # each live actor's ticket, by its incarnation
        self._played: list[Played] = []  # in order of arrival

    def set_actors(self, actors: Collection[int]) -> None:
        """Set which actors may hold tickets. Any other actor's ticket is cancelled, which makes room for a new one."""
        self._held = {actor: self._held.get(actor) for actor in actors}

    def insert(self, block: Block, actor: int) -> int:
        """Store the block if the actor still holds its ticket, and return how many steps were stored."""
        if not block.ticket or block.ticket != self._held.get(actor):
            return 0
        self._held[actor] = None
        self._played.append(Played(block.ticket, block))
        return len(block.steps)

    def permit(self, actor: int) -> Permit:
        """Return the actor's ticket, after issuing one for up to its fair share of rows if it holds none.

        No more rows are given out in total than the updates within `max_lag` of the current weights can use. An actor
        with no ticket is told to pause.
        """
        if actor not in self._held or self._weights.incarnation < 0:
            return Permit(pause=True)
        if not self._held[actor]:
            count, lag = self._data.count, self._data.max_lag
            updates = self._weights.update + lag + 1 - self._next_update.update
            room = count * updates - self._played_rows - sum(ticket.rows for ticket in self._held.values() if ticket)
            share = max(self._least_rows, min(self._rows_per_actor, -(-count * (1 + lag) // len(self._held))))
            if room >= self._least_rows:
                self._held[actor] = Ticket(self._weights, next(self._numbers), min(room, share))
        return Permit(not self._held[actor], self._held[actor])

    def sample(self, request: SampleRequest) -> Dequeued | NotYet:
        """Return the trajectories for the requested update, or `NotYet` if they have not all arrived.

        The same ones are served until the learner asks for the next update's, so a lost reply does no harm.
        """
        self._weights = max(self._weights, request.weights.version)
        if request.next_update > self._next_update:
            self._move_on(request.next_update)
        if self._played_rows < self._data.count or request.next_update != self._next_update:
            return NotYet(worth_waiting=True)
        served = sorted(self._one_update()[0], key=lambda played: played.ticket)
        return Dequeued([pack(played.block) for played in served])

    def read(self, keys: range | None) -> tuple[Block | None, range]:
        """Return no block. A checkpoint keeps nothing of a queue: a resumed run plays those trajectories again."""
        return None, range(0)

    def restore(self, block: Block) -> None:
        """Do nothing, since a checkpoint holds none of a queue's data."""

    def report(self) -> TableReport:
        blocks = [played.block for played in self._played]
        due = self._played_rows >= self._data.count or self._next_update > self._weights
        return TableReport(sum(len(each.steps) for each in blocks), sum(each.bytes for each in blocks), update_due=due)

    @property
    def _played_rows(self) -> int:
        return sum(played.ticket.rows for played in self._played)

    def _one_update(self) -> tuple[list[Played], list[Played]]:
        """Return the first trajectories to arrive, as many as an update takes, and the others."""
        wanted = self._data.count
        for index, played in enumerate(self._played):
            if played.ticket.rows == wanted:
                return self._played[: index + 1], self._played[index + 1 :]
            if played.ticket.rows > wanted:
                early, late = played.split(wanted)
                return [*self._played[:index], early], [late, *self._played[index + 1 :]]
            wanted -= played.ticket.rows
        return self._played, []

    def _move_on(self, update: Version) -> None:
        """Start gathering for `update`, and drop the trajectories that were served for the previous one.

        Tickets and trajectories that are too old for `update`, or come from an earlier learner, are dropped too.
        """
        self._next_update = update
        oldest = update._replace(update=update.update - self._data.max_lag)
        self._played = [played for played in self._one_update()[1] if played.ticket.version >= oldest]
        self._held = {actor: held if held and held.version >= oldest else None for actor, held in self._held.items()}
