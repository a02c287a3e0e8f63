"""Who plays in each seat of an actor's games: the policy that learns, or a past one from the pool."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from brickyard.actors.games import Game, Games
from brickyard.actors.time_step import TimeStep
from brickyard.core.blocks import action_column
from brickyard.core.reports import PoolGame, episode_dtype
from brickyard.core.spec import RunSpec
from brickyard.networks.exploration import Epsilons
from brickyard.networks.policies import Exploration, Policy, Step
from brickyard.networks.weights import JOINED_AT

LEARNER = 0
OPPONENTS = (1, 2)  # one takes the new games, while the other finishes its own


class Seating:
    """Chooses the actions of an actor's games, and keeps their scores.

    It stands in for the actor's policy and its `Scoreboard`. Each policy plays all its seats in one batch, and an
    opponent stays the same for a whole game.
    """

    def __init__(self, spec: RunSpec, games: Games, policy: Policy, make_policy: Callable[[], Policy]) -> None:
        self._games, self._settings = games, spec.settings
        self._has_pool = spec.has_pool
        self._policies = [policy, *(make_policy() for _ in OPPONENTS if spec.has_pool)]
        self._joined_at: dict[int, int] = {}  # of the opponents that have been loaded, with the latest last
        self._players = np.full((games.rows // spec.rows_per_copy, spec.rows_per_copy), LEARNER)
        self._learns = np.ones(games.rows, bool)  # whose transitions the latest step may have completed
        self._random = np.random.default_rng(0)
        columns = {each.name: np.zeros((games.rows, *each.shape), each.dtype) for each in spec.columns}
        _, dtype, shape = action_column(spec.spaces)
        # Each row's latest step, which is held until its transition is complete.
        self._held = Step(np.zeros((games.rows, *shape), dtype), columns, np.zeros((games.rows, spec.state_size), "f4"))
        self._episodes: list[tuple] = []
        self._pool_games: list[PoolGame] = []

    def offer(self, opponent: dict[str, Tensor]) -> None:
        """Take a past policy for the games to come, unless both places for one are still in use."""
        idle = [place for place in OPPONENTS if place not in self._players]
        if opponent and idle:
            self._joined_at.pop(idle[0], None)
            self._joined_at[idle[0]] = int(opponent.pop(JOINED_AT))
            self._policies[idle[0]].network.load_state_dict(opponent)

    def step(self, observations: np.ndarray, states: np.ndarray, exploration: Exploration) -> Step:
        """Choose for the rows that are to act, and return every row's latest step."""
        held, players, self._random = self._held, self._players.ravel(), exploration.random
        for place, policy in enumerate(self._policies):
            if len(rows := np.flatnonzero(self._games.to_act & (players == place))):
                own = exploration._replace(epsilon=np.take(exploration.epsilon, rows))
                step = policy.step(observations[rows], states[rows], own)
                held.actions[rows] = step.actions
                for name, column in held.columns.items():
                    column[rows] = step.columns[name]
                if held.state is not None and step.state is not None:
                    held.state[rows] = step.state
        self._learns = players == LEARNER
        return held

    def to_learn_from(self, result: TimeStep) -> TimeStep:
        """Leave the opponents' transitions out of a step's result."""
        return result._replace(acted=result.acted & self._learns, ended=result.ended & self._learns)

    def count(self, rows: object, result: TimeStep, epsilons: Epsilons, at_step: int) -> None:
        """Score the games that the latest step ended, and fill the seats of those that follow them."""
        for game in self._games.finished:
            players = self._players[game.copy]
            ours, row = np.flatnonzero(players == LEARNER).tolist(), game.copy * len(players)
            # Against itself a policy scores nothing in a zero-sum game, so only the games against a pool count.
            scored = epsilons.scored[row] and (len(ours) < len(players) or not self._has_pool)
            own = game.score(ours), game.length, epsilons.values[row], scored, game.truncated
            self._episodes.append((*own, at_step, self._numbers(game)))
            if len(ours) < len(players):
                self._pool_games.append(PoolGame(self._joined_at[players.max()], game.points(ours)))
            self._seat(players)

    def forget(self, rows: np.ndarray) -> None:
        """Do nothing, as a game that starts again has new scores of its own."""

    def take(self) -> np.ndarray:
        """Return the games that have ended since the last call, oldest first."""
        episodes, self._episodes = self._episodes, []
        return np.array(episodes, episode_dtype(len(self._settings.metrics.info_keys)))

    def take_pool_games(self) -> list[PoolGame]:
        games, self._pool_games = self._pool_games, []
        return games

    def _seat(self, players: np.ndarray) -> None:
        """Fill one game's seats. Against the pool, the learner takes those of one of its policies, or else one seat."""
        players[:] = LEARNER
        if self._joined_at and self._random.random() < self._settings.agents.pool_share:
            agents = self._games.agents
            sides = np.array(agents.policy_of) if len(agents.policies) > 1 else np.arange(len(players))
            players[sides != self._random.choice(sides)] = next(reversed(self._joined_at))

    def _numbers(self, game: Game) -> list[float]:
        keys = self._settings.metrics.info_keys
        found = self._games.info_of(game) if keys else {}
        return [found.get(key, np.nan) for key in keys]
