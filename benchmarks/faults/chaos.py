"""Kills a run's workers at random from its first update on, and reports whether the run still learns.

It can also kill a node and cut a link. It kills workers by process id, so all the cluster's nodes must be on this
machine, for example in network namespaces.
"""

import json
import random
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import psutil
import typer

from benchmarks.harness import Driver, assignments, brickyard

ACTORS = 3
SETTINGS = {
    "steps": 10**9,
    "actors.count": ACTORS,
    "checkpoint.every_seconds": 2,
    "evaluation.every_steps": 0,
    "cluster.dashboard": False,
}
TASKS: dict[str, dict[str, Any]] = {
    "cartpole": {"replay.shards": 2},
    "ppo": {},
    "sac": {},
    "r2d2": {"env.id": "benchmarks.tasks:Recall-v0"},
}


def suffer(driver: Driver, harm: Callable[[], object], workers: int) -> float:
    """Call `harm`, and return the seconds until the run has replaced what it lost."""
    before, start = driver.until(bool)["restarts"], time.monotonic()
    harm()
    driver.until(lambda status: status["restarts"] > before and len(status["workers"]) == workers)
    return time.monotonic() - start


def main(
    out: Path,
    preset: str = "cartpole",
    kill_node: str = "",
    cut_link: str = "",
    kills: int = 50,
    seed: int = 0,
    most_wait_seconds: float = 4,
) -> None:
    """Train in OUT while workers are killed, and then evaluate the policy.

    `--kill-node` and `--cut-link` take shell commands, in which {node} stands for the address of a node with workers.
    """
    chance = random.Random(seed)
    recoveries: list[float] = []
    victims: Counter[str] = Counter()
    disasters = [(kills * third // 3, command) for third, command in ((1, kill_node), (2, cut_link)) if command]
    with Driver.train(out, preset, "--seed", seed, *assignments(SETTINGS | TASKS[preset])) as driver:
        first = driver.until_learning(ACTORS)
        workers = len(first["workers"])
        for kill in range(kills):
            status = driver.until(bool)
            nodes = [w["node"] for w in status["workers"] if not status["address"].startswith(f"{w['node']}:")]
            if disasters and kill >= disasters[0][0] and nodes:  # the head's loss would be the driver's too
                command = disasters.pop(0)[1].replace("{node}", nodes[0])
                hit = [worker["role"] for worker in status["workers"] if worker["node"] == nodes[0]]
                seconds = suffer(driver, partial(subprocess.run, command, shell=True, check=True), workers)
                print(f"`{command}` hit {hit}: all back in {seconds:.0f} s", flush=True)
            time.sleep(chance.uniform(0, most_wait_seconds))
            victim = chance.choice(driver.until(lambda status: len(status["workers"]) == workers)["workers"])
            recoveries.append(suffer(driver, psutil.Process(victim["pid"]).kill, workers))
            victims[victim["role"]] += 1
        last = driver.stop()
    print(f"killed {dict(victims)}; replaced in {fmean(recoveries):.1f} s on average, {max(recoveries):.1f} at most")
    score = json.loads(brickyard("eval", out, "--json"))["mean"]
    print(f"{last['steps']:,} steps, {last['restarts']} restarts; training score {first['score']} before the kills")
    print(f"evaluation straight after the last: {score:.4g}")


if __name__ == "__main__":
    typer.run(main)
