"""The orders that the supervisor sends a worker with each call, and the worker's answer about where it runs."""

from dataclasses import dataclass
from typing import Any

from brickyard.core.messages import Standing
from brickyard.core.reports import PoolGame

Shards = dict[int, Any]  # the Ray handles of the shards that are ready, by incarnation


@dataclass(frozen=True)
class Location:
    """Says where a worker's process runs, and which code it has."""

    node_id: str
    node: str
    pid: int
    code: int  # the fingerprint of the Brickyard that it runs
    gpus: str = ""  # its CUDA_VISIBLE_DEVICES


@dataclass(frozen=True)
class ActorControl:
    """Tells an actor what to do during one call of `run_for`."""

    seconds: float
    shards: Shards | None  # None if they are the same as in the last call: handles are slow to send
    standing: Standing
    most_steps: float  # it plays up to this count since its start, so that the run keeps to its limit
    play_seconds: float  # time between its messages, unless the outbox fills sooner
    poll_seconds: float  # how long it sleeps when it may not play
    leave: bool  # hand in everything, and play no more
    show: bool  # put an observation in the report


@dataclass(frozen=True)
class LearnerControl:
    """Tells the learner what to do during one call of `run_for`."""

    seconds: float
    shards: Shards
    load: float  # how many CPUs it has lately used, or could have used
    actors_load: float  # how many CPUs the actors on its node need while it learns
    progress: float  # the share of the run that is done
    steps: int
    pool_games: list[PoolGame]  # since the last call
