"""Trains one preset on five tasks with vector observations, beside Stable-Baselines3's DQN with its defaults.

Each run uses one thread of this process, and is timed in CPU seconds. At each of a task's marks, which are counts of
steps, the latest policy plays greedy episodes.
"""

import io
import json
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Annotated, Any

import gymnasium
import numpy as np
import torch
import typer
from gymnasium.wrappers import TransformObservation, TransformReward

import brickyard
from brickyard.core.heap import reuse_freed_memory

EVALUATION_SEED = 10**6
Make = Callable[[], gymnasium.Env]
Results = Iterator[tuple[int, float, float]]  # steps, seconds so far, score


def scaled_lander() -> gymnasium.Env:
    """Make LunarLander with very large observations and rewards, which tests the normalisers."""
    space = gymnasium.spaces.Box(-np.inf, np.inf, (8,))
    env = TransformObservation(gymnasium.make("LunarLander-v3"), lambda seen: seen * 1000 + 5000, space)
    return TransformReward(env, lambda reward: float(reward) * 1000)


TASKS: dict[str, tuple[Make, tuple[int, ...]]] = {
    "CartPole": (partial(gymnasium.make, "CartPole-v1"), (50_000, 200_000)),
    "Acrobot": (partial(gymnasium.make, "Acrobot-v1"), (100_000,)),
    "MountainCar": (partial(gymnasium.make, "MountainCar-v0"), (200_000,)),
    "LunarLander": (partial(gymnasium.make, "LunarLander-v3"), (150_000,)),
    "ScaledLunarLander": (scaled_lander, (150_000,)),
}


def ours(preset: str, make: Make, marks: tuple[int, ...], seed: int, episodes: int) -> Results:
    """Train a preset, and evaluate it at each mark. The run is resumed from one mark to the next."""
    settings, seconds = {"evaluation.every_steps": 0, "evaluation.at_end": False}, 0.0
    with tempfile.TemporaryDirectory() as out:
        for steps in marks:
            start = time.process_time()
            with redirect_stdout(io.StringIO()):
                if seconds:
                    brickyard.resume(out, steps=steps)
                else:
                    brickyard.train(preset, env=make, steps=steps, seed=seed, local=True, out=out, settings=settings)
            seconds += time.process_time() - start
            yield steps, seconds, brickyard.evaluate(out, episodes=episodes, seed=EVALUATION_SEED)["mean"]


def theirs(make: Make, marks: tuple[int, ...], seed: int, episodes: int) -> Results:
    """Train Stable-Baselines3 anew for each mark, because its exploration depends on the length of the run."""
    from stable_baselines3 import DQN
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.vec_env import DummyVecEnv

    for steps in marks:
        start = time.process_time()
        model = DQN("MlpPolicy", make(), seed=seed, device="cpu").learn(steps)
        seconds, envs = time.process_time() - start, DummyVecEnv([lambda: Monitor(make())] * 20)
        envs.seed(EVALUATION_SEED)
        scores: Any = evaluate_policy(model, envs, episodes, return_episode_rewards=True)[0]
        yield steps, seconds, fmean(scores)


def main(
    log: Annotated[Path, typer.Argument(help="Each result is added here, and the table is of all that it holds.")],
    systems: Annotated[str, typer.Option(help="Presets, and sb3.")] = "discrete,sb3",
    tasks: str = ",".join(TASKS),
    seeds: str = "1,2,3",
    marks: Annotated[str, typer.Option(help="The steps at which to evaluate, in place of each task's own.")] = "",
    episodes: int = 100,
) -> None:
    """Train each system on each task and seed, and print the median scores. Lists are separated by commas."""
    torch.set_num_threads(1)
    reuse_freed_memory()  # as a run does, and so for the peer too
    for seed in map(int, filter(None, seeds.split(","))):
        for task in tasks.split(","):
            make, own_marks = TASKS[task]
            chosen_marks = tuple(map(int, marks.split(","))) if marks else own_marks
            for system in systems.split(","):
                run = theirs if system == "sb3" else partial(ours, system)
                for result in run(make, chosen_marks, seed, episodes):
                    with log.open("a") as file:
                        print(json.dumps([task, system, seed, *result]), file=file)
    rows = defaultdict(list)
    for task, system, seed, steps, seconds, score in map(json.loads, log.read_text().splitlines()):
        rows[task, steps, system].append((seed, seconds, score))
    for (task, steps, system), results in sorted(rows.items()):
        _, times, scores = zip(*sorted(results), strict=True)
        each = ", ".join(f"{score:.1f}" for score in scores)
        print(f"{task} at {steps:,}, {system}: median {median(scores):.1f} ({each}) in {median(times):.0f} s")


if __name__ == "__main__":
    typer.run(main)
