import time
from dataclasses import replace

import numpy as np
import pytest
import torch

from brickyard.actors.actor import Actor
from brickyard.core.blocks import Block, segment_dtype, unpack
from brickyard.core.messages import SampleRequest, Version, Weights
from brickyard.learner.hardware import Hardware
from brickyard.learner.learner import Learner
from brickyard.replay_server.server import ReplayServer
from brickyard.runs.config import read_config
from brickyard.training.planning import make_plan

BREAKOUT = "BreakoutNoFrameskip-v4"
CLASSICS = ["dqn", "double-dqn", "averaged-dqn", "reinforce", "batch-pg"]
CPU = torch.device("cpu")
QUICK = {
    "replay.warmup_steps": 100,
    "replay.samples_per_step": 4,
    "learner.batch_size": 32,
    "learner.batches_per_request": 4,
    "learner.threads": 1,  # tests run side by side
    "actors.envs": 2,
    "network.mlp_widths": [32],
    "exploration.epsilon_decay_steps": 500,
    "evaluation.every_steps": 0,
    "evaluation.at_end": False,
    "metrics.every_seconds": 1,
}
BRIEF = {"learner.learning_rate": 0.005, "algorithm.gamma": 0.5, "learner.average_updates": 0}
BRISK = BRIEF | {"algorithm.target_period_updates": 10}


def slow(*values):
    """A case that `make test` leaves to `make test-slow`."""
    return pytest.param(*values, marks=pytest.mark.slow)


def spec_for(env, settings=None, preset="breakout"):
    changes = {"env.id": env, "replay.warmup_steps": 0, **(settings or {})}
    return replace(make_plan(read_config(preset, changes)).spec, replay_bytes=2**40)


def server_for(spec, incarnation=1):
    return ReplayServer(spec, incarnation, time.perf_counter)


def roles_for(spec):
    """A learner, a server that knows of it, and an actor that has its weights and a ticket, if there are any."""
    learner = Learner(spec, Hardware(CPU, False), 1, time.perf_counter)
    server, actor = server_for(spec, 2), Actor(spec, 3, time.perf_counter)
    server.set_actors([0])
    server.sample(request())
    actor.load_weights(learner.version, learner.weights())
    hand_in(actor, server)
    return learner, server, actor


def hand_in(actor, server):
    actor.hold(server.insert(actor.take_message(), actor.version).permit.ticket)


def play_an_update(spec):
    """A learner, and the trajectories of its first update as it would get them."""
    learner, server, actor = roles_for(spec)
    while not server.report().table.update_due:
        take_step(actor, 0)
        hand_in(actor, server)
    return learner, learner.unpack([server.sample(request())], None)


def take_step(actor, epsilon):
    if not actor.policy.stochastic:
        actor.epsilons = actor.epsilons._replace(values=np.full_like(actor.epsilons.values, epsilon))
    actor.step()


def unpacked(message, spec):
    return unpack(message, spec.step_dtype, spec.segment_dtype)


def segments_of(block):
    """Each segment as a block of its own."""
    return [block.take(np.array([index])) for index in range(len(block.segments))] if block else []


def block_of(steps, lengths, priorities=None, patches=None, ticket=None):
    """Each segment is a row of its own."""
    segments = np.zeros(len(lengths), segment_dtype(0))
    segments["length"], segments["row"] = lengths, range(len(lengths))
    return Block(steps, segments, np.array(patches or [b""] * len(lengths), object), priorities, ticket)


def request(priorities=(), version=Version(1, 0), next_update=None):  # noqa: B008
    return SampleRequest(list(priorities), Weights(version, b"weights"), version, next_update or version)


def tiny(algorithm):
    """A preset, and the settings that fit its updates into a run of a few hundred steps."""
    ppo = {"algorithm.rollout_steps": 8, "algorithm.rollouts_per_update": 8, "algorithm.epochs": 4}
    return algorithm.split()[-1], {
        "quantile discrete": {"algorithm.quantiles": 8},
        "ppo": ppo,
        "recurrent ppo": ppo | {"algorithm.memory_size": 16},
        "sac": {"replay.samples_per_step": 16, "algorithm.tau": 0.05, "algorithm.initial_temperature": 0.1},
        "r2d2": {"algorithm.memory_size": 16, "learner.batch_size": 8, "algorithm.target_period_updates": 10},
        "reinforce": {"algorithm.episodes_per_update": 2},
    }.get(algorithm, {}).copy()
