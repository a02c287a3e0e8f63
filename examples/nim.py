"""Nim as a PettingZoo game. Two players take turns to remove counters from one heap; whoever takes the last wins."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

HEAPS = (3, 4, 5)
MOVES = [(heap, count) for heap, size in enumerate(HEAPS) for count in range(1, size + 1)]


def legal_moves(heaps):
    return np.array([count <= heaps[heap] for heap, count in MOVES], np.int8)


class Nim(AECEnv):
    possible_agents = ("first", "second")

    def observation_space(self, agent):
        sizes = spaces.MultiDiscrete([size + 1 for size in HEAPS])
        return spaces.Dict(heaps=sizes, action_mask=spaces.MultiBinary(len(MOVES)))

    def action_space(self, agent):
        return spaces.Discrete(len(MOVES))

    def observe(self, agent):
        return {"heaps": np.array(self.heaps), "action_mask": legal_moves(self.heaps)}

    def reset(self, seed=None, options=None):
        self.heaps, self.agents, self.agent_selection = list(HEAPS), list(self.possible_agents), "first"
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:  # each player gets one more turn, to hear how the game ended
            self._was_dead_step(action)
            return
        heap, count = MOVES[action]
        self.heaps[heap] -= count
        self.agent_selection = "second" if mover == "first" else "first"
        if not any(self.heaps):
            self.rewards = {mover: 1, self.agent_selection: -1}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()


def perfect(observation):
    """Leave heaps whose sizes XOR to 0 where that is possible, and else play any legal move."""
    heaps, legal = observation["heaps"], np.flatnonzero(observation["action_mask"])
    total = np.bitwise_xor.reduce(heaps)
    winning = [move for move in legal if heaps[MOVES[move][0]] - MOVES[move][1] == heaps[MOVES[move][0]] ^ total]
    return np.random.choice(winning or legal)
