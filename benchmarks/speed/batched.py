"""Times an actor and the learner alone on Gymnasium's batched CartPole, at several numbers of copies, on one core.

The actor is compared with a bare loop of the simulator and the policy, which checks and stores nothing: once with the
policy as `load_policy` gives it, and once with the actor's own, which is traced.
"""

import time
import tracemalloc
from collections.abc import Callable

import gymnasium
import numpy as np
import torch
import typer

from benchmarks.speed.control_speed import BATCHED
from benchmarks.speed.timing import rates
from benchmarks.toy_run import learn, toy_learner
from brickyard.actors.actor import Actor
from brickyard.core.heap import reuse_freed_memory
from brickyard.core.messages import Dequeued, Ticket
from brickyard.networks.policies import Exploration, Policy
from brickyard.runs.config import read_config
from brickyard.training.planning import make_plan


def bare_loop(policy: Policy, copies: int) -> Callable[[], int]:
    envs, states = gymnasium.make_vec("CartPole-v1", copies), np.zeros((copies, 0), np.float32)
    observations, exploration = envs.reset(seed=0)[0], Exploration(0.0, True, np.random.default_rng(0))

    def step() -> int:
        nonlocal observations
        observations = envs.step(policy.step(observations, states, exploration).actions)[0]
        return copies

    return step


def measure(copies: int, seconds: float) -> str:
    # The learner gets one block again and again, so its steps are kept too small to matter.
    spec = make_plan(read_config("ppo-batched", BATCHED | {"actors.envs": copies, "learner.learning_rate": 1e-9})).spec
    learner, actor, message = toy_learner(spec, "cpu"), Actor(spec, 2, time.perf_counter), b""
    actor.load_weights(version := learner.version, learner.weights())

    def act() -> int:
        nonlocal message
        actor.hold(Ticket(version, actor.steps, copies))
        while actor.can_play:
            actor.step()
        message = actor.take_message()
        return actor.report().steps

    def update() -> int:
        learn(learner, [Dequeued([message])])
        return learner.report().samples

    for _ in range(8):  # until both run from their traces
        act(), update()
    tracemalloc.start()
    steps, most_bytes = act(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    loops = [bare_loop(policy, copies) for policy in (learner.algorithm.make_policy(), actor.policy)]
    eager, bare, acting, learning = rates([*loops, act, update], seconds)
    return (
        f"{copies:,} copies: bare loop {eager:,.0f} steps/s, traced {bare:,.0f}; actor {acting:,.0f}; learner "
        f"{learning:,.0f}; a step sends {len(message) / steps:.0f} B, and holds up to {most_bytes / steps:.0f}"
    )


def main(copies: str = "1024,10240", seconds: float = 3) -> None:
    """Print the rates at each number of copies."""
    torch.set_num_threads(1)
    reuse_freed_memory()
    for count in copies.split(","):
        print(measure(int(count), seconds), flush=True)


if __name__ == "__main__":
    typer.run(main)
