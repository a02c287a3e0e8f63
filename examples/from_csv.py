"""`python from_csv.py LOG.csv ID`: turns a heater's log into the local Minari dataset ID, such as `heater/log-v0`.

Each row has the `day`, the `inside` and `outside` temperatures, the `power` that was then chosen, and the `cost` that
followed. A day is an episode.
"""

import csv
import itertools
import sys
from pathlib import Path

import minari
import numpy as np
from gymnasium.spaces import Box
from minari.data_collector import EpisodeBuffer


def episode(rows):
    """T steps need T + 1 observations, so a day's last row is only the outcome of the one before."""
    steps = rows[:-1]
    return EpisodeBuffer(
        observations=np.float32([[row["inside"], row["outside"]] for row in rows]),
        actions=np.float32([[row["power"]] for row in steps]),
        rewards=[-float(row["cost"]) for row in steps],
        terminations=[False] * len(steps),  # the room goes on, so the end of a day is only a time limit
        truncations=[False] * (len(steps) - 1) + [True],
    )


def convert(log, dataset_id):
    with Path(log).open(encoding="utf-8-sig", newline="") as file:
        days = [list(rows) for _, rows in itertools.groupby(csv.DictReader(file), lambda row: row["day"])]
    episodes = [episode(rows) for rows in days if len(rows) > 1]
    spaces = {"observation_space": Box(-np.inf, np.inf, (2,)), "action_space": Box(0, 5, (1,))}
    minari.create_dataset_from_buffers(dataset_id, episodes, **spaces)


if __name__ == "__main__":
    convert(*sys.argv[1:])
