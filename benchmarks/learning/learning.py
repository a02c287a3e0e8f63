"""Trains a preset through Ray on several seeds, and evaluates each run's policy."""

import json
import time
from pathlib import Path
from statistics import median
from typing import Annotated

import typer

from benchmarks.harness import Driver, brickyard


def main(preset: str, out: Path, options: Annotated[list[str] | None, typer.Argument()] = None, seeds: int = 1) -> None:
    """Train PRESET on seeds from 0 upwards, in folders under OUT. Whatever follows `--` is passed to `train`."""
    for seed in range(seeds):
        start = time.monotonic()
        with Driver.train(out / f"{preset}-{seed}", preset, "--seed", seed, *options or ()) as driver:
            status = driver.finish(seconds=86_400)
        wall = time.monotonic() - start
        result = json.loads(brickyard("eval", driver.folder, "--json"))
        shares = [line["learner_waiting"] for line in driver.metrics() if line["learner_waiting"] is not None]
        waiting = f"; the learner waited {median(shares):.1%}" if shares else ""
        print(
            f"{preset}, seed {seed}: {status['steps']:,} steps, {status['seconds']:.0f} s of training, {wall:.0f} s "
            f"in all; evaluation {result['mean']:.1f} (sd {result['std']:.1f}){waiting}",
            flush=True,
        )


if __name__ == "__main__":
    typer.run(main)
