"""Deciding that a run has reached `stop_at_score`."""

import itertools
import math
from collections.abc import Callable
from contextlib import closing
from statistics import fmean
from typing import NamedTuple

import numpy as np

from brickyard.core.errors import described
from brickyard.reports.evaluation import Episode
from brickyard.runs.metrics import Totals
from brickyard.training.evaluator import Evaluator, Snapshot

PROMISING_EPISODES = 3
EPISODES_TO_GIVE_UP = 20
STANDARD_ERRORS = 3


class Solution(NamedTuple):
    snapshot: Snapshot
    episodes: list[Episode]


class EarlyStopping:
    """Decides by evaluations, for which good training scores are only the cue.

    An evaluation's mean must clear the target by three standard errors, because the best of many tries is otherwise a
    lucky one. That cannot allow for a failure which the evaluation never met. So it also goes on until a failure as bad
    as training's worst would have shown, if it were frequent enough to matter, or until it is as long as training was.
    """

    def __init__(
        self, target: float, totals: Totals, evaluator: Evaluator, warn: Callable[[str], None], cued: bool = True
    ) -> None:
        """Unless it is `cued` by training scores, it evaluates for a tenth as many steps as are played in training."""
        self._target, self._cued = target, cued
        self._totals = totals
        self._evaluator = evaluator
        self._warn = warn
        self._tried_at_steps = self._cost_steps = 0
        self.solution: Solution | None = None  # the evaluation that passed
        self.cancelled = False  # set from any thread to cut an evaluation short

    def is_due(self) -> bool:
        """Return whether to evaluate now. On the cue of one good episode, that takes no more steps than training."""
        totals = self._totals
        scores = [episode.score for episode in totals.recent_episodes[-PROMISING_EPISODES:]]
        if not self._cued:
            return (
                totals.updates > 0 and (totals.steps or totals.updates) - self._tried_at_steps >= 10 * self._cost_steps
            )
        if not totals.updates or not scores or max(scores) < self._target:
            return False
        return totals.steps - self._tried_at_steps >= self._cost_steps / (10 if fmean(scores) >= self._target else 1)

    def confirm(self, snapshot: Snapshot) -> float | None:
        """Evaluate a policy, and return its mean score if it passes."""
        episodes: list[Episode] = []
        try:
            passed = self._passes(snapshot, episodes)
        except Exception as error:  # the environment's; if it is no fluke, the actors will meet it and end the run
            self._warn(f"an evaluation for stop_at_score failed: {described(error)}")
            self._tried_at_steps = self._cost_steps = snapshot.position
            return None
        self._tried_at_steps, self._cost_steps = snapshot.position, sum(episode.length for episode in episodes)
        if not passed:
            return None
        self.solution = Solution(snapshot, episodes)
        return fmean(episode.score for episode in episodes)

    def _passes(self, snapshot: Snapshot, episodes: list[Episode]) -> bool:
        """Play as many `episodes` as the verdict needs, adding each to that list."""
        for round_ in itertools.count():
            with closing(self._evaluator.play_now(snapshot, round_)) as playing:
                for ended in playing:
                    episodes += ended
                    may_give_up = ended and not round_ and len(episodes) >= EPISODES_TO_GIVE_UP
                    if self.cancelled or (may_give_up and fmean(each.score for each in episodes) < self._target):
                        return False
            scores = np.array([episode.score for episode in episodes])
            margin = STANDARD_ERRORS * scores.std(ddof=1) / math.sqrt(len(scores)) if len(scores) > 1 else 0
            if scores.mean() - margin < self._target:
                return False
            if self._is_sure(snapshot, episodes):
                break
        return True

    def _is_sure(self, snapshot: Snapshot, episodes: list[Episode]) -> bool:
        """By the rule of three: what has not happened in N episodes most likely has a chance of under 3 / N."""
        mean, lowest = fmean(episode.score for episode in episodes), self._totals.lowest_score
        unseen_loss = 0 if lowest is None else 3 * (mean - lowest) / len(episodes)
        return mean - unseen_loss >= self._target or sum(episode.length for episode in episodes) >= snapshot.card.steps
