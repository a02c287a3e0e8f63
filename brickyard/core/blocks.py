"""Blocks, in which experience is sent and stored: the steps of many rows, as a few flat arrays.

A *row* is one stream of experience, such as a copy of an environment. A block's steps lie end to end in *segments*. A
segment is consecutive steps of one episode, and has every frame that they need.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgpack
import numpy as np

from brickyard.core.messages import Ticket, Version
from brickyard.core.ragged import as_objects, firsts, joined, sizes, slices, spans
from brickyard.core.spaces import Spaces

PRIORITY_FLOOR = 1e-3  # so that a step whose error is 0 can still be drawn
MOST_PLAIN_BYTES = 256  # a larger frame is compressed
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


def step_dtype(spaces: Spaces, compressed: bool, columns: Iterable[Column] = ()) -> np.dtype:
    """Return the structured dtype of one step, as blocks and checkpoints store it.

    `reward` is the discounted sum over n steps, and `discount` is 0 after a termination. Unless the frames are
    `compressed`, `frame` and `next_frame` are the observations themselves.
    """
    plain = [(name, spaces.dtype, spaces.frame_shape) for name in ("frame", "next_frame")]
    fields = [tuple(action_column(spaces)), ("reward", "<f4"), ("discount", "<f4"), *(ADDRESS if compressed else plain)]
    return np.dtype([*fields, *(tuple(column) for column in columns if column.is_stored)])


def segment_dtype(state_size: int) -> np.dtype:
    """Return the structured dtype that describes one segment.

    `burn_in` is how many of its first steps are not new: they repeat the end of the previous segment, or other steps
    with another goal. `ended` says that its last step was the last of the episode.
    `state` is the policy's recurrent state before its first step.
    """
    counts = [(name, "<i4") for name in ("length", "burn_in", "row")]
    return np.dtype([*counts, ("ended", "<i4"), ("state", "<f4", (state_size,))])


class Block(NamedTuple):
    """N steps, in S segments."""

    steps: np.ndarray  # [N] of the run's `step_dtype`
    segments: np.ndarray  # [S] of the run's `segment_dtype`
    patches: np.ndarray  # [S] bytes: each segment's frames as the codec compressed them, or else empty
    priorities: np.ndarray | None = None  # [N], or None if the actor cannot estimate them
    ticket: Ticket | None = None  # for which on-policy data was played

    @property
    def lengths(self) -> np.ndarray:
        return self.segments["length"]

    @property
    def new_steps(self) -> int:
        return len(self.steps) - int(self.segments["burn_in"].sum())

    @property
    def bytes(self) -> int:
        return self.steps.nbytes + self.segments.nbytes + int(sizes(self.patches).sum())

    def take(self, chosen: np.ndarray) -> "Block":
        """Return a copy with the segments that have these indices, in that order."""
        steps = spans(firsts(self.lengths)[chosen], self.lengths[chosen])
        priorities = None if self.priorities is None else self.priorities[steps]
        return Block(self.steps.take(steps), self.segments.take(chosen), self.patches[chosen], priorities, self.ticket)


def concatenate(blocks: Sequence[Block]) -> Block:
    """Join one or more blocks, which all have priorities or all have none. The first one's ticket is kept."""
    steps, segments, patches, priorities, tickets = map(list, zip(*blocks, strict=True))
    given = None if priorities[0] is None else np.concatenate(priorities)
    return Block(joined(steps), joined(segments), np.concatenate(patches), given, tickets[0])


class NewSteps(NamedTuple):
    """The transitions that an actor has just cut into a block, from which it estimates their first priorities."""

    rewards: np.ndarray  # [N]
    discounts: np.ndarray  # [N]
    columns: Mapping[str, np.ndarray]  # [N, ...] each
    next_columns: Mapping[str, np.ndarray]  # of the steps that they bootstrap from


def priorities(errors: np.ndarray, exponent: float) -> np.ndarray:
    """Return the priorities for these errors, by proportional prioritisation (Schaul et al. 2016)."""
    return (np.abs(errors) + PRIORITY_FLOOR) ** exponent


def patches_of(steps: np.ndarray, patches: np.ndarray, patch_bytes: int) -> bytes:
    """Cut from each step's segment's `patches` those of its key frame, its observation and its next observation."""
    starts, ends = (
        np.stack(bounds, 1, dtype=np.int64).ravel() * patch_bytes
        for bounds in (
            (np.zeros(len(steps), np.int64), steps["start"], steps["next_start"]),
            (steps["key_end"], steps["end"], steps["next_end"]),
        )
    )
    return b"".join(slices(patches.repeat(3), starts, ends))


def pack(block: Block) -> bytes:
    given = None if block.priorities is None else block.priorities.astype("<f4").tobytes()
    steps = block.steps.view(np.uint8).data  # the bulk of a block of vectors, and not copied
    return msgpack.packb([steps, block.segments.tobytes(), block.patches.tolist(), given, block.ticket])


def unpack(message: bytes, steps_as: np.dtype, segments_as: np.dtype) -> Block:
    """Return the block that `pack` made a message of. Its arrays are read-only."""
    steps, segments, patches, given, ticket = msgpack.unpackb(message)
    return Block(
        np.frombuffer(steps, steps_as),
        np.frombuffer(segments, segments_as),
        as_objects(patches, len(patches)),
        None if given is None else np.frombuffer(given, "<f4"),
        ticket and Ticket(Version(*ticket[0]), *ticket[1:]),
    )
