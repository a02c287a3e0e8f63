"""Schedules that decide which of an actor's environments play, and when their segments are sent."""

from collections.abc import Sequence

import numpy as np

from brickyard.core.data import Queued
from brickyard.core.messages import Ticket
from brickyard.core.segments import Segment
from brickyard.core.settings import Settings


class FreePlay:
    """The schedule for a replay buffer: every environment always plays, and no segment is held back."""

    whole_episodes = False

    def __init__(self, envs: int) -> None:
        self.playing = np.arange(envs)
        self._never = np.zeros(envs, bool)

    def hold(self, tickets: Sequence[Ticket]) -> list[int]:
        """Take the full list of the actor's tickets, and return the environments whose tickets were cancelled."""
        return []

    def count_step(self, ended: np.ndarray) -> np.ndarray:
        """Count one step of each playing environment, and return a mask of those whose trajectory is now complete."""
        return self._never

    def hand_in(self, env: int, segment: Segment, used_up: bool) -> list[Segment]:
        """Take a finished segment, and return the segments that can now be sent.

        `used_up` says that the segment is the last of its ticket's trajectory.
        """
        return [segment]


class TicketedPlay:
    """The schedule for an on-policy queue: an environment plays one trajectory for each ticket.

    A trajectory is sent whole or not at all. The methods are documented on `FreePlay`.
    """

    def __init__(self, envs: int, data: Queued, settings: Settings) -> None:
        self.whole_episodes = data.whole_episodes
        self.playing = np.arange(0)
        self._longest_steps = data.longest_steps(settings)
        self._steps = np.zeros(envs, np.int64)
        self._work: dict[int, tuple[Ticket, list[Segment]]] = {}

    def hold(self, tickets: Sequence[Ticket]) -> list[int]:
        void = [env for env, (ticket, _) in self._work.items() if ticket not in tickets]
        for env in void:
            del self._work[env]
        begun = {ticket for ticket, _ in self._work.values()}
        free = [env for env in range(len(self._steps)) if env not in self._work]
        for env, ticket in zip(free, (ticket for ticket in tickets if ticket not in begun), strict=False):
            self._work[env], self._steps[env] = (ticket, []), 0
        self.playing = np.array(sorted(self._work), np.intp)
        return void

    def count_step(self, ended: np.ndarray) -> np.ndarray:
        self._steps[self.playing] += 1
        return (self._steps[self.playing] == self._longest_steps) | (ended & self.whole_episodes)

    def hand_in(self, env: int, segment: Segment, used_up: bool) -> list[Segment]:
        ticket, segments = self._work[env]
        segments.append(segment._replace(version=ticket.version, ticket_number=ticket.number))
        if not used_up:
            return []
        del self._work[env]
        self.playing = self.playing[self.playing != env]
        return segments


def make_schedule(envs: int, data: object, settings: Settings) -> FreePlay | TicketedPlay:
    return TicketedPlay(envs, data, settings) if isinstance(data, Queued) else FreePlay(envs)
