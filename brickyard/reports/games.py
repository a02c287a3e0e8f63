"""Comparing settings over several Atari games, as Agarwal et al. (2021) advise."""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, median

import gymnasium
import numpy as np

from brickyard.actors.atari import is_atari
from brickyard.reports.groups import grouped
from brickyard.reports.human_scores import RANDOM_AND_HUMAN, human_normalised
from brickyard.reports.records import Records, all_evaluated, basis
from brickyard.runs.config import LIMITS
from brickyard.runs.metrics import figure

RESAMPLES = 2000
ATARI_5 = {"battle_zone": 0.382, "double_dunk": 0.0679, "name_this_game": 0.3108, "phoenix": 0.1241, "qbert": 0.0805}
HEADINGS = ("game", "runs", "score", "lowest", "highest", "human-normalised")


@dataclass(frozen=True)
class GameTable:
    """The scores of one configuration in several Atari games, with their human-normalised summary."""

    label: str
    scores: dict[str, list[float]]  # by game: the score of each run

    @cached_property
    def normalised(self) -> dict[str, np.ndarray]:
        return {game: np.array([human_normalised(game, s) for s in scores]) for game, scores in self.scores.items()}

    @property
    def rows(self) -> list[list[str]]:
        return [
            [game, str(len(scores)), *map(figure, (fmean(scores), min(scores), max(scores))), f"{shares.mean():.0%}"]
            for (game, scores), shares in zip(self.scores.items(), self.normalised.values(), strict=True)
        ]

    @cached_property
    def summary(self) -> str:
        games, means = list(self.normalised.values()), {game: runs.mean() for game, runs in self.normalised.items()}
        of_runs = min(map(len, games)) > 1
        low, high = bootstrap_interval(games, of_runs)
        interval = f"95% interval {low:.0%} to {high:.0%}, resampling {'runs' if of_runs else 'games and runs'}"
        parts = [f"interquartile mean {interquartile_mean(games):.0%} of human ({interval})"]
        parts += [f"median {median(means.values()):.0%}"]
        return ", ".join(parts + ([f"Atari-5 {atari_5(means):.0%}"] if ATARI_5.keys() <= means.keys() else []))


def game_tables(runs: list[Records]) -> list[GameTable]:
    """Return a table for each configuration that has scores in at least two of the 57 Atari games."""
    evaluated, tables = all_evaluated(runs), []
    scored = [run for run in runs if _game(run) in RANDOM_AND_HUMAN and run.result(evaluated)]
    for terms in sorted(set(map(_terms, scored))):
        groups = grouped([run for run in scored if _terms(run) == terms], ignoring="env.id")
        for group in groups:
            scores: dict[str, list[float]] = {}
            for run in sorted(group.runs, key=_game):
                scores.setdefault(_game(run), []).append((run.result(evaluated) or {})["mean"])
            label = f"{group.label}, " * (len(groups) > 1) + f"{terms}: {basis(evaluated)}"
            tables += [GameTable(label, scores)] if len(scores) > 1 else []
    return tables


def interquartile_mean(games: list[np.ndarray]) -> float:
    """Return the mean of the middle half of all runs' scores, weighted so that every game counts equally."""
    scores = np.concatenate(games)
    weights = np.concatenate([np.full(len(runs), 1 / len(runs) / len(games)) for runs in games])
    order = scores.argsort()
    within = np.diff(weights[order].cumsum().clip(0.25, 0.75), prepend=0.25)
    return float(2 * within @ scores[order])


def bootstrap_interval(games: list[np.ndarray], of_runs: bool) -> tuple[float, float]:
    """Return a 95% bootstrap confidence interval for the interquartile mean.

    Each game's runs are resampled. A single run shows no variance, so if `of_runs` is false the games are resampled
    too.
    """
    random, means = np.random.default_rng(0), []
    for _ in range(RESAMPLES):
        drawn = games if of_runs else [games[index] for index in random.integers(len(games), size=len(games))]
        means.append(interquartile_mean([runs[random.integers(len(runs), size=len(runs))] for runs in drawn]))
    low, high = np.quantile(means, [0.025, 0.975])
    return low, high


def atari_5(normalised: dict[str, float]) -> float:
    """Estimate the median human-normalised score over all 57 games from five of them (Aitchison et al. 2022).

    The paper's weights were fitted to percentages, so the scores are converted to percentages and back.
    """
    return (math.prod((1 + max(0, 100 * normalised[game])) ** weight for game, weight in ATARI_5.items()) - 1) / 100


def _terms(run: Records) -> str:
    """Describe the run's limits and sticky-action probability. Runs that differ in these go in separate tables."""
    limits = [f"{run.settings[key]:,.10g} {key}" for key in LIMITS if run.settings.get(key) is not None]
    return ", ".join([*limits, f"sticky actions {run.sticky_actions:g}"])


def _game(run: Records) -> str:
    """Return the name of the run's Atari game, or "" if it has none.

    A report imports none of the user's modules, so an id that they register is not recognised as a game.
    """
    spec = gymnasium.registry.get(run.settings["env.id"].removeprefix("ale_py:"))
    return spec.kwargs["game"] if spec and is_atari(spec) and run.sticky_actions is not None else ""
