"""Measures the bytes that a step takes in the replay, by the shard's own count and by the process's growth."""

import time
from pathlib import Path

import psutil
import typer

from brickyard.core.data import Transitions
from brickyard.core.spec import RunSpec
from brickyard.replay_server.server import ReplayServer
from brickyard.runs.checkpoints import latest_checkpoint
from brickyard.runs.config import load_settings


def main(run: Path, rounds: int = 3) -> None:
    """Load RUN's saved replay into a shard several times.

    If that replay was full, each round replaces all of the last, so memory lost to fragmentation is counted too.
    """
    checkpoint = latest_checkpoint(run / "checkpoints", print)
    if checkpoint is None:
        raise SystemExit(f"{run} has no checkpoint")
    settings = load_settings(run / "config.toml", {"replay.shards": 1})
    spec = RunSpec(settings, checkpoint.spaces, checkpoint.reference(), 2**60, Transitions(settings.algorithm.n_step))
    process = psutil.Process()
    before = process.memory_info().rss
    server = ReplayServer(spec, 1, time.perf_counter)
    for _ in range(rounds):
        for page in checkpoint.replay_pages(spec, 0):
            server.restore(page)
    report, grown = server.report().table, process.memory_info().rss - before
    print(f"{report.size:,} steps: {report.bytes / report.size:.0f} B a step counted, {grown / report.size:.0f} by RSS")


if __name__ == "__main__":
    typer.run(main)
