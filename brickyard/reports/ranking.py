"""Ranking a sweep's configurations from best to worst, as a table to print and as CSV."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median

from brickyard.core.files import replacing
from brickyard.reports.games import HEADINGS, game_tables
from brickyard.reports.groups import Group, differing, grouped
from brickyard.reports.records import Records, all_evaluated, basis, read_runs
from brickyard.runs.logs import as_csv
from brickyard.runs.metrics import figure, info_means

FORMULA = re.compile(r"[=+\-@\t\r]")  # a spreadsheet treats a cell that starts with one of these as a formula


@dataclass(frozen=True)
class Entry:
    """One row of the ranking: a group of runs and their results."""

    group: Group
    results: list[dict[str, float]]  # one for each run that finished with a score

    @property
    def scores(self) -> list[float]:
        return [result["mean"] for result in self.results]

    @property
    def solved_steps(self) -> list[int]:
        return [run.status["steps"] for run in self.group.runs if run.solved]

    @property
    def order(self) -> tuple[float, ...]:
        """The sort key, best first: by the share of runs solved, then the median steps to solve, then the mean score.

        Runs that stop once they are solved all score about the same, so among those the sooner is the better.
        """
        solved, scores = self.solved_steps, self.scores
        return -len(solved) / len(self.group.runs), median(solved or [0]), -fmean(scores or [-math.inf])


def write_ranking(paths: list[Path], out: Path) -> str:
    """Write the ranking of the runs in `paths` to `out` as CSV, and return the table and its verdict as text."""
    runs = read_runs(paths)
    evaluated = all_evaluated(runs)
    entries = [Entry(group, [r for run in group.runs if (r := run.result(evaluated))]) for group in grouped(runs)]
    entries.sort(key=lambda entry: entry.order)
    keys = runs[0].settings["metrics.info_keys"]
    rows = [_row(rank, entry, keys) for rank, entry in enumerate(entries, 1)]
    with replacing(out) as partial:
        cells = [[_as_text(cell) for cell in row] for row in [list(rows[0]), *(row.values() for row in rows)]]
        partial.write_text(as_csv(cells), "utf-8-sig", errors="replace")
    shown = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    lines = _aligned([shown, *([_in_print(row[name]) for name in shown] for row in rows)])
    lines += [f"scores are the {basis(evaluated)} of the runs that finished", _verdict(entries, runs)]
    for table in game_tables(runs):
        lines += ["", table.label, *_aligned([HEADINGS, *table.rows]), table.summary]
    return "\n".join(lines)


def _aligned(lines: list[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]


def _row(rank: int, entry: Entry, keys: list[str]) -> dict[str, object]:
    scores, solved = entry.scores, entry.solved_steps
    infos = [
        {key: value for key in keys if (value := result.get(f"info/{key}")) is not None} for result in entry.results
    ]
    return {
        "rank": rank,
        "settings": entry.group.label,
        "runs": len(scores),
        "score": fmean(scores) if scores else None,
        "lowest": min(scores, default=None),
        "highest": max(scores, default=None),
        "solved": len(solved) if entry.group.runs[0].settings["stop_at_score"] is not None else None,
        "steps_to_solve": round(median(solved)) if solved else None,
        **info_means(keys, list(infos)),
    }


def _verdict(entries: list[Entry], runs: list[Records]) -> str:
    if "env.id" in differing(runs):
        return "no winner: the scores are of different environments"
    if not entries[0].scores:
        return "no winner: no run has finished with a score"
    first, second = entries[0], entries[min(1, len(entries) - 1)]
    if first.solved_steps and second.solved_steps:
        clear = max(first.solved_steps) < min(second.solved_steps)
    else:
        clear = min(first.scores) > max(second.scores, default=-math.inf)
    doubt = "; its seeds overlap those of the second, so more of them might change that"
    return f"winner: {first.group.label}" + doubt * (first is not second and not clear)


def _as_text(cell: object) -> object:
    """Prefix a quote to a text that a spreadsheet would otherwise run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def _in_print(cell: object) -> str:
    return "-" if cell is None else figure(cell) if isinstance(cell, float) else str(cell)
