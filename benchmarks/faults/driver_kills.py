"""Kills a run's driver again and again, and checks that each resume goes on learning.

Every other kill is aimed at a checkpoint that is being written.
"""

import random
import time
from contextlib import suppress
from pathlib import Path

import psutil
import typer

from benchmarks.harness import Driver, assignments, survivors

SETTINGS = {"checkpoint.every_seconds": 1, "metrics.every_seconds": 0.5, "cluster.dashboard": False}


def is_agent(process: psutil.Process) -> bool:
    """Tell whether the process is one of Ray's two agents, which outlive a killed driver by about a minute."""
    with suppress(psutil.NoSuchProcess):
        return process.name().endswith("Agent")
    return False


def main(out: Path, kills: int = 20, seed: int = 0, most_wait_seconds: float = 3, agents: bool = True) -> None:
    """Train in OUT, and count the processes that the killed drivers leave behind.

    `--no-agents` leaves Ray's two agents out of that count, which saves waiting a minute for them.
    """
    chance = random.Random(seed)
    partial = out / "checkpoints" / "partial"
    driver = Driver.train(out, "cartpole", "--steps", 10**9, "--actors", 1, *assignments(SETTINGS))
    torn, family = 0, []
    for kill in range(kills):
        with driver:
            driver.until_learning(actors=1)
            # Without a checkpoint, a resume would start again from the first step.
            driver.until(lambda _, driver=driver: driver.events("checkpoint"))  # type: ignore[misc]
            family += driver.descendants()
            time.sleep(chance.uniform(0, most_wait_seconds))
            deadline = time.monotonic() + 10
            while kill % 2 and not partial.exists() and time.monotonic() < deadline:
                time.sleep(0.001)
        torn += partial.exists()
        print(f"kill {kill + 1}: {driver.status()['state']} at {driver.status()['steps']:,} steps", flush=True)
        driver = Driver.resume(out)
    with driver:
        driver.until_learning(actors=1)
        status = driver.stop()
    orphans = len(survivors([process for process in family if agents or not is_agent(process)], seconds=120))
    for process in survivors(family, seconds=0):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    lines = driver.metrics()
    rising = all(sorted(column := [line[key] for line in lines]) == column for key in ("seconds", "steps", "updates"))
    print(f"{kills} resumes succeeded, {torn} after a torn checkpoint; {orphans} processes were left behind")
    print(f"{status['steps']:,} steps; counters {'never go' if rising else 'GO'} back in {len(lines)} lines of metrics")


if __name__ == "__main__":
    typer.run(main)
