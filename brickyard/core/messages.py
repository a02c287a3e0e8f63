"""The messages that the actors, the replay shards and the learner send each other.

An incarnation is a number that identifies one start of a worker. A replacement gets a new, higher one.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

LOGS = -1  # stands for a shard's incarnation in a sample from the learner's own logs


class Version(NamedTuple):
    """Identifies a set of weights. Later versions compare greater, even across a restart of the learner."""

    incarnation: int
    update: int


@dataclass(frozen=True)
class Weights:
    """The policy's weights, as the learner publishes them."""

    version: Version
    payload: Any  # safetensors bytes, or a Ray reference to them if they are large and go between workers


def if_newer(weights: Weights | None, than: Version | None) -> Weights | None:
    return weights if weights and (than is None or weights.version > than) else None


class Ticket(NamedTuple):
    """Permission for an actor to play a trajectory in so many rows, with weights of this version or newer."""

    version: Version
    number: int
    rows: int


class Standing(NamedTuple):
    """An actor's place among the actors, and how far the run has come. How much it explores follows from these."""

    rank: int
    actors: int
    steps: int
    updates: int
    progress: float = 0.0  # the share of the run that is done
    rewardless_steps: int = 0  # how many of the steps came before the run's first reward


class Permit(NamedTuple):
    """A shard's instruction to an actor: whether to pause and, for a queue, which trajectories it may play."""

    pause: bool
    ticket: Ticket | None = None  # in every reply until it has been played, so a lost reply does no harm


@dataclass(frozen=True)
class InsertReply:
    """A shard's reply to an actor's insert."""

    permit: Permit
    weights: Weights | None  # only if newer than the actor's


@dataclass(frozen=True)
class PriorityUpdate:
    """New priorities from the learner for steps that it has sampled."""

    shard: int  # the incarnation that gave out the keys
    keys: np.ndarray
    priorities: np.ndarray


@dataclass(frozen=True)
class SampleRequest:
    """The learner's request to a shard for data. It also carries new priorities, and the weights for the actors."""

    priorities: list[PriorityUpdate]
    weights: Weights
    learner_version: Version  # the learner's own version, which runs ahead of `weights` between broadcasts
    next_update: Version  # for a queue: the version from which the update that gets this data will start


@dataclass(frozen=True)
class Sample:
    """N transitions drawn from one shard, with any compressed frames still so."""

    shard: int  # the shard's incarnation
    keys: np.ndarray  # [N] step ids
    probabilities: np.ndarray  # [N] each step's probability in a single draw from this shard
    steps: np.ndarray  # [N] of the run's `step_dtype`
    patches: bytes  # for each step in turn, the patches of its key frame, observation and next observation


@dataclass(frozen=True)
class SequenceSample:
    """N sequences drawn from one shard, with their frames still compressed."""

    shard: int
    keys: np.ndarray  # [N] ids of the sequences' first steps
    probabilities: np.ndarray  # [N]
    block: bytes  # packed, with a segment for each sequence


@dataclass(frozen=True)
class Dequeued:
    """The trajectories for one on-policy update."""

    blocks: list[bytes]  # packed, and each sorted by row


@dataclass(frozen=True)
class NotYet:
    """A shard's reply when it cannot serve a sample yet."""

    worth_waiting: bool  # false during the shard's warm-up, when the learner goes on without it


Served = Sample | SequenceSample | Dequeued
