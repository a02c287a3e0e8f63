"""Trains `ppo`, `sac` and `r2d2` on control and memory tasks, with no tuning for any one task.

Each run uses one thread of this process, and is timed in CPU seconds. It stops at the task's limit of steps, or when an
evaluation confirms the task's goal. The result is the mean of greedy episodes from another seed.
"""

import io
import json
import tempfile
import time
from collections import defaultdict
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Annotated, Any, NamedTuple

import gymnasium
import torch
import typer

import brickyard
from benchmarks.control_peer import same_work
from brickyard.core.heap import reuse_freed_memory
from brickyard.runs.config import read_config
from brickyard.training.planning import make_plan

EVALUATION_SEED = 10**6
BLIND, RECALL = "brickyard.tasks:cartpole_without_velocities", "benchmarks.tasks:Recall-v0"
MEMORY = {"algorithm.memory_size": 32}


class Task(NamedTuple):
    """A preset and an environment, with the limit of steps, the score to reach and the episodes of an evaluation."""

    preset: str
    env: str
    steps: int
    score: float
    episodes: int = 100
    settings: dict[str, Any] | None = None


TASKS = {
    "ppo-lander": Task("ppo", "LunarLander-v3", 1_000_000, 240),
    "ppo-cheetah": Task("ppo", "HalfCheetah-v5", 1_000_000, 3000, 20),
    "ppo-hopper": Task("ppo", "Hopper-v5", 1_000_000, 2300, 20),
    "ppo-walker": Task("ppo", "Walker2d-v5", 1_000_000, 2500, 20),
    "batched-pole": Task("ppo-batched", "CartPole-v1", 5_000_000, 475, settings={"env.batched": True}),
    "batched-lander": Task("ppo-batched", "envpool:LunarLander-v3", 5_000_000, 200),
    "batched-cheetah": Task("ppo-batched", "envpool:HalfCheetah-v5", 5_000_000, 3000, 20),
    "batched-walker": Task("ppo-batched", "envpool:Walker2d-v5", 5_000_000, 2000, 20),
    "sac-pendulum": Task("plain-sac", "Pendulum-v1", 20_000, -170),
    "sac-cheetah": Task("plain-sac", "HalfCheetah-v5", 100_000, 5000, 20),
    "ppo-blind": Task("ppo", BLIND, 300_000, 475, settings=MEMORY),
    "r2d2-blind": Task("r2d2", BLIND, 300_000, 475),
    "r2d2-recall": Task("r2d2", RECALL, 300_000, 0.95, 1000),
    "dqn-recall": Task("dqn", RECALL, 300_000, 0.95, 1000),
}
Result = tuple[float, int, float]  # score, steps, seconds


def ours(task: Task, seed: int) -> Result:
    settings: dict[str, Any] = {
        "evaluation.every_steps": 0,
        "evaluation.at_end": False,
        "evaluation.episodes": task.episodes,
    }
    settings |= {"stop_at_score": task.score, **(task.settings or {})}
    with tempfile.TemporaryDirectory() as out, redirect_stdout(io.StringIO()):
        start = time.process_time()
        brickyard.train(task.preset, env=task.env, steps=task.steps, seed=seed, local=True, out=out, settings=settings)
        seconds, result = time.process_time() - start, brickyard.evaluate(out, seed=EVALUATION_SEED)
    return result["mean"], result["trained_steps"], seconds


def theirs(task: Task, seed: int) -> Result:
    """Train Stable-Baselines3 with the preset's settings.

    Like ours, it is evaluated once a training episode reaches the goal. It stops if the mean reaches the goal too,
    whereas ours must pass it by a margin.
    """
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    settings = make_plan(read_config(task.preset, {"env.id": task.env, "seed": seed})).spec.settings
    start, tried_at = time.process_time(), 0
    model = same_work(settings, partial(gymnasium.make, task.env))

    def evaluate(seed: int) -> float:
        envs = VecNormalize(DummyVecEnv([lambda: Monitor(gymnasium.make(task.env))] * 10), training=False)
        envs.obs_rms = model.env.obs_rms
        envs.seed(seed)
        scores: Any = evaluate_policy(model, envs, task.episodes, return_episode_rewards=True)[0]
        return fmean(scores)

    def goes_on(state: dict[str, Any], _: Any) -> bool:
        nonlocal tried_at
        scores = [info["episode"]["r"] for info in state["infos"] if "episode" in info]
        if not scores or max(scores) < task.score or model.num_timesteps < tried_at + task.steps / 50:
            return True
        tried_at = model.num_timesteps
        return evaluate(tried_at) < task.score

    model.learn(task.steps, goes_on)
    seconds = time.process_time() - start
    return evaluate(EVALUATION_SEED), model.num_timesteps, seconds


def main(
    log: Annotated[Path, typer.Argument(help="Each result is added here, and the table is of all that it holds.")],
    tasks: str = ",".join(TASKS),
    seeds: str = "1,2,3",
    peer: Annotated[bool, typer.Option(help="Train Stable-Baselines3 instead. Not with a memory.")] = False,
    most_steps: Annotated[int | None, typer.Option(help="Replaces each task's limit.")] = None,
    episodes: Annotated[int | None, typer.Option(help="Replaces each task's number of evaluation episodes.")] = None,
) -> None:
    """Train on each task and seed, and print the median scores. Lists are separated by commas."""
    torch.set_num_threads(1)
    reuse_freed_memory()
    for seed in map(int, filter(None, seeds.split(","))):
        for name in tasks.split(","):
            task = TASKS[name]
            task = task._replace(steps=most_steps or task.steps, episodes=episodes or task.episodes)
            result = [name, peer, seed, *(theirs if peer else ours)(task, seed)]
            with log.open("a") as file:
                print(json.dumps(result), file=file)
    rows = defaultdict(list)
    for name, of_peer, *result in map(json.loads, log.read_text().splitlines()):
        rows[name, of_peer].append(result)
    for (name, of_peer), results in sorted(rows.items()):
        _, scores, steps, times = zip(*sorted(results), strict=True)
        each = ", ".join(f"{score:.5g}" for score in scores)
        cost = f"{median(steps):,.0f} steps and {median(times):.0f} s"
        print(f"{name}{', the peer' * of_peer}: median {median(scores):.5g} ({each}) after {cost}")


if __name__ == "__main__":
    typer.run(main)
