"""Adding up the workers' reports into a run's totals and its lines of metrics."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

from brickyard.core.reports import Activity, ActorReport, LearnerReport, ReplayReport, TableReport, Times
from brickyard.core.settings import MetricsSettings

SATURATED = 0.8
LEAST_SCORED = 3  # this many of the latest episodes count towards the score, however old they are


class Recent(NamedTuple):
    """A recent low-epsilon episode, which may count towards the run's score."""

    score: float
    epsilon: float
    steps: int  # the run's step count when the episode ended
    info: dict[str, float] | None


@dataclass
class Totals:
    """The counters of a whole run. A checkpoint stores them."""

    seconds: float = 0.0
    steps: int = 0
    episodes: int = 0
    updates: int = 0
    samples: int = 0
    restarts: int = 0
    stale_priorities: int = 0
    incarnations: int = 0  # workers ever started; with the seed, this is the run's random state
    solved_score: float | None = None  # what the evaluation that ended the run gave
    rewardless_steps: int = 0  # those before the first reward
    lowest_score: float | None = None  # of all the training episodes
    recent_episodes: list[Recent] = field(default_factory=list)  # the low-epsilon ones, newest last


def named_numbers(keys: Iterable[str], values: Iterable[float]) -> dict[str, float]:
    """Return the values by their keys, except those that are NaN, which stands for a missing one."""
    return {key: float(value) for key, value in zip(keys, values, strict=True) if not math.isnan(value)}


def info_means(keys: Iterable[str], infos: list[dict[str, float] | None]) -> dict[str, float | None]:
    """Return each key's mean over the episodes whose info has it, as `info/KEY`."""
    found = {key: [info[key] for info in infos if info and key in info] for key in keys}
    return {f"info/{key}": fmean(values) if values else None for key, values in found.items()}


def figure(value: float) -> str:
    """Format a score with one decimal, or with three significant digits if it is below 1 or huge."""
    return f"{value:.3g}" if 0 < abs(value) < 1 or abs(value) >= 1e12 else f"{value:.1f}"


def info_in_words(line: Mapping[str, Any]) -> str:
    found = {key: value for key, value in line.items() if key.startswith("info/") and value is not None}
    return "".join(f", {key.removeprefix('info/')} {value:.4g}" for key, value in found.items())


@dataclass
class Window:
    """What was reported since the last line of metrics."""

    start_seconds: float
    times: dict[str, Times] = field(default_factory=lambda: defaultdict(lambda: defaultdict(float)))
    steps: int = 0
    epsilon_sum: float = 0.0  # over the steps
    episodes: int = 0
    length_sum: int = 0
    updates: int = 0
    samples: int = 0
    sums: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    inserted_steps: int = 0
    lag_sum: int = 0

    def add_times(self, role: str, times: Times) -> None:
        for activity, seconds in times.items():
            self.times[role][activity] += seconds

    def share(self, role: str, activity: Activity) -> float | None:
        return _ratio(self.times[role][activity], self.times[role]["total"])


def bottleneck(actors_busy: float | None, replay_busy: float | None, learner_busy: float | None) -> str | None:
    """Return the role that limits the run's speed, given the share of its time that each role is busy.

    That is the first saturated role, or else the busiest. Actors come last, because unless paused they are always busy.
    """
    if actors_busy is None or replay_busy is None or learner_busy is None:
        return None
    busy = {"learner": learner_busy, "replay": replay_busy, "actors": actors_busy}
    return next((role for role, share in busy.items() if share >= SATURATED), max(busy, key=busy.__getitem__))


class MetricsAggregator:
    """Adds the workers' reports to the run's totals, and to the current `Window`."""

    def __init__(self, totals: Totals, settings: MetricsSettings) -> None:
        self.totals = totals
        self._settings = settings
        self._window = Window(totals.seconds)
        self._shards: dict[int, TableReport] = {}
        self._last_known: dict[str, Any] = {}
        self.logged: list[str] = []  # the names of the values that the algorithm logs
        self.rating: float | None = None  # the latest against the pool, in self-play

    def add_actor(self, report: ActorReport) -> None:
        totals, window, episodes = self.totals, self._window, report.episodes
        if len(episodes):
            most, keys = self._settings.score_games, self._settings.info_keys
            recent = [
                Recent(score, epsilon, totals.steps + at_step, named_numbers(keys, info))
                for score, _, epsilon, _, _, at_step, info in episodes[episodes["scored"]][-most:].tolist()
            ]
            totals.recent_episodes = (totals.recent_episodes + recent)[-most:]
            lowest = math.inf if totals.lowest_score is None else totals.lowest_score
            totals.lowest_score = float(episodes["score"].min(initial=lowest))
            totals.episodes += len(episodes)
            window.episodes += len(episodes)
            window.length_sum += int(episodes["length"].sum())
        if totals.rewardless_steps == totals.steps and not report.was_rewarded:
            totals.rewardless_steps += report.steps
        totals.steps += report.steps
        window.steps += report.steps
        window.epsilon_sum += report.steps * float(report.epsilons.sum()) / len(report.epsilons)
        window.add_times("actors", report.times)

    def add_replay(self, shard: int, report: ReplayReport) -> None:
        self._shards[shard] = report.table
        self.totals.stale_priorities += report.table.stale_priorities
        self._window.inserted_steps += report.inserted_steps
        self._window.lag_sum += report.lag_sum
        self._window.add_times("replay", report.times)

    def add_learner(self, report: LearnerReport) -> None:
        for counters in (self.totals, self._window):
            counters.updates += report.updates
            counters.samples += report.samples
        for name, value in report.sums.items():
            self._window.sums[name] += value
        self.logged = list(report.sums) or self.logged
        if "rating" in report.sums:
            self.rating = report.sums["rating"] / report.updates
        self._window.add_times("learner", report.times)

    def counters(self) -> dict[str, Any]:
        """Return the metrics that are up to date at any moment: the totals, the replay's size and the score."""
        totals, recent = self.totals, self.totals.recent_episodes
        fresh = sum(episode.steps >= (1 - self._settings.score_window) * totals.steps for episode in recent)
        episodes = recent[-max(fresh, LEAST_SCORED) :]
        return {
            "seconds": round(totals.seconds, 2),
            "steps": totals.steps,
            "episodes": totals.episodes,
            "updates": totals.updates,
            "samples": totals.samples,
            "restarts": totals.restarts,
            "stale_priorities": totals.stale_priorities,
            "replay_size": sum(shard.size for shard in self._shards.values()),
            "replay_bytes": sum(shard.bytes for shard in self._shards.values()),
            "score": fmean(episode.score for episode in episodes) if episodes else None,
            "score_games": len(episodes),
            "score_epsilon": max((episode.epsilon for episode in episodes), default=None),
            **info_means(self._settings.info_keys, [episode.info for episode in episodes]),
        }

    def close_window(self) -> dict[str, Any]:
        """Return the means and rates since the last call, and start a new window.

        A metric for which nothing was reported keeps its last value.
        """
        window, self._window = self._window, Window(self.totals.seconds)
        seconds = self.totals.seconds - window.start_seconds
        learning, decoding = window.share("learner", "busy"), window.share("learner", "decoding")
        learner_busy = None if learning is None or decoding is None else learning + decoding
        means = {
            "loss": None,
            "q_mean": None,  # every line of metrics.jsonl has this key, whatever the algorithm logs
            **{name: value / window.updates for name, value in window.sums.items()},
            "episode_length": _ratio(window.length_sum, window.episodes),
            "epsilon": _ratio(window.epsilon_sum, window.steps),
            "steps_per_second": _ratio(window.steps, seconds),
            "samples_per_second": _ratio(window.samples, seconds),
            "weight_lag": _ratio(window.lag_sum, window.inserted_steps),
            "actors_busy": window.share("actors", "busy"),
            "actors_paused": window.share("actors", "paused"),
            "replay_busy": window.share("replay", "busy"),
            "actors_node_busy": window.share("actors", "node_busy") or None,  # only workers of Ray's measure it
            "learner_node_busy": window.share("learner", "node_busy") or None,
            "learner_waiting": None if learning is None else max(0.0, 1 - learning),
            "bottleneck": bottleneck(window.share("actors", "busy"), window.share("replay", "busy"), learner_busy),
        }
        known = {key: mean for key, mean in means.items() if mean is not None}
        self._last_known = means | self._last_known | known
        return self._last_known


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole > 0 else None
