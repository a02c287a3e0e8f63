"""Prints a table of the runs that `race` logged, and draws the curve of each entry's median run."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import typer
from matplotlib.figure import Figure

from benchmarks.speed.race import GOAL

NAMES = {"ppo": "Brickyard PPO", "apex": "Brickyard Ape-X", "sb3": "Stable-Baselines3 PPO", "rllib": "RLlib PPO"}


def main(log: Path, figure: Path, systems: str = "ppo,sb3,rllib") -> None:
    """Draw LOG in FIGURE. The table's columns are seconds of start-up, seconds of training, steps and score."""
    entries: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for line in map(json.loads, log.read_text().splitlines()):
        entries[line["entry"]].append(line)
    drawing = Figure(figsize=(8, 3), layout="constrained")
    axes = drawing.subplots()
    for entry, runs in sorted(entries.items()):
        system, actors = entry.split(":")
        name = f"{NAMES[system]}, {actors} actor{'s' * (actors != '1')}"
        ends = np.array([[run["start_up"], *run["curve"][-1]] for run in runs])
        print(name, *(", ".join(f"{value:,.0f}" for value in column) for column in ends.T), sep=" | ")
        if system in systems.split(","):
            middle = runs[np.argsort(ends[:, 0] + ends[:, 1])[len(runs) // 2]]
            seconds, _, scores = np.array(middle["curve"]).T
            axes.plot(middle["start_up"] + np.r_[0, seconds], np.r_[0, scores], "o-", markersize=3, label=name)
    axes.axhline(GOAL, color="grey", linestyle=":")
    axes.set(xlabel="Seconds from the command, start-up included", ylabel="Score", xlim=(0, None), ylim=(0, 520))
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    drawing.savefig(figure, dpi=100)


if __name__ == "__main__":
    typer.run(main)
