"""Measures how the steps a second grow with the number of actors, on a simulator that mostly waits."""

import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
import typer

from benchmarks.harness import Driver, Status, assignments, brickyard, role

WAITING = {"env.id": "benchmarks.tasks:Waiting-v0", "actors.envs": 1, "steps": 10**9, "evaluation.every_steps": 0}
WORK: dict[str, dict[str, Any]] = {
    "apex": WAITING | {"replay.samples_per_step": 8},
    "ppo": WAITING | {"algorithm.rollouts_per_update": 32, "algorithm.rollout_steps": 64},
}


def hold(driver: Driver, actors: int, settle_seconds: float, seconds: float) -> tuple[float, str]:
    """Scale the run to this many actors. Return its steps a second, and a line about its load."""

    def fresh() -> Status:
        before = driver.until(bool)["seconds"]
        return driver.until(lambda status: status["seconds"] > before)

    brickyard("scale", actors, driver.folder)
    driver.until(lambda status: [worker["sent_steps"] > 0 for worker in role(status, "actor")] == [True] * actors)
    driver.until(lambda status: status["updates"])
    time.sleep(settle_seconds)
    first, _ = fresh(), psutil.cpu_percent()
    time.sleep(seconds)
    driver.until(lambda status: status["steps"] > first["steps"])
    last, busy = fresh(), psutil.cpu_percent()
    took, steps, samples = (last[key] - first[key] for key in ("seconds", "steps", "samples"))
    return steps / took, f"{samples / steps:.2f} samples a step, CPUs {busy:.0f}% busy, bottleneck {last['bottleneck']}"


def main(
    presets: str = "apex,ppo",
    counts: str = "32,16,4,1",
    seconds: float = 30,
    settle_seconds: float = 3,
    dashboard: bool = True,
) -> None:
    """Scale one run of each preset through the counts. Put the largest first, as that shortens the warm-up."""
    actors = [int(count) for count in counts.split(",")]
    for preset in presets.split(","):
        changes = assignments(WORK[preset] | {"actors.count": actors[0], "cluster.dashboard": dashboard})
        with tempfile.TemporaryDirectory() as out, Driver.train(Path(out, "run"), preset, *changes) as driver:
            driver.until(lambda status: status.get("steps"))
            rows = {count: hold(driver, count, settle_seconds, seconds) for count in actors}
            driver.stop()
        each = rows[min(actors)][0] / min(actors)
        for count, (rate, seen) in rows.items():
            print(
                f"{preset}, {count} actors: {rate:,.1f} steps/s, {rate / count / each:.0%} of linear; {seen}",
                flush=True,
            )


if __name__ == "__main__":
    typer.run(main)
