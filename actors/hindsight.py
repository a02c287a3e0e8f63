"""Hindsight experience replay (Andrychowicz et al. 2017): a step is stored again with goals that came later.

An episode that missed its goal still reached others, and shows how to reach those.
"""

import copy
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Dict, Space, unflatten

from brickyard.actors.block_builder import BlockBuilder, Outcomes
from brickyard.actors.checked import CheckedEnvironments
from brickyard.actors.environments import GymnasiumEnvironments
from brickyard.actors.making import find_methods
from brickyard.actors.time_step import TimeStep
from brickyard.core.blocks import Block
from brickyard.core.errors import BadInput
from brickyard.core.spaces import Spaces
from brickyard.core.spec import RunSpec
from brickyard.networks.policies import Step

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
LONGEST_EPISODE = 1000  # steps; a longer one is relabelled in parts
TURN_IT_OFF = "replay.hindsight_goals = 0 trains without hindsight"


def space_with_goals(envs: CheckedEnvironments) -> Space | None:
    """Return the observation space if the environment follows Gymnasium-Robotics' `GoalEnv`, and else None."""
    has_keys = isinstance(space := getattr(envs, "observation_space", None), Dict) and {ACHIEVED, DESIRED} <= set(space)
    return space if has_keys and find_methods(envs.envs[0], "compute_reward") else None


def _latest_infos(envs: GymnasiumEnvironments) -> list[Any]:
    return list(map(copy.copy, envs.last_infos))


def _compute(envs: GymnasiumEnvironments, name: str, row: int, calls: list[tuple]) -> np.ndarray | None:
    """Return the number that one copy's method gives for each tuple of arguments, or None if it has no such one."""
    for method in find_methods(envs.envs[row], name):
        return np.array([np.asarray(method(*arguments)).item() for arguments in calls], float)
    return None


class Goal:
    """Where one of an observation's two goals is in a frame."""

    def __init__(self, key: str, spaces: Spaces, space: Any) -> None:
        owned = np.concatenate([np.full(part.size, part.path[0] == key) for part in spaces.parts])
        self.place, self._space = np.flatnonzero(owned), space[key]
        self.scale = np.concatenate([np.full(part.size, part.scale) for part in spaces.parts])[owned]
        self.origin = np.array(spaces.origin)[owned] if spaces.origin else np.zeros(len(self.place))

    def read(self, frame: np.ndarray) -> Any:
        """Return the goal in the form that the environment gave it."""
        numbers = (frame[self.place] + self.origin) / self.scale
        return unflatten(self._space, np.where(self.scale == 1, numbers, numbers.round()))


class Played(NamedTuple):
    """One step as it was played."""

    observation: np.ndarray
    action: np.ndarray
    columns: dict[str, np.ndarray]
    frame: np.ndarray
    reward: float
    terminal: bool
    info: Any


class Successes:
    """Tells whether reaching a goal ends an episode, and how near is near enough, from the steps that were played.

    A step succeeds if its goal's reward is above that of every step after which an episode went on, and at least that
    of a perfect match or of a step that ended one. Any other termination, such as a crash, holds for every goal.
    """

    def __init__(self) -> None:
        self._best_going_on = -math.inf
        self._ending: list[float] = []  # the lowest goal rewards of terminal steps that are above that

    def learn(self, rewards: np.ndarray, terminal: np.ndarray) -> None:
        self._best_going_on = rewards[~terminal].max(initial=self._best_going_on)
        above = {each for each in (*self._ending, *rewards[terminal]) if each > self._best_going_on}
        self._ending = sorted(above)[:100]

    def among(self, rewards: np.ndarray, perfect: np.ndarray) -> np.ndarray:
        near_enough = self._ending[0] if self._ending and self._best_going_on > -math.inf else math.inf
        return (rewards > self._best_going_on) & (rewards >= np.minimum(perfect, near_enough))


class Hindsight:
    """Keeps each row's episode, and when that ends gives a block of its steps with other goals."""

    def __init__(self, spec: RunSpec, envs: Any, random: np.random.Generator) -> None:
        env_id, space = spec.settings.env.id, envs.ask(space_with_goals)
        self._achieved, self._desired = (Goal(key, spec.spaces, space) for key in (ACHIEVED, DESIRED))
        if not np.array_equal(self._achieved.scale, self._desired.scale):
            raise BadInput(f"the {ACHIEVED} and the {DESIRED} of {env_id} must have one shape and type; {TURN_IT_OFF}")
        self._envs, self._random, self._goals = envs, random, spec.settings.replay.hindsight_goals
        self._builder, self._successes = BlockBuilder(spec, 1), Successes()
        self._episodes: list[list[Played]] = [[] for _ in range(envs.rows)]

    def add(self, observations: np.ndarray, step: Step, result: TimeStep) -> Iterator[Block]:
        """Note one step of every row, and yield a block for each episode that it ends."""
        if not np.array_equal(result.rewards, result.scores):
            raise BadInput(f"a wrapper changes the rewards, so compute_reward no longer gives them; {TURN_IT_OFF}")
        for row, (episode, info) in enumerate(zip(self._episodes, self._envs.ask(_latest_infos), strict=True)):
            chosen = step.actions[row].copy(), {name: column[row].copy() for name, column in step.columns.items()}
            outcome = result.frames[row], result.rewards[row], result.terminal[row]
            episode.append(Played(observations[row].copy(), *chosen, *outcome, info))
            if result.ended[row] or len(episode) == LONGEST_EPISODE:
                yield self._relabel(episode, row)
                episode.clear()

    def _relabel(self, episode: list[Played], row: int) -> Block:
        """Give each step the goals of some steps from its own on. Each becomes a run of one step."""
        observations, actions, columns, frames, rewards, terminal, infos = zip(*episode, strict=True)
        achieved, desired = ([goal.read(frame) for frame in frames] for goal in (self._achieved, self._desired))
        steps, source = range(len(episode)), np.arange(len(episode)).repeat(self._goals)
        later = self._random.integers(source, len(episode))

        def of_steps(method: str, steps: Any, goals: list[Any]) -> Any:
            calls = [(achieved[step], goal, infos[step]) for step, goal in zip(steps, goals, strict=True)]
            return self._envs.ask(_compute, f"compute_{method}", row, calls)

        goals, ended = [achieved[at] for at in later], np.array(terminal)
        old, new = of_steps("reward", steps, desired), of_steps("reward", source, goals)
        if (ended_then := of_steps("terminated", steps, desired)) is not None:
            ended_then, ends_now = ended_then != 0, of_steps("terminated", source, goals) != 0
        else:
            perfect = of_steps("reward", steps, achieved)
            self._successes.learn(old, ended)
            ended_then, ends_now = self._successes.among(old, perfect), self._successes.among(new, perfect[source])

        before, after = np.array(observations)[source], np.array(frames)[source]
        wanted = np.array(frames)[later][:, self._achieved.place] + self._achieved.origin - self._desired.origin
        before[:, self._desired.place] = after[:, self._desired.place] = wanted
        # Whatever else the reward had, such as the cost of a crash, stays.
        outcomes = Outcomes(after, (np.array(rewards) - old)[source] + new, ends_now | (ended & ~ended_then)[source])
        recorded = {name: np.array([each[name] for each in columns])[source] for name in columns[0]}
        step = Step(np.array(actions)[source], recorded)
        block = self._builder.of_runs(before, np.ones(len(source), int), step, outcomes)
        block.segments["burn_in"] = 1
        return block
