"""Segments, the unit in which experience is sent and stored: consecutive steps of one episode, with their frames."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgpack
import numpy as np

from brickyard.core.messages import Ticket, Version
from brickyard.core.spaces import Spaces

PRIORITY_FLOOR = 1e-3  # so that a step whose error is 0 can still be drawn
# Where a step's observations are among its segment's patches. `frame` is the number of the observation's oldest frame;
# `start` and `end` bound the patches of its frames; the `next_` fields say the same of the observation n steps later.
ADDRESS = [
    *((name, "<u4") for name in ("key_end", "start", "end", "next_start", "next_end")),
    *((name, "<u2") for name in ("frame", "next_frame")),
]


class Column(NamedTuple):
    """Describes an extra value that a policy records at each step, such as `log_prob`.

    A column whose name begins with `_` is used only within the actor, and is not stored.
    """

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
    """Return the structured dtype of one step, as segments and checkpoints store it.

    `reward` is the discounted sum over n steps, and `discount` is 0 after a termination.
    """
    added = [tuple(column) for column in columns if column.is_stored]
    return np.dtype([tuple(action_column(spaces)), ("reward", "<f4"), ("discount", "<f4"), *ADDRESS, *added])


class Segment(NamedTuple):
    """T consecutive steps of one episode, with every frame that they need."""

    steps: np.ndarray  # [T] of the run's `step_dtype`
    priorities: np.ndarray | None  # [T], or None if the actor cannot estimate them
    patches: bytes  # the frames, compressed by the codec
    state: bytes = b""  # the policy's recurrent state before the first step, as float32
    version: Version | None = None  # of the oldest weights that may have played it
    ticket_number: int | None = None
    ended: bool = False  # its last step was the last of the episode
    burn_in: int = 0  # how many of its first steps repeat the end of the previous segment

    @property
    def new_steps(self) -> int:
        return len(self.steps) - self.burn_in

    @property
    def ticket(self) -> Ticket | None:
        return None if self.version is None or self.ticket_number is None else Ticket(self.version, self.ticket_number)


class NewSteps(NamedTuple):
    """The transitions that an actor has just cut into a segment, from which it estimates their first priorities."""

    rewards: np.ndarray  # [T]
    discounts: np.ndarray  # [T]
    columns: Mapping[str, np.ndarray]  # [T, ...] each
    next_columns: Mapping[str, np.ndarray]  # of the steps that they bootstrap from


def priorities(errors: np.ndarray, exponent: float) -> np.ndarray:
    """Return the priorities for these errors, by proportional prioritisation (Schaul et al. 2016)."""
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
