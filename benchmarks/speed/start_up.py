"""Measures the seconds to a run's first step and first update, the seconds to add an actor, and their memory."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import psutil
import typer

from benchmarks.harness import LAUNCH, Driver, role


def measure(preset: str, launch: list[str], settle_seconds: float) -> str:
    """Start a run with the `launch` command, add an actor to it, and return a line of results."""
    with tempfile.TemporaryDirectory() as scratch:
        out, began = Path(scratch, "run"), time.monotonic()
        with Driver(out, "train", preset, "--steps", 10**9, "--out", out, launch=launch) as driver:
            status = driver.until(lambda status: status.get("steps"))
            actors, first_step = status["actors_wanted"], time.monotonic() - began - status["seconds"]
            driver.until(lambda status: status["updates"])
            first_update = time.monotonic() - began
            driver.until_learning(actors)
            began = time.monotonic()
            subprocess.run([*launch, "scale", str(actors + 1), str(out)], check=True, stdout=subprocess.DEVNULL)
            status = driver.until(lambda status: sum(w["steps"] > 0 for w in role(status, "actor")) > actors)
            new_actor = time.monotonic() - began
            time.sleep(settle_seconds)
            memory = psutil.Process(role(status, "actor")[-1]["pid"]).memory_full_info()
            whole = sum(process.memory_full_info().pss for process in driver.descendants())
            driver.process.terminate()
            driver.finish()
    return (
        f"first step {first_step:.1f} s, first update {first_update:.1f} s, a new actor {new_actor:.1f} s; it has "
        f"{memory.uss / 1e6:.0f} MB to itself and an RSS of {memory.rss / 1e6:.0f}; its Ray has {whole / 1e6:.0f}"
    )


def main(
    presets: list[str],
    beside: Annotated[Path | None, typer.Option(help="Another clone, which takes turns with this one.")] = None,
    rounds: int = 2,
    settle_seconds: Annotated[float, typer.Option(help="How long the new actor plays before memory is read.")] = 3,
) -> None:
    """Measure each of the PRESETS, which are names or config files, on a Ray of its own."""
    clones = {"this clone": LAUNCH} | ({beside.name: [sys.executable, str(beside / "launch.py")]} if beside else {})
    for preset in presets * rounds:
        for name, launch in clones.items():
            print(f"{preset}, {name}: {measure(preset, launch, settle_seconds)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
