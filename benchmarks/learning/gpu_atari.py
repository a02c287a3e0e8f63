"""Measures the score of `atari-gpu` against the minutes from its command.

`train` keeps a policy every few seconds. `score` evaluates those afterwards, so that it takes no cores from the run.
"""

import json
import multiprocessing
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean, median
from typing import Annotated

import typer
from matplotlib.figure import Figure

import brickyard
from benchmarks.harness import Driver, Status, assignments
from benchmarks.speed.emulator import bare_emulator
from benchmarks.speed.timing import rate
from brickyard.runs.logs import read_lines
from brickyard.runs.policy_file import POLICY_FILE
from brickyard.training.resources import usable_cpus

EVALUATION_SEED = 10**6
KEPT = "kept.jsonl"
app = typer.Typer()


def bare_rate(game: str, seconds: float) -> float:
    return rate(bare_emulator(game.lower()), seconds)


def in_parallel(processes: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"))


@app.command()
def train(
    out: Path,
    game: str = "Breakout",
    minutes: Annotated[float, typer.Option(help="Of training, to which the learning rate is fitted.")] = 6.5,
    seed: int = 1,
    every_seconds: float = 30,
    bare_seconds: Annotated[float, typer.Option(help="First time an emulator on every core for this long.")] = 8,
    changes: Annotated[list[str] | None, typer.Option("--set", help="A setting, as KEY=VALUE.")] = None,
) -> None:
    """Train without sticky actions into OUT/run, and keep the policies in OUT."""
    with in_parallel(cpus := usable_cpus()) as pool:
        bare = sum(pool.map(bare_rate, [game] * cpus, [bare_seconds] * cpus)) if bare_seconds else 0
    quiet = {"evaluation.every_steps": 0, "evaluation.at_end": False, "checkpoint.replay": False}
    settings = assignments(quiet | {"checkpoint.every_seconds": every_seconds, "metrics.every_seconds": 2})
    arguments = "--env", f"{game}NoFrameskip-v4", "--minutes", minutes, "--seed", seed, *settings
    policy, began, written = out / "run" / POLICY_FILE, time.time(), 0.0

    def keep(status: Status) -> bool:
        nonlocal written
        if policy.exists() and (latest := policy.stat().st_mtime) > written:
            written, name = latest, f"{round(latest - began):04}.safetensors"
            shutil.copy(policy, out / name)
            line = {"game": game, "file": name, "seconds": round(written - began, 1), "steps": status.get("steps", 0)}
            with (out / KEPT).open("a") as log:
                print(json.dumps(line), file=log)
            print(f"{line['seconds']} s: {line['steps']:,} steps, training score {status.get('score')}", flush=True)
        return status["state"] != "running"

    with Driver.train(out / "run", "atari-gpu", *arguments, *(f"--set={each}" for each in changes or ())) as driver:
        driver.until(keep, 60 * minutes + 300)
        status = driver.finish()
    steady = median(line["steps_per_second"] or 0 for line in driver.metrics())
    print(f"{status['steps']:,} steps at {status['steps'] / status['seconds']:,.0f} a second, and mostly {steady:,.0f}")
    if bare:
        print(f"{cpus} bare emulators make {bare:,.0f} a second, so that is {steady / bare:.0%}")


def mean_score(file: Path, episodes: int) -> float:
    return fmean(brickyard.evaluate(file, episodes=episodes, seed=EVALUATION_SEED)["scores"])


@app.command()
def score(figure: Path, outs: list[Path], episodes: int = 30) -> None:
    """Evaluate the policies that `train` kept in each of OUTS, and draw a curve for each in FIGURE."""
    drawing = Figure(figsize=(8, 2.8), layout="constrained")
    for out, axes in zip(outs, drawing.subplots(1, len(outs), squeeze=False)[0], strict=True):
        kept = read_lines(out / KEPT)
        with in_parallel(usable_cpus()) as pool:
            means = list(pool.map(mean_score, [out / line["file"] for line in kept], [episodes] * len(kept)))
        for line, mean in zip(kept, means, strict=True):
            print(f"{line['game']} at {line['seconds']} s and {line['steps']:,} steps: {mean:.1f}", flush=True)
        axes.plot([line["seconds"] / 60 for line in kept], means, "o-", markersize=3)
        axes.set(title=kept[0]["game"], xlabel="Minutes from the command", ylabel="Score", xlim=(0, None))
        axes.grid(alpha=0.3)
    drawing.savefig(figure, dpi=100)


if __name__ == "__main__":
    app()
