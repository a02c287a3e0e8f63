"""Evaluating a policy with a progress bar, a video or a window, for `brickyard eval` and `brickyard.evaluate`."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from brickyard.core.errors import BadInput, RunFailed
from brickyard.core.files import replacing
from brickyard.reports.display import PLAIN_LINE_SECONDS
from brickyard.reports.evaluation import Episode, play, summarise
from brickyard.reports.screens import VIDEOS, Window, WindowClosed
from brickyard.runs.config import as_a_protocol, flatten, validate
from brickyard.runs.trained_policy import TrainedPolicy


def evaluate(
    policy: TrainedPolicy, changes: dict[str, Any], video: Path | None, render: bool, trust: bool = False
) -> dict[str, Any]:
    """Play whole episodes with a policy, and return the summary of their scores.

    `changes` may set `seed` and any `evaluation.*` or `env.*` setting. The others come from the policy's file.
    The `video` shows the first episode. With `render`, a window shows every episode, one after another.
    """
    if video and video.suffix.lower() not in VIDEOS:
        raise BadInput(f"--video takes a file that ends in .mp4 or .gif, not {video}")
    policy.allow_environment()
    own = {key: value for key, value in flatten({"evaluation": asdict(policy.card.evaluation)}) if value is not None}
    settings = validate(own | as_a_protocol(changes, "an evaluation"))
    episodes: list[Episode] = []
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        window = stack.enter_context(closing(Window(policy.card.env.id))) if render else None
        film = None
        if video:
            partial = stack.enter_context(replacing(video))
            film = stack.enter_context(closing(VIDEOS[video.suffix.lower()](partial)))

        def watch(image: np.ndarray, per_second: float, first_episode: bool) -> bool:
            if film and first_episode:
                film.show(image, per_second)
            if window:
                window.show(image, per_second)
            return first_episode or render

        watching = watch if film or window else None
        playing = play(policy, settings.evaluation, settings.seed, watching, render, trust=trust)
        with suppress(WindowClosed):
            episodes.extend(_with_progress(playing, settings.evaluation.episodes))
        if not episodes:
            raise RunFailed("the window was closed before an episode had ended")
    result = summarise(policy, settings.evaluation, settings.seed, episodes)
    if film:
        first = next(episode for episode in episodes if episode.first)
        result["video"] = {"file": str(video), "score": first.score, "cut_short": film.cut_short}
    return result


def _with_progress(playing: Iterator[list[Episode]], total: int) -> Iterator[Episode]:
    console, printed_at, done = Console(stderr=True), time.monotonic(), 0
    columns = (BarColumn(), MofNCompleteColumn(), TextColumn("episodes, {task.fields[turns]:,} turns"))
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("playing", total=total, turns=0)
        for turns, ended in enumerate(playing, 1):
            yield from ended
            done += len(ended)
            progress.update(task, completed=done, turns=turns)
            if not console.is_terminal and time.monotonic() - printed_at >= PLAIN_LINE_SECONDS:
                printed_at = time.monotonic()
                console.print(f"{done} of {total} episodes played", highlight=False)
