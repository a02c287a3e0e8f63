"""Compares the steps a second of PPO and SAC through Ray with the fastest peers', on the same work."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import typer

from benchmarks.fast_peers import Curve, Peer, rl_games, run_peer, same_work
from benchmarks.harness import Driver, assignments
from brickyard.core.settings import Settings
from brickyard.training.resources import usable_cpus

OURS = "Brickyard"
BATCHED = {"env.id": "CartPole-v1", "env.batched": True, "actors.count": 1, "actors.envs": 1024}
BATCHED |= {"algorithm.rollout_steps": 32, "algorithm.epochs": 1, "learner.batch_size": 8192}
WORKS: dict[str, tuple[str, dict[str, Any]]] = {
    "batched": ("ppo-batched", BATCHED),
    "ppo": ("ppo", {"env.id": "HalfCheetah-v5"}),
    "sac": ("plain-sac", {"env.id": "HalfCheetah-v5", "replay.warmup_steps": 500}),
}


def ours(preset: str, changes: dict[str, Any], settle_seconds: float, seconds: float) -> float:
    """Return the steps a second of a run through Ray."""
    changes = changes | {"steps": 10**10, "evaluation.every_steps": 0}
    with tempfile.TemporaryDirectory() as out, Driver.train(Path(out, "run"), preset, *assignments(changes)) as driver:
        begun = driver.until(lambda status: status.get("updates"))
        first = driver.until(lambda status: status["seconds"] > begun["seconds"] + settle_seconds)
        last = driver.until(lambda status: status["seconds"] > first["seconds"] + seconds)
        driver.process.terminate()
        driver.finish()
    return (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"])


def theirs(peer: Peer, threads: int, seconds: float) -> float:
    return run_peer(peer, threads, Curve(seconds)).steps_per_second


def peers(work: str, settings: Settings) -> dict[str, Callable[[float], float]]:
    """Return a timer for each way to run a peer. JAX and EnvPool use every core by themselves."""
    ways: dict[str, tuple[Peer, int]] = {}
    for threads in sorted({1, usable_cpus()}):
        ways[f"Stable-Baselines3, {threads} thread(s)"] = partial(same_work, "sb3", settings, False), threads
        if work == "ppo":
            ways[f"rl_games, EnvPool, {threads} thread(s)"] = partial(rl_games, settings, 0), threads
    ways["SBX"] = partial(same_work, "sbx", settings, False), 1
    if work == "ppo":
        ways["SBX, EnvPool"] = partial(same_work, "sbx", settings, True), 1
    return {name: partial(theirs, *way) for name, way in ways.items()}


def main(
    works: str = ",".join(WORKS),
    systems: str = f"{OURS},Stable-Baselines3,SBX,rl_games",
    seconds: float = 10,
    rounds: int = 2,
    settle_seconds: Annotated[float, typer.Option(help="Brickyard's first, slower updates are not timed.")] = 4,
) -> None:
    """Time the systems in turns, and compare their medians. Lists are separated by commas."""
    from brickyard.runs.config import read_config  # not above, where each peer's process would import it
    from brickyard.training.planning import make_plan

    for work in works.split(","):
        settings = make_plan(read_config(*WORKS[work])).spec.settings
        timers: dict[str, Callable[[float], float]] = {
            OURS: partial(ours, *WORKS[work], settle_seconds),
            **peers(work, settings),
        }
        rates: dict[str, list[float]] = {name: [] for name in timers if name.partition(",")[0] in systems.split(",")}
        for name in list(rates) * rounds:
            rates[name].append(timers[name](seconds))
            print(f"{work}, {name}: {rates[name][-1]:,.0f} steps/s", flush=True)
        if OURS in rates and len(rates) > 1:
            our_rate, fastest = median(rates.pop(OURS)), max(rates, key=lambda name: median(rates[name]))
            print(f"{work}: {our_rate / median(rates[fastest]):.2f} times the fastest peer, {fastest}", flush=True)


if __name__ == "__main__":
    typer.run(main)
