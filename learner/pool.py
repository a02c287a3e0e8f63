"""The pool of past policies for self-play, with the present policy's Elo rating against them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from brickyard.core.reports import PoolGame
from brickyard.core.settings import AgentSettings
from brickyard.networks.weights import JOINED_AT, OPPONENT, take_prefixed, with_prefix

PREFIX = "pool:"  # in a checkpoint
RECENT_GAMES = 2000  # the results of about this many games are remembered
PRIOR_GAMES = 4.0  # what the ratings predict counts as so many games, so that a few results decide little
LEAST_WEIGHT = 0.01  # a policy that always loses is still met now and then, lest the answer to it be forgotten


def expected_points(lead: np.ndarray | float) -> np.ndarray:
    """Return the points that a player expects of a game, given its lead in Elo rating. 400 gives odds of 10 to 1."""
    return (1 + np.tanh(np.log(10) * lead / 800)) / 2


def performance_rating(ratings: np.ndarray, games: np.ndarray, points: float) -> float:
    """Return the rating at which so many `games` against each of the `ratings` are expected to give the `points`."""
    low, high = ratings.min() - 4000, ratings.max() + 4000
    while high - low > 0.01:
        middle = (low + high) / 2
        low, high = (middle, high) if games @ expected_points(middle - ratings) < points else (low, middle)
    return float(low + high) / 2


@dataclass
class Member:
    """A past policy, with the present one's recent results against it."""

    tensors: dict[str, Tensor]
    rating: float  # as of when it joined
    games: float = 0.0
    points: float = 0.0


class Pool:
    """Keeps up to `agents.pool_size` past policies, and offers the actors one at a time.

    Those that still win are offered more often (prioritised fictitious self-play, Vinyals et al. 2019). The first
    member is the untrained policy, whose rating is 0.
    """

    def __init__(self, settings: AgentSettings, random: np.random.Generator) -> None:
        self._settings, self._random = settings, random
        self.members: dict[int, Member] = {}  # by the step at which each joined, oldest first
        self.rating = 0.0

    def hear(self, games: Iterable[PoolGame]) -> None:
        """Count the results of some games, and bring the rating up to date."""
        known = [game for game in games if game.opponent in self.members]
        if not known:
            return
        members, kept = list(self.members.values()), (1 - 1 / RECENT_GAMES) ** len(known)
        for member in members:
            member.games, member.points = kept * member.games, kept * member.points
        for opponent, points in known:
            self.members[opponent].games += 1
            self.members[opponent].points += points
        ratings, counts = np.array([(self.rating, PRIOR_GAMES), *((each.rating, each.games) for each in members)]).T
        self.rating = performance_rating(ratings, counts, PRIOR_GAMES / 2 + sum(each.points for each in members))

    def is_due(self, steps: int) -> bool:
        return not self.members or steps - max(self.members) >= self._settings.pool_every_steps

    def add(self, steps: int, tensors: Mapping[str, Tensor]) -> None:
        """Add the present policy. In a full pool it takes the place of the one that it beats most surely."""
        while len(self.members) >= (self._settings.pool_size or 1):
            del self.members[list(self.members)[self._shares_won().argmax()]]
        copies = {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}
        self.members[steps] = Member(copies, self.rating)

    def offer(self) -> dict[str, Tensor]:
        """Draw an opponent, and return the tensors that bring it to the actors with the published weights."""
        weights = (1 - self._shares_won()) ** 2 + LEAST_WEIGHT
        steps = list(self.members)[self._random.choice(len(weights), p=weights / weights.sum())]
        return with_prefix(OPPONENT, self.members[steps].tensors | {JOINED_AT: torch.tensor(steps)})

    def state(self) -> dict[str, Tensor]:
        table = [(steps, each.rating, each.games, each.points) for steps, each in self.members.items()]
        state = {"table": torch.tensor(table, dtype=torch.float64), "rating": torch.tensor(self.rating)}
        for steps, member in self.members.items():
            state |= with_prefix(f"{steps}:", member.tensors)
        return with_prefix(PREFIX, state)

    def restore(self, state: dict[str, Tensor]) -> None:
        """Take over what `state` gave, without its prefix."""
        self.rating = float(state["rating"])
        self.members = {
            int(steps): Member(take_prefixed(f"{int(steps)}:", state), *record)
            for steps, *record in state["table"].tolist()
        }

    def _shares_won(self) -> np.ndarray:
        """Return the share of the points that the present policy takes from each member."""
        ratings, games, points = np.array([(each.rating, each.games, each.points) for each in self.members.values()]).T
        return (points + PRIOR_GAMES * expected_points(self.rating - ratings)) / (games + PRIOR_GAMES)
