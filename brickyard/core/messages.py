"""What the roles send each other."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import msgpack
import numpy as np

# One transition. `frame` is the number, in its chunk, of the observation's oldest frame; `start` and `end` bound the
# patches of the observation's frames; the `next_` fields say the same of the observation that the target bootstraps
# from. Checkpoints store this layout.
STEP = np.dtype(
    [
        ("action", "<i4"),
        ("reward", "<f4"),
        ("discount", "<f4"),
        ("key_end", "<u4"),
        ("start", "<u4"),
        ("end", "<u4"),
        ("next_start", "<u4"),
        ("next_end", "<u4"),
        ("frame", "<u2"),
        ("next_frame", "<u2"),
    ]
)


class Chunk(NamedTuple):
    """Consecutive steps of one game, with every frame that they need."""

    steps: np.ndarray  # [T] of STEP
    priorities: np.ndarray  # [T]
    patches: bytes


def pack_chunks(chunks: list[Chunk]) -> bytes:
    return msgpack.packb([(c.steps.tobytes(), c.priorities.astype("<f4").tobytes(), c.patches) for c in chunks])


def unpack_chunks(message: bytes) -> list[Chunk]:
    return [
        Chunk(np.frombuffer(steps, STEP), np.frombuffer(priorities, "<f4"), patches)
        for steps, priorities, patches in msgpack.unpackb(message)
    ]


class Version(NamedTuple):
    """Names a set of weights. Later versions compare greater, also across a restart of the learner."""

    incarnation: int
    update: int


@dataclass(frozen=True)
class Weights:
    version: Version
    payload: Any  # safetensors bytes; between Ray workers, a reference to them


def if_newer(weights: Weights | None, than: Version | None) -> Weights | None:
    return weights if weights and (than is None or weights.version > than) else None


class Ticket(NamedTuple):
    """Leave to play one whole game of a round, on the weights of that round."""

    version: Version
    number: int


@dataclass(frozen=True)
class InsertReply:
    pause: bool
    weights: Weights | None  # only if newer than the actor's
    tickets: tuple[Ticket, ...] = ()  # all that the actor now holds, so a lost reply does no harm


@dataclass(frozen=True)
class PriorityUpdate:
    shard: int  # the incarnation that gave out the keys
    keys: np.ndarray
    priorities: np.ndarray


@dataclass(frozen=True)
class SampleRequest:
    priorities: list[PriorityUpdate]
    weights: Weights
    learner_version: Version  # ahead of the weights between broadcasts
    last_round: Version | None = None  # the one that the learner has already


@dataclass(frozen=True)
class Sample:
    shard: int  # its incarnation
    keys: np.ndarray  # [N] step ids
    probabilities: np.ndarray  # [N] of one draw from this shard
    steps: np.ndarray  # [N] of STEP
    patches: bytes  # for each step in turn: its key's, its observation's, its next observation's


@dataclass(frozen=True)
class Round:
    version: Version
    trajectories: list[bytes]  # packed, in the order of their tickets


@dataclass(frozen=True)
class NotYet:
    """A shard's refusal to be sampled."""

    worth_waiting: bool  # false during its warm-up
