"""Sorting runs into groups of seeds, and saying how the groups differ."""

import json
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from brickyard.reports.records import Curve, Records
from brickyard.runs.config import LIMITS, SCORE_LIMITS, has_a_say

POINTS = 300
LABEL_KEYS = 3
HEADLINE = ("env.id", "algorithm.name", "algorithm.double_q", "algorithm.averaged_targets", "network.torso")
# Runs that differ only in these learn alike, and are seeds of one setting.
INCIDENTAL = ("seed", *LIMITS, *SCORE_LIMITS, "checkpoint.", "cluster.", "metrics.", "evaluation.")
PROTOCOL = (
    "env.",
    "evaluation.env.",
    "atari.preprocess",
    "atari.max_frames",
    "atari.start",
    "metrics.score_games",
    "metrics.score_window",
    *(f"evaluation.{key}" for key in ("episodes", "periodic_episodes", "epsilon", "sample", "max_steps", "against")),
)


@dataclass(frozen=True)
class Group:
    """Runs that count as seeds of one configuration, with a label that tells them from the other groups."""

    label: str
    runs: list[Records]


def shown(value: Any) -> str:
    return "unset" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def differing(runs: list[Records]) -> list[str]:
    """Return the keys of the settings whose values differ between the runs."""
    keys = dict.fromkeys(key for run in runs for key in run.settings)
    return [
        key for key in keys if len({shown(run.settings.get(key)) for run in runs if has_a_say(run.settings, key)}) > 1
    ]


def grouped(runs: list[Records], ignoring: str = "seed") -> list[Group]:
    """Group the runs by their settings, and label each group with the settings that set it apart.

    The setting `ignoring` never separates groups. Those in `INCIDENTAL` do so only if two runs with the same seed
    differ in nothing else.
    """
    keys = [key for key in differing(runs) if not key.startswith(INCIDENTAL) and key != ignoring]
    # If the same seed was run twice, whatever differs between those runs was varied on purpose.
    twins: dict[tuple[str, ...], list[Records]] = {}
    for run in runs:
        twins.setdefault(_values(run, [*keys, "seed", ignoring]), []).append(run)
    keys += dict.fromkeys(key for members in twins.values() for key in differing(members))
    by_values: dict[tuple[str, ...], list[Records]] = {}
    for run in runs:
        by_values.setdefault(_values(run, keys), []).append(run)
    if len(by_values) == 1:
        return [Group(runs[0].name if len(runs) == 1 else "all runs", runs)]
    named = keys if len(keys) <= LABEL_KEYS else _telling(keys, [members[0] for members in by_values.values()])
    more = f" (and {len(keys) - len(named)} more)" if len(named) < len(keys) else ""
    groups = [
        Group(", ".join(f"{key} = {shown(members[0].settings.get(key))}" for key in named) + more, members)
        for members in by_values.values()
    ]
    return sorted(groups, key=lambda group: _naturally(group.label))


def protocol_warnings(runs: list[Records]) -> list[str]:
    """Return a line for each difference in environment or scoring that makes these runs' scores incomparable."""
    values = {key: [run.settings.get(key) for run in runs] for key in differing(runs) if key.startswith(PROTOCOL)}
    values["sticky actions"] = [run.sticky_actions for run in runs if run.sticky_actions is not None]
    distinct = {key: list(dict.fromkeys(map(shown, each))) for key, each in values.items()}
    return [f"{key}: {' / '.join(each)}" for key, each in distinct.items() if len(each) > 1]


def band(curves: list[Curve], held: list[bool]) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate the curves at common points, over the span that they all cover. Returns x [P] and y [curves, P].

    A curve that is `held` keeps its last value, so that a run which stopped early as solved does not end the band.
    """
    ends = [curve.x[-1] for curve, holds in zip(curves, held, strict=True) if not holds]
    start, end = max(curve.x[0] for curve in curves), min(ends, default=max(curve.x[-1] for curve in curves))
    x = np.linspace(start, end, POINTS if end > start else int(end == start))
    return x, np.array([np.interp(x, *curve) for curve in curves])


def _values(run: Records, keys: list[str]) -> tuple[str, ...]:
    return tuple(shown(run.settings.get(key)) for key in keys)


def _telling(keys: list[str], runs: list[Records]) -> list[str]:
    """Choose a few setting keys that are enough to tell all these runs apart.

    Those in `HEADLINE` are tried first, and then whichever of `keys` separates the most runs.
    """
    chosen: list[str] = []

    def told_apart(*more: str) -> int:
        return len({_values(run, [*chosen, *more]) for run in runs})

    for key in HEADLINE:
        if told_apart(key) > told_apart():
            chosen.append(key)
    while told_apart() < len(runs):
        chosen.append(max(keys, key=told_apart))
    return chosen


def _naturally(text: str) -> list[str | float]:
    """Return a sort key that compares the numbers in a text by value, so that 5 comes before 10."""
    return [float(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+\.?\d*(?:e-?\d+)?)", text))]
