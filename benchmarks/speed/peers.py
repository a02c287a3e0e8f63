"""Compares the steps a second of DQN on Atari in Brickyard, Stable-Baselines3 and RLlib.

All three use the Nature CNN, one-step targets, a uniform replay, Adam and 8 samples for each step. They take turns,
each in a new process with the whole machine, and are timed after their warm-up. The `peers` extra installs the other
two.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import typer

from benchmarks.harness import Driver, assignments
from brickyard.cluster.fork_server import WORKER_ENVIRONMENT
from brickyard.training.resources import usable_cpus

ENVS, SAMPLES_PER_STEP, WARMUP_STEPS, CAPACITY, EPSILON = 8, 8, 1000, 20_000, 0.1
Point = tuple[float, int, int]  # seconds, steps, samples


@dataclass(frozen=True)
class Window:
    """The part of a run that is timed. It opens `settle_seconds` after the first update, and lasts `seconds`."""

    settle_seconds: float
    seconds: float

    def is_over(self, points: list[Point]) -> bool:
        inside = self._inside(points)
        return len(inside) > 1 and inside[-1][0] - inside[0][0] >= self.seconds and inside[-1][1] > inside[0][1]

    def rates(self, points: list[Point]) -> tuple[float, float]:
        """Return the steps a second that were both played and learnt from, and the samples for each step."""
        first, last = self._inside(points)[0], points[-1]
        seconds, steps, samples = (after - before for before, after in zip(first, last, strict=True))
        return min(steps, samples / SAMPLES_PER_STEP) / seconds, samples / steps

    def _inside(self, points: list[Point]) -> list[Point]:
        return [point for point in points if point[0] >= points[0][0] + self.settle_seconds]


def brickyard(game: str, batch_size: int, window: Window) -> list[Point]:
    settings = {
        "env.id": game,
        "learner.batch_size": batch_size,
        "learner.batches_per_request": max(1, 512 // batch_size),
        "learner.optimizer": "adam",
        "learner.learning_rate": 1e-4,
        "learner.optimizer_epsilon": 1e-8,
        "learner.device": "cpu",
        "algorithm.loss": "huber",
        "actors.envs": ENVS,
        "replay.samples_per_step": SAMPLES_PER_STEP,
        "replay.warmup_steps": WARMUP_STEPS,
        "replay.capacity": CAPACITY,
        "exploration.epsilon_base": EPSILON,
        "exploration.epsilon_decay_steps": 0,
    }
    points: list[Point] = []
    with tempfile.TemporaryDirectory() as out, Driver.train(Path(out, "run"), "dqn", *assignments(settings)) as driver:
        status = driver.until(lambda status: status.get("updates"))
        while not window.is_over(points):
            status = driver.until(lambda now, last=status: now["samples"] > last["samples"])  # type: ignore[misc]
            points.append((status["seconds"], status["steps"], status["samples"]))
        driver.process.terminate()
        driver.finish()
    return points


def stable_baselines3(game: str, batch_size: int, window: Window) -> list[Point]:
    import ale_py
    import gymnasium
    import torch
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    gymnasium.register_envs(ale_py)
    torch.set_num_threads(usable_cpus())
    turns = max(1, batch_size // (SAMPLES_PER_STEP * ENVS))
    model = DQN(
        "CnnPolicy",
        VecFrameStack(make_atari_env(game, ENVS), 4),
        buffer_size=CAPACITY,
        learning_starts=WARMUP_STEPS,
        batch_size=batch_size,
        train_freq=turns,
        gradient_steps=turns * ENVS * SAMPLES_PER_STEP // batch_size,
        exploration_initial_eps=EPSILON,
        exploration_final_eps=EPSILON,
        policy_kwargs={"optimizer_kwargs": {"fused": True}},
        device="cpu",
    )
    model.policy.to(memory_format=torch.channels_last)  # type: ignore[call-overload, unused-ignore]
    points: list[Point] = []

    def goes_on(*_: Any) -> bool:
        if (samples := model._n_updates * batch_size) > (points[-1][2] if points else 0):
            points.append((time.monotonic(), model.num_timesteps, samples))
        return not window.is_over(points)

    model.learn(10**9, goes_on)
    return points


def rllib(game: str, batch_size: int, window: Window) -> list[Point]:
    import gymnasium
    import torch
    from ray import tune
    from ray.rllib.algorithms.dqn import DQNConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
    from ray.rllib.env.wrappers.atari_wrappers import wrap_atari_for_new_api_stack

    from brickyard.cluster.connection import own_ray

    convolutions = [[32, 8, 4, "valid"], [64, 4, 2, "valid"], [64, 3, 1, "valid"]]
    config: Any = (
        DQNConfig()
        .environment("game", clip_rewards=True)
        .reporting(min_time_s_per_iteration=2, min_sample_timesteps_per_iteration=0)
    )
    config.env_runners(num_env_runners=0, num_envs_per_env_runner=ENVS, rollout_fragment_length=4)
    config.rl_module(model_config=DefaultModelConfig(conv_filters=convolutions, head_fcnet_hiddens=[512]))  # type: ignore[arg-type]
    config.training(
        train_batch_size_per_learner=batch_size,
        training_intensity=SAMPLES_PER_STEP,
        num_steps_sampled_before_learning_starts=WARMUP_STEPS,
        replay_buffer_config={"type": "EpisodeReplayBuffer", "capacity": CAPACITY},
        target_network_update_freq=10_000,
        epsilon=EPSILON,
        double_q=False,
        dueling=False,
        lr=1e-4,
    )
    points: list[Point] = []
    with own_ray(usable_cpus(), 0, dashboard=False):
        tune.register_env(
            "game", lambda _: wrap_atari_for_new_api_stack(gymnasium.make(f"ale_py:{game}"), dim=84, framestack=4)
        )
        algorithm = config.build_algo()
        torch.set_num_threads(usable_cpus())
        while not window.is_over(points):
            result = algorithm.train()
            if (
                samples := result.get("learners", {})
                .get("__all_modules__", {})
                .get("num_module_steps_trained_lifetime")
            ):
                points.append((time.monotonic(), int(result["num_env_steps_sampled_lifetime"]), int(samples)))
    return points


SYSTEMS = {"Brickyard": brickyard, "Stable-Baselines3": stable_baselines3, "RLlib": rllib}


def main(
    seconds: float = 20,
    settle_seconds: float = 4,
    rounds: int = 2,
    game: str = "BreakoutNoFrameskip-v4",
    batch_size: Annotated[list[int] | None, typer.Option(help="Repeatable. Default: 32 and 256.")] = None,
    systems: str = ",".join(SYSTEMS),
    only: Annotated[tuple[str, int] | None, typer.Option(hidden=True)] = None,
) -> None:
    """Time the systems in turns at each batch size, and compare their medians."""
    if only:
        window = Window(settle_seconds, seconds)
        print(json.dumps(window.rates(SYSTEMS[only[0]](game, only[1], window))))
        return
    options = f"--seconds={seconds}", f"--settle-seconds={settle_seconds}", f"--game={game}"
    for size in batch_size or (32, 256):
        rates: dict[str, list[float]] = {name: [] for name in systems.split(",")}
        for name in list(rates) * rounds:
            command = [sys.executable, "-m", __spec__.name, *options, "--only", name]
            # The peers get the settings of malloc that our workers have, and OpenMP's own patience.
            env = os.environ | WORKER_ENVIRONMENT | ({} if name == "Brickyard" else {"GOMP_SPINCOUNT": "300000"})
            output = subprocess.check_output([*command, str(size)], text=True, env=env)
            speed, ratio = json.loads(output.splitlines()[-1])
            rates[name].append(speed)
            print(f"batch {size}, {name}: {speed:.1f} steps/s at {ratio:.1f} samples per step", flush=True)
        if (ours := rates.pop("Brickyard", None)) and rates:
            print(
                f"batch {size}: {median(ours) / max(map(median, rates.values())):.2f} times the faster peer", flush=True
            )


if __name__ == "__main__":
    typer.run(main)
