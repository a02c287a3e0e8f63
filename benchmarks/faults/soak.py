"""Looks for leaks by sampling the memory of every process of a long run, and of Ray's object store."""

import json
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import psutil
import ray
import typer
from ray._private.internal_api import get_memory_info_reply, get_state_from_address

from benchmarks.harness import Driver


def object_store_bytes(address: str) -> int:
    """Return the bytes in use in the object store. `ray memory` prints them, but Ray has no public call."""
    return get_memory_info_reply(get_state_from_address(address)).store_stats.object_store_bytes_used


def main(
    run: Path, minutes: float = 30, preset: str | None = None, settle_seconds: float = 120, sample_seconds: float = 10
) -> None:
    """Resume RUN, or with `--preset` start a new run there. The samples are kept in its `soak.json`."""
    series: dict[str, list[int]] = defaultdict(list)
    with Driver.train(run, preset) if preset else Driver.resume(run, "--steps", 10**9) as driver:
        first = driver.until(lambda status: status.get("updates"), seconds=900)
        address = driver.until_learning(first["actors_wanted"])["address"]
        ray.init(address, log_to_driver=False)
        time.sleep(settle_seconds)
        deadline = time.monotonic() + 60 * minutes
        while time.monotonic() < deadline:
            status = driver.until(bool)
            pids = {f"{w['role']}-{w['index']}": w["pid"] for w in status["workers"]} | {"driver": driver.process.pid}
            for name, pid in pids.items():
                memory = psutil.Process(pid).memory_info()
                series[name].append(memory.rss)
                # The kernel may take back idle pages of libraries, which would hide a leak in the RSS.
                series[f"{name}, anonymous"].append(memory.rss - memory.shared)
            series["replay's own count"].append(status["replay_bytes"])
            series["object store"].append(object_store_bytes(address))
            (run / "soak.json").write_text(json.dumps(series))
            time.sleep(sample_seconds)
        ray.shutdown()
        end = driver.stop()
    totals = "seconds", "steps", "updates", "score", "epsilon", "restarts"
    print(", ".join(f"{key} {end[key]:,.6g}" for key in totals if end[key] is not None))
    print("Medians of the first and last fifth, and the peak:")
    for name, values in series.items():
        fifth = max(1, len(values) // 5)
        early, late = median(values[:fifth]) / 1e6, median(values[-fifth:]) / 1e6
        print(f"{name:<24}{early:8.1f}{late:8.1f} MB {late - early:+8.1f}{max(values) / 1e6:8.1f} MB")


if __name__ == "__main__":
    typer.run(main)
