"""Evaluation during training. A periodic evaluation runs `brickyard eval` in a process of the lowest priority."""

import os
import time
from collections import deque
from collections.abc import Callable, Generator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from torch import Tensor

from brickyard.core.errors import described
from brickyard.core.files import write_atomically
from brickyard.core.process_variables import NO_GPUS
from brickyard.core.spec import RunSpec
from brickyard.reports.evaluation import Episode, play, tally
from brickyard.reports.matches import RANDOM
from brickyard.reports.wording import tally_in_words
from brickyard.runs.logs import read_evaluations
from brickyard.runs.metrics import figure, info_in_words, info_means
from brickyard.runs.policy_file import PolicyCard, write_policy
from brickyard.runs.run_logger import RunLogger
from brickyard.runs.trained_policy import TrainedPolicy
from brickyard.training.commands import Command

BEST_FILE = "best.safetensors"
TERMS = ("env", "against")  # the settings that an evaluation's line repeats, if they are set
TALLY_KEYS = ("by_agent", "won", "drawn", "lost")
# The final evaluation begins episodes for this share of the training time, or for these seconds if that is more.
FINAL_SHARE, FINAL_SECONDS = 0.1, 10.0
PATIENCE_SECONDS = 300.0  # it is given up after this long, or after the training time if that is more


class Snapshot(NamedTuple):
    """The policy at one moment of a run."""

    card: PolicyCard
    tensors: Mapping[str, Tensor]
    seconds: float
    position: int  # its steps, or in a run with no play its updates
    rating: float | None = None  # against the pool, in self-play


class Saved(NamedTuple):
    """A snapshot that has been written to a policy file."""

    file: Path
    steps: int
    seconds: float
    position: int
    rating: float | None


class Evaluator:
    """Runs a run's evaluations, logs their results, and keeps the best policy.

    One periodic evaluation runs at a time. If several are waiting, only the newest is played, unless the settings ask
    to keep every policy or video.

    Self-play with no `evaluation.against` is evaluated against random play. That is soon beaten every time, so there
    the best policy is the one with the highest rating.
    """

    def __init__(self, folder: Path, spec: RunSpec, steps: int, code_folder: Path, logger: RunLogger) -> None:
        self._folder, settings = folder, spec.settings
        is_rated = spec.has_pool and not settings.evaluation.against
        self._settings = replace(settings.evaluation, against=RANDOM) if is_rated else settings.evaluation
        self._unit = "updates" if spec.is_offline else "steps"
        self._merit = "rating" if is_rated else "mean"
        self._seed, self._info_keys = settings.seed, settings.metrics.info_keys
        self.last: dict[str, Any] | None = None  # the result of the final evaluation
        self._code_folder = code_folder
        self._variables = NO_GPUS if settings.cluster.hide_gpus else None
        self._logger = logger
        self._last_steps = steps
        self._waiting: deque[Saved] = deque()
        self._running: tuple[Saved, Command] | None = None
        # Scores on another variant or against another opponent, from before a resume, cannot be compared with these.
        self._terms = {key: value for key in TERMS if (value := getattr(self._settings, key))}
        earlier = [
            line for line in read_evaluations(folder) if {key: line[key] for key in TERMS if key in line} == self._terms
        ]
        self._best = max((line.get(self._merit, 0) for line in earlier), default=None)
        self.keeps_all = self._settings.keep_policies or self._settings.videos

    @property
    def outstanding(self) -> int:
        return len(self._waiting) + bool(self._running)

    def is_due(self, steps: int) -> bool:
        period = self._settings.every_steps
        return period > 0 and steps // period > self._last_steps // period

    def submit(self, snapshot: Snapshot) -> None:
        """Save a snapshot, and queue it for a periodic evaluation. This may be called from another thread."""
        self._last_steps = snapshot.position
        self._waiting.append(self._save(snapshot))

    def play_now(
        self, snapshot: Snapshot, round_: int = 0, enough: Callable[[], bool] = lambda: False
    ) -> Generator[list[Episode], None, None]:
        """Play an evaluation on the caller's thread, and record nothing. Each round has a seed of its own."""
        seed = snapshot.position + round_ * 2**40
        return play(TrainedPolicy(snapshot.card, snapshot.tensors), self._settings, seed, enough=enough)

    def evaluate_last(self, snapshot: Snapshot, told_to_stop: Callable[[], bool]) -> None:
        """Play and record the final evaluation. A failure only warns, since the run has been saved already."""
        seconds, start, episodes = max(FINAL_SECONDS, FINAL_SHARE * snapshot.seconds), time.monotonic(), []
        self._logger.event("evaluation", "evaluating the last policy; Ctrl-C skips that")
        try:
            with closing(self.play_now(snapshot, enough=lambda: time.monotonic() - start > seconds)) as playing:
                for ended in playing:
                    episodes += ended
                    if told_to_stop():
                        return
                    if time.monotonic() - start > (patience := max(PATIENCE_SECONDS, snapshot.seconds)):
                        raise TimeoutError(f"its episodes had not ended after {patience:.0f} s")
            self.record_last(snapshot, episodes)
        except Exception as error:
            self._logger.warn(f"there is no final evaluation ({described(error)}); `eval` makes one")

    def record_last(self, snapshot: Snapshot, episodes: list[Episode]) -> None:
        """Record episodes that have been played already as the run's final evaluation."""
        means = info_means(self._info_keys, [episode.info for episode in episodes])
        result = {
            "scores": [episode.score for episode in episodes],
            "capped": [episode.capped for episode in episodes],
            **tally(episodes),
            **means,
        }
        self.last = self._record(saved := self._save(snapshot), result, last=True)
        self._discard(saved)

    def poll(self) -> None:
        """Record the running evaluation's result if it has finished, and start the next one that is waiting."""
        if self._running and self._running[1].process.poll() is not None:
            (saved, command), self._running = self._running, None
            if "result" in (outcome := command.outcome()):
                self._record(saved, outcome["result"])
            else:
                self._logger.warn(
                    f"the evaluation at {saved.position:,} {self._unit} failed: {outcome.get('error', 'no result')}"
                )
            self._discard(saved)
        while len(self._waiting) > 1 and not self.keeps_all:
            self._discard(self._waiting.popleft())
        if self._waiting and not self._running:
            saved = self._waiting.popleft()
            self._running = saved, self._start(saved)

    def close(self) -> None:
        """Kill the running evaluation, and drop those that are waiting."""
        if self._running:
            (saved, command), self._running = self._running, None
            command.kill()
            for partial in saved.file.parent.glob(".*.partial"):
                partial.unlink()
            self._waiting.append(saved)
        while self._waiting:
            self._discard(self._waiting.pop())

    def _save(self, snapshot: Snapshot) -> Saved:
        file = self._folder / "evaluations" / f"{snapshot.position:010}.safetensors"
        file.parent.mkdir(exist_ok=True)
        write_policy(file, snapshot.card, snapshot.tensors)
        return Saved(file, snapshot.card.steps, round(snapshot.seconds, 2), snapshot.position, snapshot.rating)

    def _start(self, saved: Saved) -> Command:
        seed, episodes = (self._seed + saved.position) % 2**63, self._settings.periodic_episodes
        arguments = ["eval", saved.file, "--trust", "--episodes", episodes, "--seed", seed]
        if self._settings.against:
            arguments += ["--against", self._settings.against]
        if self._settings.videos:
            arguments += ["--video", saved.file.with_suffix(".mp4")]
        command = Command(arguments, self._code_folder, variables=self._variables)
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, command.process.pid, 19)
        return command

    def _record(self, saved: Saved, result: dict[str, Any], last: bool = False) -> dict[str, Any]:
        scores, means = result["scores"], {key: value for key, value in result.items() if key.startswith("info/")}
        line = {"steps": saved.steps, "seconds": saved.seconds, "mean": fmean(scores), "scores": scores, **means}
        line[self._unit] = saved.position
        line["capped"] = capped = sum(result["capped"])
        line |= {key: result[key] for key in TALLY_KEYS if key in result} | self._terms
        line |= {} if saved.rating is None else {"rating": round(saved.rating, 1)}
        if best := self._best is None or line.get(self._merit, 0) >= self._best:
            write_atomically(self._folder / BEST_FILE, saved.file.read_bytes())
            self._best = line.get(self._merit, 0)
        self._logger.evaluation(line | ({"final": True} if last else {}))
        message = f"{'final ' * last}evaluation at {saved.position:,} {self._unit}: "
        message += f"{figure(line['mean'])} over {len(scores)} episodes"
        self._logger.event(
            "evaluation",
            message
            + f" ({capped} cut off at evaluation.max_steps)" * bool(capped)
            + tally_in_words(line, self._settings.against)
            + info_in_words(means)
            + ", the best yet" * (best and not last),
        )
        return line

    def _discard(self, saved: Saved) -> None:
        if not self._settings.keep_policies:
            saved.file.unlink(missing_ok=True)
