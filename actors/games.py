"""Copies of a PettingZoo environment as rows: one for each agent in each copy.

A row's transition runs from its action to its next news, which in a turn-based game comes after the others have moved.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from brickyard.actors.checked import CheckedEnvironments, numbers_in
from brickyard.actors.grouping import Policies, group_agents
from brickyard.actors.gymnasium_spaces import BareSpaces, describe
from brickyard.actors.making import make_gymnasium, time_limit_to_add
from brickyard.actors.masks import MASK_KEY, has_mask_key
from brickyard.actors.pettingzoo_turns import News, TurnBased, as_turns
from brickyard.actors.time_step import Seed, TimeStep
from brickyard.core.agents import Agents
from brickyard.core.errors import BadInput
from brickyard.core.settings import MAX_ROWS, EnvSettings
from brickyard.core.spaces import Spaces
from brickyard.core.stalls import calls_the_environment

MOST_STATE_NUMBERS = 4096  # a larger `state()` is most likely a picture, and a central critic does without it


@dataclass
class Game:
    """One game in one copy. Agents are numbered by their *seats*, which are their places in `possible_agents`."""

    copy: int
    returns: dict[int, float] = field(default_factory=dict)  # of each agent that has had news
    infos: dict[int, Any] = field(default_factory=dict)  # the latest of each
    length: int = 0
    truncated: bool = False
    state: np.ndarray | None = None  # the latest, if the frames have one
    to_act: dict[int, News] = field(default_factory=dict)
    resting: dict[int, News] = field(default_factory=dict)  # those in a parallel game whose masks allow nothing
    owed: dict[int, float] = field(default_factory=dict)  # for each agent that has acted, its reward since

    def score(self, seats: Iterable[int]) -> float:
        """Return the mean return of those agents in these seats that took part, or 0 if none did."""
        returns = [self.returns[seat] for seat in seats if seat in self.returns]
        return math.fsum(returns) / max(len(returns), 1)

    def points(self, seats: Sequence[int]) -> float:
        """Return 1 if the agents in these seats earned more than the others on average, 0 if less, and else 0.5."""
        ours, theirs = self.score(seats), self.score(seat for seat in self.returns if seat not in seats)
        return 0.5 if math.isclose(ours, theirs) else float(ours > theirs)


class Games(CheckedEnvironments):
    """Several copies of a game, which all take one step at a time, and start again when they end.

    `step` takes an action for every row, and plays those of the rows that are `to_act`. In its result a row has `acted`
    once its transition is complete. Until then the row's observation stays the one on which it acted.
    """

    batched = True
    agents: Agents

    def __init__(
        self,
        first: Any,
        settings: EnvSettings,
        count: int,
        info_keys: Sequence[str],
        like: Spaces | None,
        **kwargs: Any,
    ) -> None:
        """Take over the `first` copy, and make the others. The agents are grouped into policies as in `like`."""
        super().__init__(settings, info_keys)
        self._own(first)
        with self._closing as opening:
            self._ids = list(getattr(first, "possible_agents", ()))
            self._seats = {agent: seat for seat, agent in enumerate(self._ids)}
            if not self._ids or len(set(map(str, self._ids))) < len(self._ids):
                raise BadInput(f"{self._id} must list every agent that can take part, once, in possible_agents")
            self.rows = self.rows_of(count)
            for _ in range(count - 1):
                self._own(make_gymnasium(settings, **kwargs))
            self._copies = [as_turns(env, self._id) for env in self.envs]
            self._takes_turns = isinstance(self._copies[0], TurnBased)
            self._describe()
            theirs = like.agents if like and like.agents and like.agents.names == tuple(self._own_spaces) else None
            named = theirs and {
                name: theirs.policies[at] for name, at in zip(theirs.names, theirs.policy_of, strict=True)
            }
            self.arrange(named or "auto", bool(theirs and theirs.state_size))
            self._closing = opening.pop_all()
        self.most_steps = time_limit_to_add(replace(settings, kwargs=settings.kwargs | kwargs)) or math.inf
        self.playing: list[Game] = []
        self.finished: list[Game] = []  # those that the last step ended

    def rows_of(self, copies: int) -> int:
        """Return how many rows this many copies of the game have, and refuse too many."""
        if copies * len(self._ids) > MAX_ROWS:
            raise BadInput(f"actors.envs times the game's {len(self._ids):,} agents must be at most {MAX_ROWS:,}")
        return copies * len(self._ids)

    def _own(self, env: Any) -> None:
        """Games are not counted among the open copies, so that none is ever moved to a helper process."""
        self.envs.append(env)
        self._closing.callback(env.close)

    @calls_the_environment
    def _describe(self) -> None:
        """Find each agent's spaces, and the size of the game's state. Both may take a reset to show."""
        first, news = self.envs[0], list(self._copies[0].reset(0))
        in_info = any(isinstance(each.info, Mapping) and MASK_KEY in each.info for each in news)
        self._own_spaces: dict[str, Spaces] = {}
        for agent in self._ids:
            alone = BareSpaces(first.observation_space(agent), first.action_space(agent))
            own, source = describe(alone, f"{agent} in {self._id}"), "key" if has_mask_key(alone) else "info" * in_info
            self._own_spaces[str(agent)] = own.masked(source) if source and self._uses_masks and not own.bounds else own
        self._state_numbers = 0
        with suppress(NotImplementedError, AttributeError, TypeError, ValueError):
            self._state_numbers = size if (size := np.array(first.state(), float).size) <= MOST_STATE_NUMBERS else 0

    def arrange(self, policies: Policies, with_state: bool) -> None:
        """Group the agents into policies, and say whether their frames begin with the game's state. Then reset."""
        together = sum(math.prod(own.unmasked.frame_shape) for own in self._own_spaces.values())
        state_size = (self._state_numbers or together * (together <= MOST_STATE_NUMBERS)) * with_state
        self.agents = agents = group_agents(self._own_spaces, policies, state_size, self._takes_turns)
        self.spaces = agents.joined
        self._places = [
            (
                agents.spaces[policy],
                agents.spaces[policy].unmasked,
                agents.observation_of(policy),
                agents.mask_of(policy),
            )
            for policy in agents.policy_of
        ]
        self._blank = np.tile(list(map(agents.blank_frame, agents.policy_of)), (len(self._copies), 1))
        self._observations, self.to_act = self._blank.copy(), np.zeros(self.rows, bool)

    def exact_numbers(self) -> np.ndarray:
        return self._observations[0].astype(np.float64)

    def info_names(self) -> list[str]:
        return list(self.info_of((self.finished or self.playing)[0]))

    def info_of(self, game: Game) -> dict[str, float]:
        """Return the numbers in the agents' last infos, each as the mean over the agents that have it."""
        found = list(map(numbers_in, game.infos.values()))
        keys = dict.fromkeys(key for each in found for key in each)
        return {key: float(np.mean([each[key] for each in found if key in each])) for key in keys}

    def reset(self, seed: Seed) -> np.ndarray:
        first = seed[0] if isinstance(seed, list) else seed
        self.playing = [self._begin(copy, None if first is None else first + copy) for copy in range(len(self._copies))]
        return self._finite(self._observations.copy())

    def restart(self, rows: np.ndarray) -> np.ndarray:
        return self.reset(None)

    def step(
        self, actions: np.ndarray, which: np.ndarray | None = None, given: Mapping[int, Any] | None = None
    ) -> TimeStep:
        """`given` may have actions in the environment's own form, by row, which replace those in `actions`."""
        legal = [own.legal(actions[:, : own.actions] if own.bounds else actions) for own in self.agents.spaces]
        sendable = [each.tolist() if each.ndim == 1 and each.dtype == np.int64 else each for each in legal]
        if self.spaces.masks and not given and self.to_act.any():
            masks = self._observations[self.to_act, -self.spaces.outputs :]
            if not self.spaces.allows(masks, actions[self.to_act]).all():
                raise BadInput(f"the policy chose an action that the mask of {self._id} forbids")
        flags = (np.zeros(self.rows, bool) for _ in range(4))
        rewards, infos = np.zeros(self.rows), np.full((self.rows, len(self._info_keys)), np.nan)
        result = TimeStep(self._observations, self._blank.copy(), rewards, rewards, *flags, infos)  # type: ignore[call-arg]
        self.finished = []
        for game in self.playing:
            self._play(game, sendable, given or {}, result)
        for game in self.finished:
            self.playing[game.copy] = self._begin(game.copy)
        self._check_finite_rewards(rewards, rewards)
        return result._replace(observations=self._finite(self._observations.copy()), frames=self._finite(result.frames))

    @calls_the_environment
    def _begin(self, copy: int, seed: int | None = None) -> Game:
        game = Game(copy)
        self._hear(game, self._copies[copy].reset(seed), None)
        if not game.to_act:
            raise BadInput(f"{self._id} has no agent that can act after a reset")
        return game

    @calls_the_environment
    def _play(self, game: Game, actions: list[Any], given: Mapping[int, Any], result: TimeStep) -> None:
        """Take one step in one game, and enter the transitions that this completes in the `result`."""
        first, policy_of, copy = game.copy * len(self._ids), self.agents.policy_of, self._copies[game.copy]
        moves = {}
        for seat in (*game.to_act, *game.resting):
            moves[self._ids[seat]] = given.get(first + seat, actions[policy_of[seat]][first + seat])
        game.owed |= dict.fromkeys(game.to_act, 0.0)
        game.length += 1
        self._hear(game, copy.step(moves), result)
        if not (game.to_act or game.resting):
            for seat in list(game.owed):  # agents that a turn-based game dropped with no last turn
                self._complete(game, seat, None, True, False, result)
            self.finished.append(game)

    def _hear(self, game: Game, news: Iterable[News], result: TimeStep | None) -> None:
        """Read all the news of one step or reset, and note who is to act next."""
        first, copy = game.copy * len(self._ids), self._copies[game.copy]
        is_cut_off = result is not None and game.length >= self.most_steps
        frames: dict[int, Any] = {}
        game.to_act, game.resting = {}, {}
        heard = [self._read(game, each._replace(truncated=True) if is_cut_off else each, frames) for each in news]
        if is_cut_off and isinstance(copy, TurnBased):
            waiting = (agent for agent in copy.env.agents if self._seats[agent] not in frames)
            heard += [self._read(game, copy.unheard(agent), frames) for agent in waiting]
        game.state = state = self._state(game, frames) if self.agents.state_size else None
        self.to_act[first : first + len(self._ids)] = False
        for seat, terminated, truncated in heard:
            if (frame := frames[seat]) is not None and state is not None:
                frame[: len(state)] = state
            if result is not None and seat in game.owed and seat not in game.resting:
                self._complete(game, seat, frame, terminated, truncated, result)
            if seat in game.to_act:
                self._observations[first + seat], self.to_act[first + seat] = frame, True

    def _read(self, game: Game, news: News, frames: dict[int, Any]) -> tuple[int, bool, bool]:
        """Credit one agent's reward, and put its frame in `frames`. Return its seat, and whether and how it is done."""
        if (seat := self._seats.get(news.agent)) is None:
            raise BadInput(f"{self._id} has an agent {news.agent!r} that is not among its possible_agents")
        reward, game.infos[seat] = self._number("reward", news.reward), news.info
        terminated, truncated = self._flag("terminated", news.terminated), self._flag("truncated", news.truncated)
        game.returns[seat] = game.returns.get(seat, 0.0) + reward
        if seat in game.owed:
            game.owed[seat] += reward
        game.truncated = bool(truncated and not terminated)
        is_done = bool(terminated or truncated)
        frames[seat], can_act = (None, False) if is_done and news.observation is None else self._frame(seat, news)
        if not is_done and (can_act or not self._takes_turns):
            (game.to_act if can_act else game.resting)[seat] = news
        elif not is_done:
            raise self._empty_mask()
        return seat, bool(terminated), bool(truncated)

    def _frame(self, seat: int, news: News) -> tuple[np.ndarray, bool]:
        """Return an agent's frame, as yet with no state, and whether its mask allows anything."""
        own, plain, observation, mask = self._places[seat]
        frame = self._blank[seat].copy()
        frame[observation] = self._as_frames(news.observation, plain=plain).ravel()
        if not own.masks:
            if not own.bounds:
                self._refuse_late_masks(news.info)
            return frame, True
        given = (news.observation if own.masks.source == "key" else news.info or {}).get(MASK_KEY)
        if given is None or news.terminated:
            return frame, True
        try:
            allowed = own.as_mask(given)
        except (TypeError, ValueError) as error:
            raise self._bad_mask(error) from error
        if can_act := bool(allowed.any()):
            frame[mask] = allowed
        return frame, can_act

    def _state(self, game: Game, frames: dict[int, Any]) -> np.ndarray:
        """Return the game's state, or else the observations of all its agents, with zeros for those that are absent."""
        copy = self._copies[game.copy]
        if self._state_numbers:
            is_over = not copy.env.agents and game.state is not None  # and its state may have gone with its agents
            with suppress(*[Exception] * is_over):
                if (state := np.ravel(copy.env.state())).size == self._state_numbers:
                    return state
            if is_over and game.state is not None:
                return game.state
            raise BadInput(
                f"the state() of {self._id} had {self._state_numbers:,} numbers and now has {state.size:,}; "
                "give it one size, or set agents.central_critic = false"
            )
        parts = []
        for seat, (_, plain, observation, _) in enumerate(self._places):
            frame = frames.get(seat)
            if frame is None and isinstance(copy, TurnBased) and self._ids[seat] in copy.env.agents:
                parts.append(self._as_frames(copy.env.observe(self._ids[seat]), plain=plain).ravel())
            else:
                parts.append((self._blank[seat] if frame is None else frame)[observation])
        return np.concatenate(parts)

    def _complete(self, game: Game, seat: int, frame: Any, terminated: bool, truncated: bool, result: TimeStep) -> None:
        """Enter an agent's transition in the result. With no last frame, a time limit bootstraps from its first."""
        row = game.copy * len(self._ids) + seat
        result.frames[row] = self._observations[row] if frame is None else frame
        result.rewards[row], result.acted[row] = game.owed.pop(seat), True
        if terminated or truncated:
            result.ended[row], result.terminal[row], result.truncated[row] = True, terminated, not terminated
