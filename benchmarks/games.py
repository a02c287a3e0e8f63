"""Kuhn poker with its exact exploitability, and fixed opponents for PettingZoo's tic-tac-toe and Connect Four."""

import itertools
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

TURNS = ("", "p", "b", "pb")  # the passes and bets after which someone acts
STAKES = {"pp": 1, "bb": 2, "pbb": 2}  # of a showdown
FOLDS = {"bp": 1, "pbp": -1}  # what the first player then wins
THREES = [line for row in range(3) for line in (range(3 * row, 3 * row + 3), range(row, 9, 3))] + [(0, 4, 8), (2, 4, 6)]
ROWS, COLUMNS = 6, 7


def kuhn_payoff(cards: tuple[int, ...], history: str) -> int:
    """Return what the first player wins in a hand that has ended."""
    return FOLDS.get(history) or STAKES[history] * (1 if cards[0] > cards[1] else -1)


def kuhn_observation(card: int, history: str) -> np.ndarray:
    return np.array([*(card == each for each in range(3)), *(history == each for each in TURNS)], np.float32)


class Kuhn(AECEnv):
    """Kuhn poker: three cards, an ante of 1, and one bet of 1. Action 0 passes, and 1 bets or calls."""

    possible_agents = ("first", "second")

    def __init__(self) -> None:
        self._random = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Space:
        return spaces.Box(0, 1, (3 + len(TURNS),))

    def action_space(self, agent: str) -> spaces.Space:
        return spaces.Discrete(2)

    def observe(self, agent: str) -> np.ndarray:
        return kuhn_observation(self._cards[self.possible_agents.index(agent)], self._history)

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        self._random = self._random if seed is None else np.random.default_rng(seed)
        self._cards, self._history = tuple(self._random.permutation(3).tolist()), ""
        self.agents, self.agent_selection = list(self.possible_agents), "first"
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0.0), dict.fromkeys(self.agents, 0.0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos: dict[str, dict] = {agent: {} for agent in self.agents}

    def step(self, action: Any) -> None:
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            return
        self._history += "pb"[action]
        self.agent_selection = self.possible_agents[len(self._history) % 2]
        if self._history not in TURNS:
            won = kuhn_payoff(self._cards, self._history)
            self.rewards, self.terminations = {"first": won, "second": -won}, dict.fromkeys(self.agents, True)
            self._accumulate_rewards()


def exploitability(chance_of_betting: Callable[[int, str], float]) -> float:
    """Return what a best response wins against a strategy, which is given a card and a history, averaged over seats.

    It tries all 64 pure strategies of each seat. An equilibrium has 0.
    """
    theirs = {(card, history): chance_of_betting(card, history) for card in range(3) for history in TURNS}

    def value(chances: dict[tuple[int, str], float], cards: tuple[int, ...], history: str = "") -> float:
        if history not in TURNS:
            return kuhn_payoff(cards, history)
        bets = chances[cards[len(history) % 2], history]
        return bets * value(chances, cards, history + "b") + (1 - bets) * value(chances, cards, history + "p")

    def best_response(seat: int) -> float:
        own = [key for key in theirs if len(key[1]) % 2 == seat]
        tried = (theirs | dict(zip(own, bets, strict=True)) for bets in itertools.product((0, 1), repeat=len(own)))
        deals = list(itertools.permutations(range(3), 2))
        return max((-1) ** seat * sum(value(chances, cards) for cards in deals) / len(deals) for chances in tried)

    return (best_response(0) + best_response(1)) / 2


def _any_best(values: dict[int, int]) -> int:
    return int(np.random.choice([move for move, value in values.items() if value == max(values.values())]))


@cache
def _tictactoe_values(ours: frozenset[int], theirs: frozenset[int]) -> dict[int, int]:
    """Return the outcome of each move under perfect play: 1, 0 or -1."""
    return {
        cell: 1
        if any((ours | {cell}).issuperset(line) for line in THREES)
        else -max(_tictactoe_values(theirs, ours | {cell}).values(), default=0)
        for cell in range(9)
        if cell not in ours | theirs
    }


def perfect_tictactoe(observation: dict[str, np.ndarray]) -> int:
    """Play perfectly, and choose at random among equal moves."""
    planes = observation["observation"].reshape(9, 2).T
    return _any_best(_tictactoe_values(*(frozenset(np.flatnonzero(plane).tolist()) for plane in planes)))


def _has_four(discs: int) -> bool:
    """Look for four in a row in a bitboard that has each column from the bottom up, and then a bit that stays 0."""
    return any((pairs := discs & discs >> step) & pairs >> 2 * step for step in (1, ROWS, ROWS + 1, ROWS + 2))


def _connect_four_values(ours: int, theirs: int, plies: int) -> dict[int, int]:
    """Return each legal column's outcome as far as `plies` moves ahead show it. A sooner win or loss counts more."""
    values = {}
    for column in range(COLUMNS):
        bottom = 1 << column * (ROWS + 1)
        if disc := ((ours | theirs) + bottom) & (2**ROWS - 1) * bottom:
            won = _has_four(ours | disc)
            replies = {} if won or plies == 1 else _connect_four_values(theirs, ours | disc, plies - 1)
            values[column] = plies if won else -max(replies.values(), default=0)
    return values


def _search(observation: dict[str, np.ndarray], plies: int) -> int:
    ours, theirs = (
        sum(1 << int(column) * (ROWS + 1) + ROWS - 1 - int(row) for row, column in np.argwhere(plane))
        for plane in np.moveaxis(observation["observation"], 2, 0)
    )
    return _any_best(_connect_four_values(ours, theirs, plies))


def win_or_block(observation: dict[str, np.ndarray]) -> int:
    """Play Connect Four: win if it can, else avoid losing at the next move, and else play at random."""
    return _search(observation, 2)


def four_plies(observation: dict[str, np.ndarray]) -> int:
    """Play Connect Four by a full search of four moves for wins and losses, with ties broken at random."""
    return _search(observation, 4)
