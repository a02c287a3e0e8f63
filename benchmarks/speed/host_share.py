"""How many samples a second the host can get ready for a GPU, on one core: a shard's draw, then the learner's part.

The device is torch's `meta`, where nothing is computed. An upload counts as one copy, as into pinned memory. Ray's
transfer between the two is left out.
"""

import time
from dataclasses import replace

import numpy as np
import torch
import typer

from benchmarks.speed.recording import draw
from benchmarks.speed.timing import rates
from brickyard.actors.actor import Actor
from brickyard.actors.exploration import epsilon_ladder
from brickyard.core.heap import reuse_freed_memory
from brickyard.learner.batches import SampledBatches
from brickyard.replay_server.server import ReplayServer
from brickyard.runs.config import read_config
from brickyard.training.planning import make_plan

RANDOM_STEPS = 8000


def measure(game: str, seconds: float) -> None:
    changes = {"env.id": f"{game}NoFrameskip-v4", "replay.warmup_steps": 0, "replay.samples_per_step": 1e6}
    changes |= {"network.torso": "small-cnn", "exploration.epsilon_base": 1}
    spec = replace(make_plan(read_config("apex", changes)).spec, replay_bytes=2**40)
    actor, server = Actor(spec, 1, time.perf_counter), ReplayServer(spec, 2, time.perf_counter)
    while actor.steps < RANDOM_STEPS:
        actor.step(epsilon_ladder(spec.settings, 0, 1, 0, 0))
    server.insert(actor.take_message(), None)
    sample, random = draw(server), np.random.default_rng(0)

    def prepare() -> int:
        return len(SampledBatches([sample], spec, torch.device("meta"), random)) * spec.settings.learner.batch_size

    shard, learner = rates([lambda: len(draw(server).keys), prepare], seconds)
    size = len(sample.patches) / len(sample.keys)
    print(f"{game}, {size:,.0f} bytes a sample: the shard {shard:,.0f} a second, the learner {learner:,.0f}")


def main(games: str = "Breakout,MsPacman,Enduro", seconds: float = 2) -> None:
    torch.set_num_threads(1)
    reuse_freed_memory()
    for game in games.split(","):
        measure(game, seconds)


if __name__ == "__main__":
    typer.run(main)
