"""One whole game, as an actor hands it in for a round."""

from typing import NamedTuple

import msgpack
import numpy as np

from brickyard.core.messages import Ticket, Version
from brickyard.core.spaces import Spaces


class Clip(NamedTuple):
    """The observations of consecutive steps, compressed."""

    steps: int
    key_end: int
    patches: bytes


class Trajectory(NamedTuple):
    actions: np.ndarray  # [T], or [T, dimensions] before they are brought within bounds
    rewards: np.ndarray  # [T]
    terminal: np.ndarray  # [T] a return must not look past this step
    clips: list[Clip]

    def pack(self) -> bytes:
        return msgpack.packb([*(column.astype("<f4").tobytes() for column in self[:3]), self.clips])

    @classmethod
    def unpack(cls, packed: bytes, spaces: Spaces) -> "Trajectory":
        *columns, clips = msgpack.unpackb(packed)
        actions, rewards, terminal = (np.frombuffer(column, "<f4") for column in columns)
        actions = actions.reshape(-1, spaces.actions) if spaces.bounds else actions.astype(np.int64)
        return cls(actions, rewards, terminal > 0, [Clip(*clip) for clip in clips])


class Played(NamedTuple):
    """A trajectory as the replay server sees it."""

    ticket: Ticket
    steps: int
    trajectory: bytes


def pack_played(games: list[Played]) -> bytes:
    return msgpack.packb(games)


def unpack_played(message: bytes) -> list[Played]:
    return [
        Played(Ticket(Version(*version), number), steps, trajectory)
        for (version, number), steps, trajectory in msgpack.unpackb(message)
    ]
