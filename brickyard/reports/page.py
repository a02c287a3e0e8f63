"""The report: one HTML page that needs no other file and runs no script."""

from pathlib import Path
from statistics import fmean, median
from typing import Any

import jinja2
import numpy as np

from brickyard.core.files import replacing
from brickyard.reports.charts import MARKS, chart, marked, pen
from brickyard.reports.games import HEADINGS, game_tables
from brickyard.reports.groups import Group, differing, grouped, protocol_warnings, shown
from brickyard.reports.records import Records, read_runs
from brickyard.runs.loggers import UNPLOTTED, group_of

TITLES = {"rating": "Rating against past policies"}
SHARES = {"learner_waiting": "Learner: learning", "actors_busy": "Actors: playing", "replay_busy": "Replay: busy"}


def write_report(paths: list[Path], out: Path) -> list[str]:
    """Write the HTML report on the runs in `paths` to `out`, and return the warnings that it shows."""
    runs = read_runs(paths)
    groups, warnings, different = grouped(runs), protocol_warnings(runs), differing(runs)
    ordered = [run for group in groups for run in group.runs]
    template = jinja2.Template(Path(__file__).with_name("page.html").read_text("utf-8"), autoescape=True)
    with replacing(out) as partial:
        page = template.render(
            title=runs[0].name if len(runs) == 1 else f"{len(runs)} runs",
            env=None if "env.id" in different else runs[0].settings["env.id"],
            warnings=warnings,
            groups=[_summary(group, index) for index, group in enumerate(groups)],
            games=game_tables(runs),
            game_headings=HEADINGS,
            banded=len(groups) < len(runs),
            marks=[mark for kind, mark in MARKS.items() if any(kind == k for run in runs for k, _ in marked(run))],
            charts=[(title, svg) for title, key, x in _wanted_charts(runs) if (svg := chart(groups, key, x))],
            share_titles=SHARES.values(),
            runs=ordered,
            different={key: [_across(group, key) for group in groups] for key in different},
            common={key: shown(value) for key, value in runs[0].settings.items() if key not in different},
        )
        partial.write_text(page, "utf-8", errors="replace")
    return warnings


def _wanted_charts(runs: list[Records]) -> list[tuple[str, str, str]]:
    """Return the title, the metric and the x axis of each chart."""
    keys = dict.fromkeys(key for run in runs for line in reversed(run.metrics) for key in line if key not in UNPLOTTED)
    logged = [key for key in keys if group_of(key) == "learning"]
    along = "steps" if any(line["steps"] for run in runs for line in run.metrics[-1:]) else "seconds"
    return [
        ("Training score, by steps", "score", "steps"),
        ("Training score, by time", "score", "seconds"),
        ("Evaluation score", "evaluation", along),
        *((f"Share of evaluation games {outcome}", f"evaluation/{outcome}", "steps") for outcome in ("won", "lost")),
        *((key, key, "steps") for key in keys if group_of(key) == "info"),
        *((TITLES.get(key, key.replace("_", " ").capitalize()), key, along) for key in logged),
        ("Steps a second", "steps_per_second", "seconds"),
        ("Samples a second", "samples_per_second", "seconds"),
    ]


def _summary(group: Group, index: int) -> dict[str, Any]:
    last = [run.metrics[-1] for run in group.runs if run.metrics]
    solved = [run.metrics[-1]["steps"] for run in group.runs if run.solved and run.metrics]
    aims = any(run.settings["stop_at_score"] is not None for run in group.runs)
    return {
        "label": group.label,
        "pen": pen(index),
        "runs": len(group.runs),
        "score": _spread([line["score"] for line in last if line.get("score") is not None], ",.1f"),
        "best": _spread([max(e["mean"] for e in run.evaluations) for run in group.runs if run.evaluations], ",.1f"),
        "steps": _spread([line["steps"] for line in last], ",.0f"),
        "minutes": _spread([line["seconds"] / 60 for line in last], ",.1f"),
        "solved": f"{len(solved)} of {len(group.runs)}" + (f", median {median(solved):,.0f} steps" if solved else "")
        if aims
        else None,
        "shares": [_busy_share(group, key) for key in SHARES],
    }


def _spread(values: list[float], form: str) -> tuple[str, str]:
    """Format the values' mean and their range. The range is empty if both of its ends print the same."""
    if not values:
        return "\N{EN DASH}", ""
    low, mean, high = (format(value, form) for value in (min(values), fmean(values), max(values)))
    return mean, "" if low == high else f"{low} to {high}"


def _busy_share(group: Group, key: str) -> float | None:
    shares = np.concatenate([run.curve(key, "seconds").y for run in group.runs])
    return None if not len(shares) else float(1 - shares.mean() if key == "learner_waiting" else shares.mean())


def _across(group: Group, key: str) -> str:
    return " / ".join(dict.fromkeys(shown(run.settings.get(key)) for run in group.runs))
