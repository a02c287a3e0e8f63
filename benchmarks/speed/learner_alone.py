"""Times the learner on recorded Breakout frames, beside a plain eager DQN update on the same device.

It needs only torch, numpy, msgpack and safetensors, so it runs on a bare GPU host.
"""

import argparse
import copy
import itertools
import time
from contextlib import closing
from typing import Any

import numpy as np
import torch
from torch import nn

from benchmarks.speed.recording import draw, filled_server, recorded
from benchmarks.speed.timing import rate
from brickyard.core.settings import AlgorithmSection, LearnerSettings, NetworkSettings, ReplaySettings, Settings
from brickyard.learner.hardware import choose_hardware
from brickyard.learner.learner import Learner
from brickyard.learner.prefetch import Prefetcher


def plain_dqn(torso: str, batch_size: int, batches_per_request: int = 8, device: Any = "auto") -> Settings:
    """Return the settings of a DQN without a dueling head, whose replay never makes the learner wait."""
    return Settings(
        algorithm=AlgorithmSection(target_period_updates=2500),
        network=NetworkSettings(torso, dueling=False),
        replay=ReplaySettings(capacity=10_000, warmup_steps=0, samples_per_step=1e6),
        learner=LearnerSettings(device, batch_size=batch_size, batches_per_request=batches_per_request),
    )


def our_rate(settings: Settings, seconds: float) -> float:
    """Return the learner's samples a second, from a shard's compressed replies to the new priorities on the host."""
    spec, message = recorded(settings)
    server, random = filled_server(spec, message, 1), np.random.default_rng(0)
    learner = Learner(spec, choose_hardware(settings), 1, time.perf_counter)
    replies = itertools.cycle([draw(server) for _ in range(4)])
    prefetcher = Prefetcher(lambda: learner.unpack([next(replies)], random))

    def learn() -> int:
        batches = prefetcher.get(60)
        assert batches
        learner.accept(batches)
        while not learner.needs_data:
            learner.step()
        report = learner.report()
        for warning in report.warnings:
            print(f"warning: {warning}")
        return report.samples

    with closing(prefetcher):
        return rate(learn, seconds)


def plain_rate(batch_size: int, device: torch.device, seconds: float) -> float:
    """Return the samples a second of the textbook update in fp32, on raw frames that are ready in host memory."""
    online = nn.Sequential(
        *(nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, 4)),
    ).to(device)
    target, optimizer = copy.deepcopy(online), torch.optim.Adam(online.parameters(), 1e-4)
    frames = torch.randint(256, (2, batch_size, 4, 84, 84), dtype=torch.uint8)
    actions, rewards = torch.randint(4, (batch_size, 1), device=device), torch.rand(batch_size, device=device)

    def learn() -> int:
        observations, following = frames.to(device) / 255
        with torch.no_grad():
            wanted = rewards + 0.99 * target(following).amax(1)
        loss = nn.functional.huber_loss(online(observations).gather(1, actions).squeeze(1), wanted)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()
        return batch_size

    return rate(learn, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-size", type=int, default=512)
    parser.add_argument("--batches-per-request", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True  # for the plain loop too
    settings = plain_dqn("nature-cnn", options.batch_size, options.batches_per_request)
    hardware = choose_hardware(settings)
    plain, ours = plain_rate(options.batch_size, hardware.device, options.seconds), our_rate(settings, options.seconds)
    print(f"Nature CNN, batch {options.batch_size}, on {hardware}")
    print(f"plain eager update {plain:10,.0f} samples/s")
    print(f"Brickyard's learner {ours:9,.0f} samples/s, {ours / plain:.2f} times")


if __name__ == "__main__":
    main()
