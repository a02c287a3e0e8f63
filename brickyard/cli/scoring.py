"""The `eval` command: opening a policy with the trust that it deserves, and playing it."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from brickyard.cli.display import PLAIN_LINE_SECONDS
from brickyard.core.errors import BadInput
from brickyard.core.policy import Policy, read_policy
from brickyard.core.user_code import code_folder_for, use_modules_in
from brickyard.reports.evaluation import Game, play, summarise
from brickyard.training.config import validate
from brickyard.training.folder import RunFolder


def evaluate(path: Path, changes: dict[str, Any], trust: bool) -> dict[str, Any]:
    """`changes` holds `seed` and any `evaluation.` settings; the others are the policy's own."""
    torch.set_num_threads(1)
    policy = open_policy(path, trust)
    own = {f"evaluation.{key}": value for key, value in asdict(policy.card.evaluation).items()}
    settings = validate(own | changes)
    games: list[Game] = []
    console, printed_at = Console(stderr=True), time.monotonic()
    columns = (BarColumn(), MofNCompleteColumn(), TextColumn("games, {task.fields[turns]:,} turns"))
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("playing", total=settings.evaluation.episodes, turns=0)
        for turns, ended in enumerate(play(policy, settings.evaluation, settings.seed), 1):
            games += ended
            progress.update(task, completed=len(games), turns=turns)
            if not console.is_terminal and time.monotonic() - printed_at >= PLAIN_LINE_SECONDS:
                printed_at = time.monotonic()
                console.print(f"{len(games)} of {settings.evaluation.episodes} games played", highlight=False)
    return summarise(policy, settings.evaluation, settings.seed, games)


def open_policy(path: Path, trust: bool) -> Policy:
    """A run's folder is trusted like a script. A bare file that names a module is not, unless the user says so."""
    card, _ = read_policy(path)
    if card.modules and path.is_dir():
        use_modules_in(code_folder_for(card.modules, RunFolder(path).record().code_folder))
    elif card.modules and not trust:
        raise BadInput(f"{path} would import the Python module {card.modules[0]!r}; add --trust if you trust it")
    return Policy.load(path, trust=True)
