"""Measures what hundreds of actors cost the driver, the replay shards and Ray.

The actors only send recorded experience, so that many fit on one machine. Everything else is real.
"""

import tempfile
import threading
import time
from collections import defaultdict
from pathlib import Path
from typing import Annotated
from unittest.mock import patch

import psutil
import typer

from benchmarks.harness import role
from benchmarks.speed.light_actor import LightHost
from brickyard.api import launcher
from brickyard.cluster import placement
from brickyard.runs.config import read_config
from brickyard.runs.folder import Request, RunFolder, Status
from brickyard.training import planning

STARTUP_SECONDS = 600
LIGHT_PROCESS_BYTES = 90_000_000
# The learner only has to ask and to publish, so it gets few samples.
SETTINGS = {
    "network.torso": "small-cnn",
    "replay.warmup_steps": 0,
    "replay.samples_per_step": 0.05,
    "learner.batch_size": 16,
    "learner.batches_per_request": 1,
    "learner.threads": 1,
    "evaluation.every_steps": 0,
    "checkpoint.replay": False,
}


def usage(status: Status) -> dict[str, float]:
    """Return the CPU seconds that each role has used, and the bytes that the machine's network interfaces have sent."""
    driver, roles = psutil.Process(), {worker["pid"]: worker["role"] for worker in status["workers"]}
    cards = psutil.net_io_counters(pernic=True).values()
    used = defaultdict[str, float](float, bytes=sum(card.bytes_sent for card in cards))
    for process in [driver, *driver.children(recursive=True)]:
        used["driver" if process == driver else roles.get(process.pid, "ray")] += sum(process.cpu_times()[:2])
    return used


def measure(folder: RunFolder, actors: int, settle_seconds: float, seconds: float) -> str:
    """Scale the run to this many actors, and return a line that describes its load."""
    folder.send(Request(actors=actors))
    deadline = time.monotonic() + STARTUP_SECONDS
    while sum(actor["steps"] > 0 for actor in role(folder.status(), "actor")) != actors:
        if time.monotonic() > deadline:
            return f"{actors} actors: not all at work within {STARTUP_SECONDS} s"
        time.sleep(1)
    time.sleep(settle_seconds)
    before, used_before = (status := folder.status()), usage(status)
    time.sleep(seconds)
    after, used = (
        (status := folder.status()),
        {name: amount - used_before[name] for name, amount in usage(status).items()},
    )
    seconds = after["seconds"] - before["seconds"]
    loads = ", ".join(f"{name} {used[name] / seconds:.3f}" for name in ("driver", "replay", "learner", "ray", "actor"))
    return (
        f"{actors} actors: {(after['steps'] - before['steps']) / seconds:,.0f} steps/s, {after['restarts']} restarts, "
        f"{used['bytes'] / seconds / 1e6:.2f} MB/s; cores: {loads}; "
        f"the driver holds {psutil.Process().memory_info().rss / 1e6:.0f} MB"
    )


def main(
    actors: Annotated[list[int] | None, typer.Option(help="Repeatable. Default: 25, 50, 100 and 200.")] = None,
    shards: int = 1,
    seconds: float = 15,
    settle_seconds: float = 5,
) -> None:
    """Scale one run through the counts of actors, and print the load at each."""
    counts = actors or [25, 50, 100, 200]
    plan = planning.make_plan(read_config("apex", SETTINGS | {"actors.count": counts[0], "replay.shards": shards}))
    lines: list[str] = []

    def watch() -> None:
        try:
            while not folder.status().get("updates"):
                time.sleep(1)
            lines.extend(measure(folder, count, settle_seconds, seconds) for count in counts)
        finally:
            folder.send(Request(stop=True))

    with (
        tempfile.TemporaryDirectory() as out,
        patch.dict(placement.HOSTS, actor=LightHost),
        patch.object(planning, "ACTOR_PROCESS_BYTES", LIGHT_PROCESS_BYTES),
    ):
        folder = RunFolder(Path(out, "run"))
        threading.Thread(target=watch, daemon=True).start()
        launcher.train(plan, folder, launcher.BackendChoice(local=False, address=None))
    print(*lines, sep="\n")


if __name__ == "__main__":
    typer.run(main)
