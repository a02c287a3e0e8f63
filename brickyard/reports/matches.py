"""Evaluating a policy for several agents: in every seat at once, or in each seat in turn against an opponent."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from brickyard.actors.games import Game, Games
from brickyard.actors.masks import MASK_KEY
from brickyard.actors.pettingzoo_turns import News
from brickyard.core.agents import Agents
from brickyard.core.errors import BadInput
from brickyard.core.user_code import given_what_it_takes, import_object
from brickyard.networks.policies import Exploration, Policy
from brickyard.runs.trained_policy import open_policy

RANDOM = "random"


class Opponent(NamedTuple):
    """A player of the other seats. If `act` is None it plays at random."""

    name: str
    act: Callable[[News, Any], Any] | None = None  # gives an action, from an agent's news and its mask
    reset: Callable[[], None] = lambda: None  # is called before each game


def find_opponent(name: str, agents: Agents | None, trust: bool = False, seed: int = 0) -> Opponent:
    """Return the opponent that a value of `evaluation.against` names, for a game with these agents."""
    if not agents or len(agents.names) < 2:
        raise BadInput(f"an opponent ({name}) needs a PettingZoo environment with several agents")
    if name == RANDOM:
        return Opponent(name)
    if Path(name).exists():
        policy = open_policy(Path(name), trust, "trust it, or give its run's folder,")
        if not (theirs := policy.card.spaces.agents) or _by_name(theirs) != _by_name(agents):
            raise BadInput(f"{name} cannot be the opponent: it is for {policy.card.spaces}, not {agents.joined}")
        policy.seed(seed)
        sample = policy.card.evaluation.sample
        return Opponent(
            name,
            lambda news, mask: policy.act(news.observation, sample=sample, mask=mask, agent=news.agent),
            policy.reset,
        )
    if ":" not in name or not callable(rule := import_object(name)):
        raise BadInput(f"the opponent {name!r} should be `random`, a run, a policy file or module:function")
    call = given_what_it_takes(rule)
    return Opponent(name, lambda news, mask: call(news.observation, agent=news.agent, mask=mask, info=news.info))


def _by_name(agents: Agents) -> dict[str, Any]:
    return {name: agents.spaces[policy] for name, policy in zip(agents.names, agents.policy_of, strict=True)}


def play_game(
    games: Games, observations: np.ndarray, policy: Policy, seats: list[int], opponent: Opponent, how: Exploration
) -> Iterator[Game | None]:
    """Play one game in one copy, with the policy in these seats, and keep `observations` up to date.

    It yields None after each step but the last, and then the game.
    """
    ours = np.isin(np.arange(games.rows), seats)
    states = np.zeros((games.rows, policy.state_size), np.float32)
    opponent.reset()
    while True:
        actions = games.spaces.random_actions(observations, how.random)
        if len(rows := np.flatnonzero(games.to_act & ours)):
            step = policy.step(observations[rows], states[rows], how)
            actions[rows] = step.actions
            states[rows] = 0 if step.state is None else step.state
        theirs = {seat: news for seat, news in games.playing[0].to_act.items() if opponent.act and not ours[seat]}
        given = {seat: _checked_move(games, seat, news, opponent) for seat, news in theirs.items()}
        result = games.step(actions, given=given)
        observations[:], states[result.ended] = result.observations, 0
        yield games.finished[0] if games.finished else None
        if games.finished:
            return


def _checked_move(games: Games, seat: int, news: News, opponent: Opponent) -> Any:
    """Return the opponent's action. An illegal one is refused, as it would hand the policy a win it has not earned."""
    assert opponent.act
    own = games.agents.spaces[games.agents.policy_of[seat]]
    mask = own.masks and (news.observation if own.masks.source == "key" else news.info or {}).get(MASK_KEY)
    action = opponent.act(news, mask)
    if own.bounds:
        return action
    if not games.envs[0].action_space(news.agent).contains(action) or (
        mask is not None and not own.allows(own.as_mask(mask), np.ravel(action) - own.first_actions)
    ):
        raise BadInput(f"the opponent {opponent.name} chose {action!r} for {news.agent}, which is not a legal action")
    return action
