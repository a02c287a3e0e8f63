"""Schedules that decide which of an actor's rows play, and when their blocks are sent."""

import numpy as np

from brickyard.core.blocks import Block, concatenate
from brickyard.core.data import Queued
from brickyard.core.messages import Ticket
from brickyard.core.settings import Settings
from brickyard.core.spec import RunSpec


class FreePlay:
    """The schedule for a replay buffer: every row always plays, and no block is held back."""

    whole_episodes = is_complete = False
    longest_steps = 0  # of a trajectory

    def __init__(self, rows: int) -> None:
        self.playing = np.arange(rows)

    def hold(self, ticket: Ticket | None) -> np.ndarray | None:
        """Take the actor's current ticket. If that cancels the one in play, return the rows that were playing it."""
        return None

    def count_step(self, ended: np.ndarray) -> None:
        """Count one step of the playing rows, given whose episodes it `ended`. That may complete a ticket."""

    def hand_in(self, block: Block | None) -> Block | None:
        """Take what has been cut, and return what can now be sent."""
        return block


class TicketedPlay:
    """The schedule for an on-policy queue: for a ticket, each of some rows plays one trajectory.

    A ticket's trajectories are sent whole and together, or not at all. The methods are documented on `FreePlay`.
    """

    playing: np.ndarray
    _steps: int

    def __init__(self, data: Queued, settings: Settings, rows_per_copy: int = 1) -> None:
        """A ticket counts the copies of a game, each of which has a row for every agent."""
        self._rows_per_copy = rows_per_copy
        self.whole_episodes = data.whole_episodes
        self.longest_steps = data.longest_steps(settings)
        self._begin(None)

    def hold(self, ticket: Ticket | None) -> np.ndarray | None:
        if ticket == self._ticket:
            return None
        cancelled = self.playing if self._ticket else None
        self._begin(ticket)
        return cancelled

    def count_step(self, ended: np.ndarray) -> None:
        self._steps += 1
        if self.whole_episodes:
            self.playing = self.playing[~ended]
        self.is_complete = self._steps == self.longest_steps or not len(self.playing)

    def hand_in(self, block: Block | None) -> Block | None:
        self._blocks += [block] if block else []
        if not self.is_complete:
            return None
        if not self._blocks:  # in a game, no action of the learner's has had its outcome yet
            self._steps, self.is_complete = 0, False
            return None
        whole = concatenate(self._blocks)._replace(ticket=self._ticket)
        if len(self._blocks) > 1:
            whole = whole.take(whole.segments["row"].argsort(kind="stable"))
        self._begin(None)
        return whole

    def _begin(self, ticket: Ticket | None) -> None:
        self._ticket, self._steps, self.is_complete = ticket, 0, False
        self._blocks: list[Block] = []
        self.playing = np.arange(ticket.rows * self._rows_per_copy if ticket else 0)


def make_schedule(rows: int, spec: RunSpec) -> FreePlay | TicketedPlay:
    data = spec.data
    return TicketedPlay(data, spec.settings, spec.rows_per_copy) if isinstance(data, Queued) else FreePlay(rows)
