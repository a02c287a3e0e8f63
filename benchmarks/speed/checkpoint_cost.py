"""What checkpointing a large replay costs the learner and the driver.

The replay is filled by repeating that of a finished run, and then the run is resumed with frequent checkpoints.
"""

import itertools
import shutil
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
import psutil
import typer

from benchmarks.harness import Driver
from brickyard.core.settings import CheckpointSettings
from brickyard.core.spec import RunSpec
from brickyard.runs.checkpoints import latest_checkpoint, write_checkpoint
from brickyard.runs.config import load_settings, to_toml

GAP_SECONDS = 15
AFTERMATH_SECONDS = 2  # reports arrive late, so a checkpoint is charged with this much more


def enlarge(source: Path, out: Path, capacity: int) -> None:
    checkpoint = latest_checkpoint(source / "checkpoints", print)
    if checkpoint is None:
        raise SystemExit(f"{source} has no checkpoint")
    before = load_settings(source / "config.toml", {"steps": 10**9})
    settings = replace(
        before, replay=replace(before.replay, capacity=capacity), checkpoint=CheckpointSettings(GAP_SECONDS)
    )
    out.mkdir(parents=True)
    shutil.copy(source / "run.json", out)
    (out / "config.toml").write_text(to_toml(settings))
    copies = -(-capacity // before.replay.capacity) + 1
    pages = itertools.chain.from_iterable(checkpoint.replay_pages(0, 1) for _ in range(copies))
    spec = RunSpec(settings, checkpoint.spaces, checkpoint.reference(), 0)
    write_checkpoint(out / "checkpoints", spec, checkpoint.totals, {}, checkpoint.learner_state(), [pages])


def main(source: Path, out: Path, capacity: int = 1_000_000, checkpoints: int = 5) -> None:
    enlarge(source, out, capacity)
    rows = []  # the run's seconds, its samples, the driver's RSS
    with Driver.resume(out, "--ray") as driver:
        driver.until_learning(actors=2)
        skipped = len(driver.events("checkpoint"))
        while len(driver.events("checkpoint")) <= skipped + checkpoints:
            status = driver.until(bool)
            rows.append((status["seconds"], status["samples"], psutil.Process(driver.process.pid).memory_info().rss))
            time.sleep(0.05)
        events = driver.events("checkpoint")[skipped : skipped + checkpoints]
        driver.stop()
    seconds, samples, rss = np.array(rows).T
    spans = np.array([(e["seconds"] - e["took_seconds"], e["seconds"] + AFTERMATH_SECONDS) for e in events])
    spans = spans.clip(seconds[0])
    time_in, samples_in = np.diff(spans).sum(), np.diff(np.interp(spans, seconds, samples)).sum()
    usual = (samples[-1] - samples[0] - samples_in) / (seconds[-1] - seconds[0] - time_in)
    lost = (time_in - samples_in / usual) / checkpoints
    took, interval = fmean(event["took_seconds"] for event in events), CheckpointSettings().every_seconds
    print(f"{status['replay_size']:,} steps, {status['replay_bytes'] / 1e6:.0f} MB: a checkpoint takes {took:.1f} s")
    print(f"it costs {lost:.2f} s of learning, {lost / interval:.2%} of the default interval")
    print(f"driver's RSS: {rss[0] / 1e6:.0f} MB at first, {rss.max() / 1e6:.0f} MB at most")


if __name__ == "__main__":
    typer.run(main)
