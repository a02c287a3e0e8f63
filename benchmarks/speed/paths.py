"""Times the learner on one core with its trace, eagerly, with `torch.compile`, and for a user's copy of the code."""

import inspect
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import typer
from torch import nn

from benchmarks.speed.timing import rates
from benchmarks.toy_run import learn, toy_learner
from brickyard.actors.actor import Actor
from brickyard.algorithms.registry import BUILT_IN
from brickyard.core.heap import reuse_freed_memory
from brickyard.core.messages import NotYet, SampleRequest, Weights
from brickyard.replay_server.server import ReplayServer
from brickyard.runs.config import read_config
from brickyard.training.planning import make_plan

WAYS = "trace", "eager", "compile", "copy", "torso"


def torso(shape: tuple[int, ...]) -> nn.Module:
    """Return the layers of `ppo`'s built-in torso, as a user would write them."""
    return nn.Sequential(nn.Linear(shape[0], 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh())


vars(torso)["static_step"] = True


def updating(preset: str, env: str, way: str, folder: Path) -> Callable[[], int]:
    """Return a function that learns from one request's data again, and returns how many samples that was."""
    changes: dict[str, Any] = {"env.id": env, "replay.warmup_steps": 0, "learner.learning_rate": 1e-9}
    changes["learner.trace"] = way not in ("eager", "compile")
    if way == "copy":
        kind = BUILT_IN[read_config(preset, {})[None].algorithm.name]
        shutil.copy(inspect.getfile(kind), folder / f"copied_{preset}.py")
        changes["algorithm.name"] = f"copied_{preset}:{kind.__name__}"
    elif way == "torso":
        changes["network.torso"] = f"{__spec__.name}:torso"
    spec = replace(make_plan(read_config(preset, changes)).spec, replay_bytes=2**32)
    learner, server, actor = toy_learner(spec, "cpu"), ReplayServer(spec, 2, time.time), Actor(spec, 3, time.time)
    server.set_actors([0])
    actor.load_weights(version := learner.version, learner.weights())
    while isinstance(reply := server.sample(SampleRequest([], Weights(version, b""), version, version)), NotYet):
        actor.hold(server.insert(actor.take_message(), version).permit.ticket)
        if actor.can_play:
            actor.step()
    if way == "compile":
        vars(learner.algorithm)["loss"] = torch.compile(learner.algorithm.loss)

    def update() -> int:
        learn(learner, [reply])
        return learner.report().samples

    return update


def main(presets: str = "ppo,sac,discrete", ways: str = ",".join(WAYS), seconds: float = 2) -> None:
    """Print each way's samples a second, and the seconds of its first updates. `torso` is for `ppo` alone."""
    torch.set_num_threads(1)
    reuse_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        sys.path.append(folder)
        for preset in presets.split(","):
            env, updates, first_seconds = "CartPole-v1" if preset == "discrete" else "Pendulum-v1", {}, {}
            for way in (way for way in ways.split(",") if way != "torso" or preset == "ppo"):
                updates[way], began = updating(preset, env, way, Path(folder)), time.perf_counter()
                for _ in range(4):
                    updates[way]()
                first_seconds[way] = time.perf_counter() - began
            for way, rate in zip(updates, rates(list(updates.values()), seconds), strict=True):
                print(f"{preset}, {way}: {rate:,.0f} samples/s, after {first_seconds[way]:.1f} s", flush=True)


if __name__ == "__main__":
    typer.run(main)
