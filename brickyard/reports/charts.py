"""Drawing the report's curves as SVG charts.

No text from the user goes into a chart: the HTML page supplies the titles and the legend.
"""

import io
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from brickyard.reports.groups import POINTS, Group, band
from brickyard.reports.records import Curve, Records

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#555555")
DASHES = ("solid", "dashed", "dotted")
STYLE = {"svg.fonttype": "none", "font.family": "sans-serif", "axes.spines.top": False, "axes.spines.right": False}


class Mark(NamedTuple):
    """How one kind of event is shown: its symbol in the legend, its matplotlib marker, and its explanation."""

    symbol: str
    marker: str
    meaning: str


MARKS = {
    "fault": Mark("\N{MULTIPLICATION X}", "x", "a worker was lost and restarted"),
    "scale": Mark("\N{BLACK DIAMOND}", "D", "rescaled"),
    "start": Mark("\N{BLACK RIGHT-POINTING TRIANGLE}", ">", "resumed"),
    "solved": Mark("\N{BLACK STAR}", "*", "solved; in a mean the run keeps its last score"),
}


def pen(index: int) -> tuple[str, str]:
    """Return the colour and the line style of the group with this index."""
    return COLOURS[index % len(COLOURS)], DASHES[index // len(COLOURS) % len(DASHES)]


def marked(run: Records) -> list[tuple[str, dict]]:
    """Return the events to mark on a run's curves, each as its kind and a record with `steps` and `seconds`."""
    events = [(str(event.get("kind")), event) for event in run.events]
    marks = [(kind, event) for kind, event in events if kind in MARKS and (kind != "start" or event["steps"])]
    return marks + [("solved", line) for line in run.metrics[-1:] if run.solved]


def chart(groups: list[Group], key: str, against: str) -> str | None:
    """Return an SVG chart of the metric `key` against "steps" or "seconds", or None if no run has a point to draw."""
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(5.4, 3.1), layout="constrained")
        axes = figure.subplots()
        longest = max((line["seconds"] for group in groups for run in group.runs for line in run.metrics), default=0)
        unit, label = (1, "steps") if against == "steps" else _time_unit(longest)
        if not sum(_draw(axes, group, index, key, against, unit) for index, group in enumerate(groups)):
            return None
        axes.set_xlim(left=0)
        if key.endswith("per_second"):
            axes.set_ylim(bottom=0)
        if against == "steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_xlabel(label)
        axes.grid(alpha=0.2)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + svg.getvalue().partition("<svg")[2]


def _draw(axes: Axes, group: Group, index: int, key: str, against: str, unit: int) -> bool:
    """Draw a group's runs, with their mean and range if there are several. Return whether anything was drawn."""
    colour, dash = pen(index)
    drawn = [(run, curve) for run in group.runs if len((curve := run.curve(key, against)).x)]
    for run, curve in drawn:
        x, y = _thinned(curve)
        faint = {"alpha": 0.35, "linewidth": 0.7} if len(drawn) > 1 else {"linewidth": 1.6}
        dots = "o" if key.startswith("evaluation") or len(x) == 1 else ""
        axes.plot(x / unit, y, color=colour, linestyle=dash, marker=dots, markersize=3.5, **faint)  # type: ignore[arg-type]
        for kind, moment in marked(run):
            at, size = moment[against], 11 if kind == "solved" else 6
            axes.plot(at / unit, np.interp(at, *curve), MARKS[kind].marker, color=colour, markersize=size, zorder=3)
    if len(drawn) > 1:
        held = [run.solved and key in ("score", "evaluation") for run, _ in drawn]
        x, values = band([curve for _, curve in drawn], held)
        axes.fill_between(x / unit, values.min(0), values.max(0), color=colour, alpha=0.13, linewidth=0)
        axes.plot(x / unit, values.mean(0), color=colour, linestyle=dash, linewidth=2.2, marker="o" * (len(x) == 1))
    return bool(drawn)


def _thinned(curve: Curve) -> Curve:
    """Reduce a curve to at most `POINTS` points by averaging neighbours, so that long runs do not bloat the page."""
    if len(curve.x) <= POINTS:
        return curve
    return Curve(*(np.array([part.mean() for part in np.array_split(column, POINTS)]) for column in curve))


def _time_unit(seconds: float) -> tuple[int, str]:
    return (1, "seconds") if seconds < 300 else (60, "minutes") if seconds < 18_000 else (3600, "hours")
