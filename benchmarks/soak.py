"""Resume a run whose replay is full, and watch the memory of every process and of the object store."""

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

SETTLE_SECONDS = 120
SAMPLE_SECONDS = 10


def object_store_bytes(address: str) -> int:
    """Ray has no public call for this figure, which `ray memory` prints."""
    return get_memory_info_reply(get_state_from_address(address)).store_stats.object_store_bytes_used


def main(run: Path, minutes: float = 30) -> None:
    series: dict[str, list[int]] = defaultdict(list)
    with Driver.resume(run, "--steps", 10**9) as driver:
        address = driver.until_learning(actors=2)["address"]
        ray.init(address, log_to_driver=False)
        time.sleep(SETTLE_SECONDS)
        deadline = time.monotonic() + 60 * minutes
        while time.monotonic() < deadline:
            status = driver.until(bool)
            pids = {f"{w['role']}-{w['index']}": w["pid"] for w in status["workers"]} | {"driver": driver.process.pid}
            for name, pid in pids.items():
                series[name].append(psutil.Process(pid).memory_info().rss)
            series["replay's own count"].append(status["replay_bytes"])
            series["object store"].append(object_store_bytes(address))
            (run / "soak.json").write_text(json.dumps(series))
            time.sleep(SAMPLE_SECONDS)
        ray.shutdown()
        print(f"restarts: {driver.stop()['restarts']}. Medians of the first and last fifth, and the peak:")
    for name, values in series.items():
        first, last = median(values[: len(values) // 5]), median(values[-len(values) // 5 :])
        print(f"{name:<20}{first / 1e6:8.1f}{last / 1e6:8.1f} MB {last / first - 1:+7.1%}{max(values) / 1e6:8.1f} MB")


if __name__ == "__main__":
    typer.run(main)
