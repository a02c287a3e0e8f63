"""Shows how far each variant of Q-learning overestimates Q-values that are all truly 0.

It uses the real actor, replay server and learner, in one process.
"""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import typer
from matplotlib.figure import Figure

from brickyard.actors.actor import Actor
from brickyard.core.messages import NotYet, SampleRequest, Standing, Weights
from brickyard.learner.hardware import choose_hardware
from brickyard.learner.learner import Learner
from brickyard.replay_server.server import ReplayServer
from brickyard.runs.config import read_config
from brickyard.training.planning import make_plan

VARIANTS: dict[str, dict[str, Any]] = {
    "DQN (K = 1)": {},
    "Double DQN": {"algorithm.double_q": True},
    "Averaged-DQN, K = 5": {"algorithm.averaged_targets": 5},
    "Averaged-DQN, K = 10": {"algorithm.averaged_targets": 10},
}
REQUEST_UPDATES = 10
SETTINGS = {
    "env.id": "benchmarks.tasks:Roulette-v0",
    "algorithm.gamma": 0.7,
    "algorithm.target_period_updates": REQUEST_UPDATES,
    "network.mlp_widths": [],
    "network.head_scale": 0,
    "network.normalise_observations": False,
    "network.normalise_rewards": False,
    "learner.average_updates": 0,
    "exploration.epsilon_base": 1,
    "actors.envs": 16,
    "replay.capacity": 40_000,
    "replay.warmup_steps": 2000,
    "replay.samples_per_step": 4,
    "learner.device": "cpu",
    "learner.optimizer": "adam",
    "learner.learning_rate": 0.1,
    "learner.max_grad_norm": 0,
    "learner.batch_size": 32,
    "learner.batches_per_request": REQUEST_UPDATES,
}


def estimates(changes: dict[str, Any], seed: int, requests: int) -> list[float]:
    """Train one variant, and return its mean Q-value over all states and actions after each target copy."""
    spec = replace(make_plan(read_config("dqn", SETTINGS | changes | {"seed": seed})).spec, replay_bytes=2**30)
    learner = Learner(spec, choose_hardware(spec.settings), 1, time.perf_counter)
    server, actor = ReplayServer(spec, 2, time.perf_counter), Actor(spec, 3, time.perf_counter)
    random = spec.random(1)
    actor.stand(Standing(0, 1, 0, 0))  # every action is random, so the actor needs no weights
    means: list[float] = []
    while len(means) < requests:
        while isinstance(
            reply := server.sample(SampleRequest([], Weights(learner.version, b""), learner.version, learner.version)),
            NotYet,
        ):
            for _ in range(spec.settings.actors.chunk_steps):
                actor.step()
            server.insert(actor.take_message(), None, 3)
        learner.accept(learner.unpack([reply], random))
        while not learner.needs_data:
            learner.step()
        means.append(float(learner.algorithm.make_policy().outputs(np.eye(8, dtype=np.float32)).mean()))
    return means


def main(figure_file: Path, seeds: int = 10, target_copies: int = 120) -> None:
    """Print each variant's mean Q-value over the last fifth of training, and draw the curves in FIGURE_FILE."""
    torch.set_num_threads(1)
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    updates = REQUEST_UPDATES * np.arange(1, target_copies + 1)
    for name, changes in VARIANTS.items():
        curves = np.array([estimates(changes, seed, target_copies) for seed in range(seeds)])
        mean, error = curves.mean(0), curves.std(0, ddof=1) / np.sqrt(seeds)
        axes.plot(updates, mean, label=name)
        axes.fill_between(updates, mean - error, mean + error, alpha=0.2)
        settled = curves[:, -target_copies // 5 :].mean(1)
        print(f"{name:<22}{settled.mean():.3f} +- {settled.std(ddof=1) / np.sqrt(seeds):.3f}", flush=True)
    axes.axhline(0, color="black", linewidth=1, linestyle="--", label="true value")
    axes.set(xlabel="updates", ylabel=f"mean Q-value, {seeds} seeds")
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    figure.savefig(figure_file, dpi=110)


if __name__ == "__main__":
    typer.run(main)
