"""A short spell of random play, from which a run learns what its environment gives before it starts."""

import time
from dataclasses import dataclass, field

import numpy as np

from brickyard.actors.environments import GymnasiumEnvironments, numbers_in
from brickyard.actors.segment_builder import SegmentBuilder
from brickyard.actors.time_step import Environments
from brickyard.core.segments import Segment
from brickyard.core.spec import RunSpec
from brickyard.networks.policies import Step

TRIAL_STEPS, TRIAL_SECONDS = 256, 2.0
MOST_EXACT_NUMBERS = 2**24


@dataclass
class RandomPlay:
    segments: list[Segment] = field(default_factory=list)
    info_keys: list[str] = field(default_factory=list)  # of the numbers at an episode's last step, or else at the last
    rewards: list[float] = field(default_factory=list)
    terminated_at: list[int] = field(default_factory=list)  # the steps at which episodes ended, but for a time limit
    exact_observations: list[np.ndarray] = field(default_factory=list)  # flat, and not rounded to float32


def play_at_random(envs: Environments, observation: np.ndarray, spec: RunSpec) -> RandomPlay:
    """Play one copy on from its `observation`, for `TRIAL_STEPS` or as long as there is time."""
    play, random, spaces = RandomPlay(), np.random.default_rng(0), envs.spaces
    builder = SegmentBuilder(spec, 1)
    builder.begin(0, observation)
    deadline = time.monotonic() + TRIAL_SECONDS
    for steps in range(1, TRIAL_STEPS + 1):
        actions = spaces.random_actions(observation[None], random)
        time_step = envs.step(actions)
        observation, ended = time_step.observations[0], bool(time_step.ended[0])
        play.rewards.append(float(time_step.rewards[0]))
        play.terminated_at += [steps] * bool(time_step.terminal[0])
        full = builder.add(np.arange(1), np.empty(0), Step(actions), time_step)[0]
        last = steps == TRIAL_STEPS or time.monotonic() > deadline
        if isinstance(envs, GymnasiumEnvironments):
            if ended or (last and not play.info_keys):
                play.info_keys = list(numbers_in(envs.last_infos[0]))
            if steps * observation.size <= MOST_EXACT_NUMBERS:
                play.exact_observations.append(spaces.unmasked.exact_numbers(envs.last_observation))
        if full or last or ended:
            play.segments.append(builder.cut(0, everything=last or ended)._replace(ended=ended))
        if last:
            break
        if ended:
            builder.begin(0, observation)
    return play
