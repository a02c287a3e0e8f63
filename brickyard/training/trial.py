"""A short spell of random play, from which a run learns what its environment gives before it starts."""

import time
from dataclasses import dataclass, field

import numpy as np

from brickyard.actors.block_builder import BlockBuilder
from brickyard.actors.checked import CheckedEnvironments
from brickyard.actors.time_step import Environments
from brickyard.core.blocks import Block
from brickyard.core.spec import RunSpec
from brickyard.networks.policies import Step

TRIAL_STEPS, TRIAL_SECONDS = 256, 2.0
MOST_EXACT_NUMBERS = 2**24


@dataclass
class RandomPlay:
    """What the first row gave."""

    blocks: list[Block] = field(default_factory=list)
    info_keys: list[str] = field(default_factory=list)  # of the numbers at an episode's last step, or else at the last
    rewards: list[float] = field(default_factory=list)
    terminated_at: list[int] = field(default_factory=list)  # the steps at which episodes ended, but for a time limit
    exact_observations: list[np.ndarray] = field(default_factory=list)  # flat, and not rounded to float32


def play_at_random(envs: Environments, observations: np.ndarray, spec: RunSpec) -> RandomPlay:
    """Play on from the `observations`, for `TRIAL_STEPS` or as long as there is time."""
    play, random, first = RandomPlay(), np.random.default_rng(0), np.arange(1)
    builder, states = BlockBuilder(spec, 1), np.zeros((1, spec.state_size), np.float32)
    deadline = time.monotonic() + TRIAL_SECONDS
    for steps in range(1, TRIAL_STEPS + 1):
        actions = envs.spaces.random_actions(observations, random)
        result = envs.step(actions)
        # In a game the first row may never have a turn. What its steps would cost is all that a block is for.
        logged = result.take(first)._replace(acted=np.ones(1, bool)) if envs.spaces.agents else result.take(first)
        builder.add(first, observations[first], states, Step(actions[first]), logged)
        observations, last = result.observations, steps == TRIAL_STEPS or time.monotonic() > deadline
        play.rewards += [float(result.rewards[0])] * bool(result.acted[0])
        play.terminated_at += [len(play.rewards)] * bool(result.terminal[0])
        if isinstance(envs, CheckedEnvironments):
            if result.ended[0] or (last and not play.info_keys):
                play.info_keys = envs.info_names()
            if steps * observations.size <= MOST_EXACT_NUMBERS or steps == 1:
                play.exact_observations.append(envs.exact_numbers())
        if (last or builder.is_due) and (block := builder.cut(everything=last)):
            play.blocks.append(block)
        if last:
            break
    return play
