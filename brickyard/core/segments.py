"""The one unit of experience: consecutive steps of one episode, with every frame that they need."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgpack
import numpy as np

from brickyard.core.messages import Ticket, Version
from brickyard.core.spaces import Spaces

PRIORITY_FLOOR = 1e-3  # keeps a step with no error in the draw
# Where a step's observations are among its segment's patches. `frame` is the number of the observation's oldest frame;
# `start` and `end` bound the patches of its frames; the `next_` fields say the same of the observation n steps later.
ADDRESS = [
    *((name, "<u4") for name in ("key_end", "start", "end", "next_start", "next_end")),
    *((name, "<u2") for name in ("frame", "next_frame")),
]


class Column(NamedTuple):
    """Something that a policy records at each step. One whose name begins with `_` never leaves the actor."""

    name: str
    dtype: str
    shape: tuple[int, ...]

    @property
    def is_stored(self) -> bool:
        return not self.name.startswith("_")


def action_column(spaces: Spaces) -> Column:
    return Column(
        "action", "<f4" if spaces.bounds else "<i4", (spaces.actions,) * bool(spaces.bounds or spaces.choices)
    )


def step_dtype(spaces: Spaces, columns: Iterable[Column] = ()) -> np.dtype:
    """One step's record, as checkpoints store it. `reward` sums n steps; `discount` is 0 after a termination."""
    added = [tuple(column) for column in columns if column.is_stored]
    return np.dtype([tuple(action_column(spaces)), ("reward", "<f4"), ("discount", "<f4"), *ADDRESS, *added])


class Segment(NamedTuple):
    steps: np.ndarray  # [T] of the run's `step_dtype`
    priorities: np.ndarray | None  # [T], or None if the actor cannot estimate them
    patches: bytes  # the frames, through the codec
    state: bytes = b""  # the policy's before the first step, as float32
    version: Version | None = None  # of the oldest weights that may have played it
    ticket_number: int | None = None
    ended: bool = False  # its last step was the last of the episode
    burn_in: int = 0  # how many of its first steps the segment before it had too

    @property
    def new_steps(self) -> int:
        return len(self.steps) - self.burn_in

    @property
    def ticket(self) -> Ticket | None:
        return None if self.version is None or self.ticket_number is None else Ticket(self.version, self.ticket_number)


class NewSteps(NamedTuple):
    """Transitions that an actor has just cut."""

    rewards: np.ndarray  # [T]
    discounts: np.ndarray  # [T]
    columns: Mapping[str, np.ndarray]  # [T, ...] each
    next_columns: Mapping[str, np.ndarray]  # of the steps that they bootstrap from


def priorities(errors: np.ndarray, exponent: float) -> np.ndarray:
    """Proportional prioritisation (Schaul et al. 2016)."""
    return (np.abs(errors) + PRIORITY_FLOOR) ** exponent


def pack_segments(segments: Iterable[Segment]) -> bytes:
    return msgpack.packb(
        [
            (steps.tobytes(), None if first is None else first.astype("<f4").tobytes(), *rest)
            for steps, first, *rest in segments
        ]
    )


def unpack_segments(message: bytes, dtype: np.dtype) -> list[Segment]:
    return [_unpack(dtype, *fields) for fields in msgpack.unpackb(message)]


def _unpack(
    dtype: np.dtype,
    steps: bytes,
    first: bytes | None,
    patches: bytes,
    state: bytes,
    version: list[int] | None,
    ticket_number: int | None,
    ended: bool,
    burn_in: int,
) -> Segment:
    given = None if first is None else np.frombuffer(first, "<f4")
    played_by = Version(*version) if version else None
    return Segment(np.frombuffer(steps, dtype), given, patches, state, played_by, ticket_number, ended, burn_in)
