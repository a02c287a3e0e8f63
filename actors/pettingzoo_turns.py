"""PettingZoo's two interfaces as one: after a reset or a step, a game has *news* for some of its agents."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from brickyard.core.errors import BadInput

MOST_FAREWELLS = 2**16  # steps of finished agents in a row, after which a game is taken to be stuck


class News(NamedTuple):
    """What one agent learns: its reward since its last news, and what it now sees. Unless it is done, it acts next."""

    agent: Any
    observation: Any  # None if it left the game without a last one
    reward: Any
    terminated: Any
    truncated: Any
    info: Any


def is_game(env: Any) -> bool:
    """Return whether an object is a PettingZoo environment, without importing that extra."""
    zoo = sys.modules.get("pettingzoo")
    return zoo is not None and isinstance(env, zoo.AECEnv | zoo.ParallelEnv)


class TurnBased:
    """A game with the AEC interface, in which one agent acts at a time."""

    def __init__(self, env: Any, env_id: str) -> None:
        self.env, self._id = env, env_id

    def reset(self, seed: int | None) -> Iterator[News]:
        self.env.reset(seed=seed)
        return self._until_a_turn()

    def step(self, actions: dict[Any, Any]) -> Iterator[News]:
        """Play the actions of the agents that had news and were not done. Each news must be read before the next."""
        self.env.step(*actions.values())
        return self._until_a_turn()

    def unheard(self, agent: Any) -> News:
        """Return the news that an agent would get if the game were cut off now."""
        return News(agent, self.env.observe(agent), self.env._cumulative_rewards[agent], False, True, {})

    def _until_a_turn(self) -> Iterator[News]:
        for _ in range(MOST_FAREWELLS):
            if not self.env.agents:
                return
            yield (news := News(self.env.agent_selection, *self.env.last()))
            if not (news.terminated or news.truncated):
                return
            self.env.step(None)
        raise BadInput(f"{self._id} keeps {news.agent!r} after its end: step must begin with _was_dead_step for it")


class Simultaneous:
    """A game with the parallel interface, in which all agents act at once. The methods are those of `TurnBased`."""

    def __init__(self, env: Any, env_id: str) -> None:
        self.env, self._id = env, env_id

    def reset(self, seed: int | None) -> Iterator[News]:
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise BadInput(f"the reset of {self._id} must return the pair (observations, infos)")
        return self._news({}, result[0], {}, {}, {}, result[1])

    def step(self, actions: dict[Any, Any]) -> Iterator[News]:
        result = self.env.step(actions)
        if not (isinstance(result, tuple) and len(result) == 5 and all(isinstance(each, Mapping) for each in result)):
            raise BadInput(
                f"the step of {self._id} must return five dicts by agent: "
                "observations, rewards, terminations, truncations and infos"
            )
        return self._news(actions, *result)

    def _news(self, acted: dict, seen: dict, rewards: dict, ends: dict, cuts: dict, infos: Any) -> Iterator[News]:
        playing = dict.fromkeys(self.env.agents)
        for agent in acted | playing | rewards:
            truncated, info = cuts.get(agent, False), (infos or {}).get(agent, {})
            terminated = ends.get(agent, False) or (agent not in playing and not truncated)
            if agent not in seen and not (terminated or truncated):
                raise BadInput(f"{self._id} gave no observation for {agent!r}, which is among its agents")
            yield News(agent, seen.get(agent), rewards.get(agent, 0), terminated, truncated, info)


def as_turns(env: Any, env_id: str) -> TurnBased | Simultaneous:
    """Wrap a PettingZoo environment. An AEC one that says it `is_parallelizable` is played as a parallel one."""
    import pettingzoo.utils  # an extra, which whoever made the environment has

    if isinstance(env, pettingzoo.ParallelEnv):
        return Simultaneous(env, env_id)
    if getattr(env, "metadata", {}).get("is_parallelizable"):
        return Simultaneous(pettingzoo.utils.aec_to_parallel(env), env_id)
    return TurnBased(env, env_id)
