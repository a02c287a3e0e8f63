"""Times the actor, the replay and the learner separately, each on one core.

The actor is compared with the bare emulator, and the learner with this CPU's speed at multiplying matrices.
"""

import time

import numpy as np
import torch
import typer
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.speed.emulator import bare_emulator
from benchmarks.speed.learner_alone import our_rate, plain_dqn
from benchmarks.speed.recording import BREAKOUT, draw, filled_server, recorded, unpacked
from benchmarks.speed.timing import rate, rates
from brickyard.actors.actor import Actor
from brickyard.actors.opening import make_environments
from brickyard.core.messages import PriorityUpdate, Standing
from brickyard.core.settings import LearnerSettings, ReplaySettings, Settings
from brickyard.learner.batches import SampledBatches
from brickyard.learner.hardware import choose_hardware
from brickyard.networks.heads import QNetwork
from brickyard.runs.config import read_config
from brickyard.training.planning import make_plan

RANDOM = np.random.default_rng(0)


def show(part: str, value: float, unit: str, limit: float | None = None) -> None:
    print(f"{part:<46}{value:>11,.0f} {unit:<11}{f'{value / limit:.0%} of its limit' if limit else ''}", flush=True)


def acting(seconds: float) -> None:
    spec = make_plan(read_config("breakout", {})).spec
    settings, count = spec.settings, spec.settings.actors.envs
    envs, actor = make_environments(settings.env, count, settings.atari), Actor(spec, 1, time.perf_counter)
    envs.reset(0)
    actor.stand(Standing(0, 1, 0, 0))

    def act() -> int:
        actor.step()
        actor.take_message()
        return count

    def preprocess() -> int:
        return len(envs.step(RANDOM.integers(4, size=count)).scores)

    limit, preprocessed, acted = rates([bare_emulator(), preprocess, act], seconds)
    show("bare emulator", limit, "steps/s")
    show("emulator with preprocessing", preprocessed, "steps/s", limit)
    show("actor, small CNN", acted, "steps/s", limit)


def replaying(capacity: int, seconds: float) -> None:
    replay = ReplaySettings(capacity=capacity, warmup_steps=0, samples_per_step=1e6)
    spec, message = recorded(Settings(replay=replay, learner=LearnerSettings(batch_size=512, batches_per_request=4)))
    server, steps = filled_server(spec, message, capacity), len(unpacked(message).steps)
    last = draw(server)

    def sample() -> int:
        nonlocal last
        last = draw(server, [PriorityUpdate(last.shard, last.keys, RANDOM.uniform(0.1, 1, len(last.keys)))])
        return len(last.keys)

    def insert() -> int:
        server.insert(message, None)
        return steps

    show(f"replay of {capacity:,}: sample and reprioritise", rate(sample, seconds), "samples/s")
    show(f"replay of {capacity:,}: insert and evict", rate(insert, seconds / 2), "steps/s")
    show(f"replay of {capacity:,}: memory", server.report().table.bytes / server.report().table.size, "B/step")


def decoding(seconds: float) -> None:
    spec, message = recorded(plain_dqn("small-cnn", 64))
    sample = draw(filled_server(spec, message, 1))

    def decode() -> int:
        batches = SampledBatches([sample], spec, torch.device("cpu"), RANDOM)
        return sum(len(batches.decode(batch).actions) for batch in range(len(batches)))

    show("decode", rate(decode, seconds), "samples/s")


def dense_flops(settings: Settings) -> float:
    """Return the operations in one sample's two forward passes and one backward pass, with none skipped."""
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network, observations = (
            QNetwork(recorded(settings)[0].settings.network, BREAKOUT),
            torch.zeros(1, 4, 84, 84, dtype=torch.uint8),
        )
        (network(observations) - network(observations).detach()).sum().backward()
    return counter.get_total_flops()


def learning(seconds: float) -> None:
    on_cpu = Settings(learner=LearnerSettings(device="cpu"))
    square = torch.randn(1024, 1024, dtype=torch.bfloat16 if choose_hardware(on_cpu).bf16 else torch.float32)
    flops = rate(lambda: 2 * len(square @ square) ** 3, seconds / 2)
    show(f"matrix multiplication, {square.dtype}", flops / 1e9, "GFLOPS")
    for torso, batch_size in (("small-cnn", 64), ("nature-cnn", 32), ("nature-cnn", 256)):
        settings = plain_dqn(torso, batch_size, 512 // batch_size, device="cpu")
        speed = our_rate(settings, seconds)
        show(f"decode and update, {torso}, batch {batch_size}", speed, "samples/s", flops / dense_flops(settings))


def main(seconds: float = 4, capacities: str = "300000,1000000,3000000") -> None:
    """Print each part's rate. The replay is timed at each of the capacities, which are in steps."""
    torch.set_num_threads(1)
    acting(seconds)
    for capacity in map(int, capacities.split(",")):
        replaying(capacity, seconds / 2)
    decoding(seconds / 2)
    learning(seconds)


if __name__ == "__main__":
    typer.run(main)
