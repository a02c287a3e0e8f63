"""Showing a run as it trains: a live panel on a terminal, plain lines anywhere else."""

import time
from contextlib import suppress
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from brickyard.reports import wording
from brickyard.runs.folder import Status

PLAIN_LINE_SECONDS = 10.0


class Display:
    """Prints a run's status and messages. Write errors are ignored, so a closed terminal or pipe does not end a run."""

    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._printed_at = time.monotonic()

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._live.stop()

    def say(self, kind: str, message: str) -> None:
        trouble = kind in ("warning", "fault")
        self._print(f"{kind}: {message}" if trouble else message, "yellow" if trouble else "")

    def show(self, status: Status) -> None:
        running = status["state"] == "running"
        if running and self._live.is_started:
            with suppress(OSError):
                self._live.update(_panel(status), refresh=True)
        elif not running or time.monotonic() - self._printed_at >= PLAIN_LINE_SECONDS:
            self._printed_at = time.monotonic()
            self._live.update("")
            line = f"{wording.progress_line(status)} | {wording.score_line(status)}"
            self._print(
                line if status["workers"] or not running else status["reason"] or "waiting for the workers to start", ""
            )

    def _print(self, line: str, style: str) -> None:
        with suppress(OSError):
            if self._live.is_started:
                self._console.print(line, style=style, soft_wrap=True)
            else:
                print(line, flush=True)


def _panel(status: Status) -> Group:
    lines = [wording.learning_line(status), wording.fleet_line(status), f"bottleneck: {wording.advice(status)}"]
    lines += [status["reason"]] if status["reason"] else []
    if status["dashboard_url"]:
        lines.append(f"dashboard: {status['dashboard_url']} (`ray get-auth-token` prints its token)")
    share = wording.progress(status)[0]
    bar: list[ProgressBar | Text] = [] if share is None else [ProgressBar(1.0, share, width=60), Text()]
    headline = Text(f"{wording.progress_line(status)}\n{wording.score_line(status)}", "bold")
    return Group(Text(), *bar, headline, Text("\n".join(lines)), Text("Ctrl-C saves and stops", "dim"))
