"""Runs an actor, a replay server and a learner in one process, on a toy task.

It needs no Ray, Gymnasium, emulator or config file, so `gpu_check` can use it on a bare host. The tests use it too.
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from brickyard.actors.actor import Actor
from brickyard.actors.time_step import Seed, TimeStep
from brickyard.algorithms.inspection import complete
from brickyard.core.actions import Bounds
from brickyard.core.data import Transitions
from brickyard.core.messages import Served, Weights
from brickyard.core.settings import (
    ActorSettings,
    AlgorithmSection,
    LearnerSettings,
    NetworkSettings,
    ReplaySettings,
    Settings,
)
from brickyard.core.spaces import Spaces
from brickyard.core.spec import RunSpec
from brickyard.learner.hardware import Hardware
from brickyard.learner.learner import Learner
from brickyard.learner.replay_client import ReplayClient
from brickyard.networks.exploration import Epsilons
from brickyard.replay_server.server import ReplayServer

ENVS, EPISODE_STEPS = 8, 4
ROLLOUTS = {"name": "ppo", "rollouts_per_update": ENVS, "rollout_steps": 16, "epochs": 4}
ALGORITHMS: dict[str, dict[str, Any]] = {
    "dqn": {"target_period_updates": 10, "shift_pixels": 2},
    "double averaged dqn": {"target_period_updates": 10, "double_q": True, "averaged_targets": 2},
    "quantile dqn": {"target_period_updates": 10, "quantiles": 8, "gap_increase": 0.3},
    "r2d2": {"name": "r2d2", "memory_size": 16, "sequence_steps": 4, "burn_in_steps": 2, "target_period_updates": 10},
    "sac": {"name": "sac", "tau": 0.05, "initial_temperature": 0.1},
    "xqc": {"name": "xqc", "tau": 0.05, "initial_temperature": 0.1, "critic_width": 32},
    "ppo": ROLLOUTS,
    "recurrent ppo": ROLLOUTS | {"memory_size": 16},
    "reinforce": {"name": "reinforce", "episodes_per_update": ENVS},
    "batch-pg": {"name": "batch-pg", "episodes_per_update": ENVS},
}


class Sides:
    """A batch of toy environments that light one side of the observation.

    The action that points to that side earns 1, so random play earns 0.5 a step.
    """

    rows, batched = ENVS, False

    def __init__(self, spaces: Spaces) -> None:
        self.spaces = spaces
        self._random = np.random.default_rng(0)
        self._sides, self._steps = np.zeros((2, ENVS), np.int64)
        self._stacks = np.zeros((ENVS, spaces.stack, *spaces.frame_shape), spaces.dtype)
        self._frames = np.zeros((2, *spaces.frame_shape), spaces.dtype)
        self._frames[0, ..., :8] = self._frames[1, ..., -8:] = 100

    def reset(self, seed: Seed) -> np.ndarray:
        return self.restart(np.arange(ENVS))

    def restart(self, rows: np.ndarray) -> np.ndarray:
        self._sides[rows], self._steps[rows] = self._random.integers(2, size=len(rows)), 0
        self._stacks[rows] = self._frames[self._sides[rows], None]
        return self._stacks[rows].reshape(-1, *self.spaces.observation_shape)

    def step(self, actions: np.ndarray, which: np.ndarray | None = None) -> TimeStep:
        envs = np.arange(ENVS) if which is None else which
        rewards = ((actions.ravel() > 0) == self._sides[envs]).astype(float)
        self._sides[envs], self._steps[envs] = self._random.integers(2, size=len(envs)), self._steps[envs] + 1
        frames, ended = self._frames[self._sides[envs]], self._steps[envs] == EPISODE_STEPS
        self._stacks[envs] = np.concatenate([self._stacks[envs, 1:], frames[:, None]], 1)
        self.restart(envs[ended])
        observations = self._stacks[envs].reshape(-1, *self.spaces.observation_shape)
        never, infos = np.zeros_like(ended), np.empty((len(envs), 0))
        return TimeStep(observations, frames, rewards, rewards, ended, ended, never, ~never, infos)

    def set_progress(self, share: float) -> bool:
        return False

    def close(self) -> None:
        """Do nothing, as there is nothing to release."""


def toy_spec(algorithm: str, pixels: bool, **learner: Any) -> RunSpec:
    """Describe a toy run of one of `ALGORITHMS`. Further arguments replace the learner's settings."""
    spaces = Spaces((84, 84), 4, "uint8", 2) if pixels else Spaces((16,), 1, "float32", 2)
    if algorithm in ("sac", "xqc"):
        spaces = replace(spaces, actions=1, bounds=Bounds((1,), "float32", (-1.0,), (1.0,)))
    normalised = {"normalise_observations": not pixels, "normalise_rewards": not pixels or algorithm == "xqc"}
    learner = {"batch_size": 32, "batches_per_request": 2, "learning_rate": 1e-3, "max_grad_norm": 10.0} | learner
    settings = Settings(
        algorithm=AlgorithmSection(ALGORITHMS[algorithm], gamma=0.5),
        network=NetworkSettings("small-cnn" if pixels else "mlp", mlp_widths=(32,), sparse=False, **normalised),  # type: ignore[arg-type]
        actors=ActorSettings(1, ENVS),
        replay=ReplaySettings(capacity=10_000, warmup_steps=100, samples_per_step=8),
        learner=LearnerSettings(**learner),
    )
    return complete(RunSpec(settings, spaces, np.zeros(spaces.frame_shape, spaces.dtype), 2**30))


def toy_learner(spec: RunSpec, device: str, bf16: bool = False) -> Learner:
    return Learner(spec, Hardware(torch.device(device), bf16), 1, time.perf_counter)


def toy_data(spec: RunSpec, learner: Learner) -> Iterator[list[Served]]:
    """Yield the data for one request after another, each played with the learner's latest weights."""
    server, client = ReplayServer(spec, 2, time.perf_counter), ReplayClient(learner.version)
    actor = Actor(spec, 3, time.perf_counter, Sides(spec.spaces))
    if not actor.policy.stochastic:
        actor.epsilons = Epsilons.alike(ENVS, 0.5)
    server.set_actors([0])
    weights = Weights(learner.version, learner.weights())
    while True:
        client.receive(2, server.sample(client.request(2, [2], weights, learner.version)))
        if replies := client.take([2]):
            yield replies
            weights = Weights(learner.version, learner.weights())
            continue
        reply = server.insert(actor.take_message(), actor.version)
        if reply.weights:
            actor.load_weights(reply.weights.version, reply.weights.payload)
        actor.hold(reply.permit.ticket)
        if actor.can_play:
            actor.step()


def learn(learner: Learner, replies: list[Served]) -> None:
    """Make all the updates that one request's data allows."""
    learner.accept(learner.unpack(replies, np.random.default_rng(0)))
    while not learner.needs_data:
        learner.step()


def toy_score(spec: RunSpec, learner: Learner) -> float:
    """Return the policy's mean reward for a step, with an epsilon of 0. A stochastic policy still samples."""
    actor = Actor(replace(spec, data=Transitions()), 4, time.perf_counter, Sides(spec.spaces))
    actor.load_weights(learner.version, learner.weights())
    for _ in range(10 * EPISODE_STEPS):
        actor.step()
    return float(actor.report().episodes["score"].mean()) / EPISODE_STEPS
