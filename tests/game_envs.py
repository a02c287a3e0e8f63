"""Small PettingZoo games whose right results are known."""

from typing import ClassVar

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from pettingzoo import AECEnv, ParallelEnv


class Scripted(AECEnv):
    """Plays a script of turns. Each has the mover, the rewards that follow, and who then leaves or joins.

    An observation is the number of turns played and the agent's seat.
    """

    possible_agents = ("a", "b", "c")
    SCRIPT = (
        ("a", {"b": 0.5}, "", ""),
        ("b", {"a": 1, "b": 2}, "", "c"),
        ("b", {"a": 4, "c": 8}, "", ""),
        ("c", {"b": 16}, "b", ""),
        ("a", {"a": 32, "c": 64}, "ac", ""),
    )

    def __init__(self, time_limit=False):
        self.time_limit = time_limit

    def observation_space(self, agent):
        return Box(0, 9, (2,))

    def action_space(self, agent):
        return Discrete(9)

    def observe(self, agent):
        return np.float32([self.turn, "abc".index(agent)])

    def reset(self, seed=None, options=None):
        self.turn, self.agents, self.agent_selection = 0, [], "a"
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations, self.infos = {}, {}, {}, {}, {}
        self.join("ab")

    def join(self, agents):
        for agent in agents:
            self.agents.append(agent)
            self.rewards[agent] = self._cumulative_rewards[agent] = 0
            self.terminations[agent] = self.truncations[agent] = False
            self.infos[agent] = {"seat": "abc".index(agent)}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            self._was_dead_step(action)
            return
        _, rewards, leaving, joining = self.SCRIPT[self.turn]
        self.turn += 1
        self.join(joining)
        self._cumulative_rewards[mover] = 0
        self.rewards = dict.fromkeys(self.agents, 0) | rewards
        self._accumulate_rewards()
        (self.truncations if self.time_limit else self.terminations).update(dict.fromkeys(leaving, True))
        self.agent_selection = self.SCRIPT[self.turn % len(self.SCRIPT)][0]
        self._deads_step_first()


class Parallel(ParallelEnv):
    """Games of four steps. A subclass gives `draw`, `see` and `pay`."""

    metadata: ClassVar = {"render_modes": ["rgb_array"]}
    possible_agents = ("left", "right")

    def __init__(self, render_mode=None):
        self.render_mode, self.random = render_mode, np.random.default_rng()

    def render(self):
        return np.full((16, 16, 3), 60 * self.turn, np.uint8)

    def reset(self, seed=None, options=None):
        self.random = self.random if seed is None else np.random.default_rng(seed)
        self.agents, self.turn = list(self.possible_agents), 0
        return self.observe()

    def observe(self):
        self.cue = int(self.random.integers(2))
        return {agent: self.see(agent) for agent in self.agents}, {agent: self.info(agent) for agent in self.agents}

    def info(self, agent):
        return {}

    def step(self, actions):
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items()), actions
        rewards, agents = {agent: float(self.pay(agent, actions)) for agent in self.agents}, self.agents
        self.turn += 1
        seen, infos = self.observe()
        self.agents = agents if self.turn < 4 else []
        return seen, rewards, dict.fromkeys(agents, False), dict.fromkeys(agents, self.turn == 4), infos


class Mirror(Parallel):
    """Both see a cue. The left agent earns 1 for naming it, and the right one for naming the other. Best 4 each."""

    def observation_space(self, agent):
        return Discrete(2)

    def action_space(self, agent):
        return Discrete(2)

    def see(self, agent):
        return self.cue

    def pay(self, agent, actions):
        return actions[agent] == (self.cue if agent == "left" else 1 - self.cue)


class Unlike(Parallel):
    """The agents' spaces differ. The left names the cue, and the right names it plus 3; 5 is masked. Best 4 each."""

    def observation_space(self, agent):
        return Box(0, 1, (2, 2)) if agent == "left" else Dict(cue=Discrete(2), action_mask=Box(0, 1, (5,), np.int8))

    def action_space(self, agent):
        return Discrete(2) if agent == "left" else Discrete(5, start=1)

    def see(self, agent):
        right = {"cue": self.cue, "action_mask": np.int8([1, 1, 1, 1, 0])}
        return np.full((2, 2), self.cue, np.float32) if agent == "left" else right

    def pay(self, agent, actions):
        assert actions["right"] != 5
        return actions[agent] == self.cue + 3 * (agent == "right")


class Sliders(Mirror):
    """Continuous actions of different sizes and bounds, whose last number should be low or high as the cue is."""

    def action_space(self, agent):
        return Box(-1, 1, (1,)) if agent == "left" else Box(10, 12, (2,))

    def pay(self, agent, actions):
        return (actions[agent][-1] > 11 * (agent == "right")) == self.cue


class Switches(Mirror):
    def action_space(self, agent):
        return MultiDiscrete([2, 3])

    def pay(self, agent, actions):
        return list(actions[agent]) == [self.cue, 2]


class Pictures(Mirror):
    def observation_space(self, agent):
        return Box(0, 255, (36, 36, 3), np.uint8)

    def see(self, agent):
        return np.full((36, 36, 3), 200 * self.cue, np.uint8)


class Mixed(Mirror):
    def action_space(self, agent):
        return Discrete(2) if agent == "left" else Box(-1, 1, (1,))


class Secret(Mirror):
    """Nobody sees the cue, which is all that the reward depends on. `state()` has it."""

    def see(self, agent):
        return 0

    def state(self):
        return np.float32([self.cue, 7, 7])

    def pay(self, agent, actions):
        return self.cue


class TakingTurns(Mirror):
    """The masks, in `info`, let only one agent act at a time. Each step pays both agents its number."""

    def info(self, agent):
        return {"action_mask": np.full(2, self.possible_agents[self.turn % 2] == agent)}

    def pay(self, agent, actions):
        return self.turn + 1


class Resting(Mirror):
    """Nobody can act at the second step, and the state is made of the agents that are left."""

    def info(self, agent):
        return {"action_mask": np.full(2, self.turn != 1)}

    def state(self):
        return np.concatenate([[self.turn] for _ in self.agents])

    def pay(self, agent, actions):
        return self.turn + 1


class Growing(Mirror):
    def state(self):
        return np.zeros(1 + self.turn)


class Pennies(Mirror):
    def pay(self, agent, actions):
        return (1 if agent == "left" else -1) * (1 if actions["left"] == actions["right"] else -1)


def names_the_cue(observation, agent):
    return observation if agent == "left" else 1 - observation


def cheats(observation):
    return 7
