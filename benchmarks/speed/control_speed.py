"""Compares the steps a second of `ppo` and `sac` through Ray with Stable-Baselines3's on the same work."""

import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import gymnasium
import torch
import typer

from benchmarks.control_peer import same_work
from benchmarks.harness import Driver, assignments
from brickyard.core.heap import reuse_freed_memory
from brickyard.core.settings import Settings
from brickyard.runs.config import read_config
from brickyard.training.planning import make_plan
from brickyard.training.resources import usable_cpus

OURS, PEER = "Brickyard", "Stable-Baselines3"


def ours(preset: str, changes: dict[str, Any], settle_seconds: float, seconds: float) -> float:
    """Return the steps a second of a run through Ray."""
    with tempfile.TemporaryDirectory() as out, Driver.train(Path(out, "run"), preset, *assignments(changes)) as driver:
        begun = driver.until(lambda status: status.get("updates"))
        first = driver.until(lambda status: status["seconds"] > begun["seconds"] + settle_seconds)
        last = driver.until(lambda status: status["seconds"] > first["seconds"] + seconds)
        driver.process.terminate()
        driver.finish()
    return (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"])


def theirs(settings: Settings, threads: int, seconds: float) -> float:
    """Return Stable-Baselines3's steps a second, timed over whole cycles of playing and learning."""
    torch.set_num_threads(threads)
    model = same_work(settings, partial(gymnasium.make, settings.env.id))
    points: list[tuple[float, int, int]] = []

    def goes_on(*_: Any) -> bool:
        if model._n_updates > (points[-1][2] if points else 0):
            points.append((time.monotonic(), model.num_timesteps, model._n_updates))
        return not points or points[-1][0] - points[0][0] < seconds

    model.learn(10**9, goes_on)
    return (points[-1][1] - points[0][1]) / (points[-1][0] - points[0][0])


def main(
    presets: str = "ppo,sac",
    env: str = "HalfCheetah-v5",
    seconds: float = 15,
    rounds: int = 2,
    batch_size: Annotated[int, typer.Option(help="0 keeps the preset's.")] = 0,
    systems: str = f"{OURS},{PEER}",
    settle_seconds: Annotated[float, typer.Option(help="Brickyard's first, slower updates are not timed.")] = 8,
    dashboard: bool = True,
) -> None:
    """Time the systems in turns, and compare their medians. Lists are separated by commas."""
    if unknown := set(systems.split(",")) - {OURS, PEER}:
        raise typer.BadParameter(f"the systems are {OURS} and {PEER}, not {', '.join(unknown)}")
    reuse_freed_memory()  # as our workers do
    changes = {"env.id": env, "steps": 10**9, "evaluation.every_steps": 0, "cluster.dashboard": dashboard}
    changes |= {"learner.batch_size": batch_size} if batch_size else {}
    for preset in presets.split(","):
        settings = make_plan(read_config(preset, changes)).spec.settings
        timers = {OURS: partial(ours, preset, changes, settle_seconds)} if OURS in systems else {}
        if PEER in systems:
            timers |= {f"{PEER}, {n} thread(s)": partial(theirs, settings, n) for n in (1, usable_cpus())}
        rates: dict[str, list[float]] = {name: [] for name in timers}
        for name in list(timers) * rounds:
            rates[name].append(timers[name](seconds))
            print(f"{preset}, {name}: {rates[name][-1]:,.0f} steps/s", flush=True)
        if OURS in systems and PEER in systems:
            our_rate, *their_rates = map(median, rates.values())
            print(f"{preset}: {our_rate / max(their_rates):.2f} times the peer at its fastest", flush=True)


if __name__ == "__main__":
    typer.run(main)
