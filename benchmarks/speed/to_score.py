"""Measures the seconds from the command to a score on HalfCheetah, beside peers with their own tuned settings."""

import csv
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import fmean

import typer

from benchmarks.fast_peers import SCORED, Curve, rl_games, run_peer, tuned_sbx
from benchmarks.harness import Driver, Status
from brickyard.runs.logs import EPISODES, whole_lines

PEERS = {
    "rl_games": partial(rl_games, None),
    "sbx-ppo": partial(tuned_sbx, "ppo"),
    "sbx-sac": partial(tuned_sbx, "sac"),
}


def ours(seed: int, goal: float, most_seconds: float) -> tuple[float, int, float]:
    """Return the time, the steps and the score at which `train ppo` meets the goal or runs out of time."""

    def score() -> float:
        rows = list(csv.DictReader(whole_lines(folder / EPISODES).splitlines()))[-SCORED:]
        return fmean(float(row["score"]) for row in rows) if rows else -float("inf")

    def is_over(status: Status) -> bool:
        return score() >= goal or status["seconds"] > most_seconds or status["state"] != "running"

    arguments = "ppo", "--env", "HalfCheetah-v5", "--seed", seed
    with tempfile.TemporaryDirectory() as out, Driver.train(folder := Path(out, "run"), *arguments) as driver:
        steps = driver.until(is_over, most_seconds + 180)["steps"]
        reached = time.time(), steps, score()
        driver.process.terminate()
        driver.process.wait()
    return reached


def main(
    systems: str = f"Brickyard,{','.join(PEERS)}", seeds: str = "1,2,3", goal: float = 4000, most_seconds: float = 300
) -> None:
    """Train until the latest training episodes average the goal. Lists are separated by commas."""
    for seed in map(int, seeds.split(",")):
        for system in systems.split(","):
            began = time.time()
            if system in PEERS:  # a second thread slows rl_games, as EnvPool has both cores
                ended, steps, score = run_peer(partial(PEERS[system], seed), 1, Curve(most_seconds, goal)).points[-1]
            else:
                ended, steps, score = ours(seed, goal, most_seconds)
            print(f"{system}, seed {seed}: {score:,.0f} after {ended - began:.1f} s and {steps:,} steps", flush=True)


if __name__ == "__main__":
    typer.run(main)
