"""Vectors of Atari games or of other Gymnasium environments, behind one interface."""

import importlib
import warnings
from dataclasses import dataclass
from typing import Protocol

import ale_py
import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Discrete

from brickyard.core.errors import BadInput, NonFinite, unknown
from brickyard.core.settings import AtariSettings
from brickyard.core.spaces import Spaces

FRAMES_PER_STEP = 4
MAX_NOOPS = 30
MAX_FRAME_BYTES = 2**24


@dataclass(frozen=True)
class Outcome:
    """One step of every environment. One that ended has already been reset."""

    observations: np.ndarray  # [E, ...] to act on next
    frames: np.ndarray  # [E, ...] the frame that the action led to, before any reset
    scores: np.ndarray  # [E] the reward as the game counts it
    rewards: np.ndarray  # [E] the reward to learn from
    terminal: np.ndarray  # [E] learning must not look past this step
    ended: np.ndarray  # [E] the game is over
    truncated: np.ndarray  # [E] ... and only because of a time limit


class Environments(Protocol):
    spaces: Spaces

    def reset(self, seed: int | None) -> np.ndarray: ...
    def step(self, actions: np.ndarray) -> Outcome: ...
    def close(self) -> None: ...


def find_spec(env_id: str) -> EnvSpec:
    """Look an id up, first importing the module of a `module:Id`."""
    module, _, name = env_id.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except Exception as error:
            raise BadInput(f"cannot import {module!r} for {env_id!r}: {type(error).__name__}: {error}") from error
    if name not in gymnasium.registry:
        raise unknown("environment", name, gymnasium.registry)
    return gymnasium.registry[name]


def is_atari(spec: EnvSpec) -> bool:
    return spec.entry_point == "ale_py.env:AtariEnv"


def sticky_actions(spec: EnvSpec) -> float:
    """The chance that an Atari game repeats the previous action. The emulator's own default is 0.25."""
    return float(spec.kwargs.get("repeat_action_probability", 0.25))


def make_environments(env_id: str, count: int, atari: AtariSettings) -> Environments:
    spec = find_spec(env_id)
    return AtariGames(spec, count, atari) if is_atari(spec) else GymnasiumEnvironments(spec, count)


class AtariGames:
    """84x84 grey frames in stacks of 4. The id's own frame skip is ignored, so it is never applied twice."""

    def __init__(self, spec: EnvSpec, count: int, settings: AtariSettings) -> None:
        self._settings = settings
        # The emulator's life options restart the whole game or spoil the last frame, so lives are watched here.
        self._games = ale_py.AtariVectorEnv(
            spec.kwargs["game"],
            count,
            num_threads=1,
            frameskip=FRAMES_PER_STEP,
            noop_max=MAX_NOOPS,
            repeat_action_probability=sticky_actions(spec),
            full_action_space=spec.kwargs.get("full_action_space", False),
            max_num_frames_per_episode=settings.max_frames,
            reward_clipping=False,
            autoreset_mode="SameStep",
        )
        self.spaces = Spaces((84, 84), 4, "uint8", len(self._games.ale.get_action_set()))
        self._lives = np.zeros(count, np.int32)
        self._ages = np.zeros(count, np.int64)

    def reset(self, seed: int | None) -> np.ndarray:
        observations: np.ndarray
        observations, info = self._games.reset(seed=seed)
        self._lives = info["lives"]
        self._ages[:] = 0
        return self._padded(observations)

    def step(self, actions: np.ndarray) -> Outcome:
        observations, scores, terminated, truncated, info = self._games.step(actions)
        ended = terminated | truncated
        frames = observations[:, -1].copy()
        if ended.any():
            frames[ended] = info["final_obs"][ended, -1]
        lost_life = (info["lives"] < self._lives) & ~ended & self._settings.terminal_on_life_loss
        self._lives = info["lives"]
        self._ages = np.where(ended, 0, self._ages + 1)
        rewards = scores.clip(-1, 1) if self._settings.clip_rewards else scores
        return Outcome(
            self._padded(observations), frames, scores, rewards, terminated | lost_life, ended, truncated & ~terminated
        )

    def close(self) -> None:
        self._games.close()

    def _padded(self, observations: np.ndarray) -> np.ndarray:
        """Fill a new game's stack with its first frame, as Gymnasium does. The emulator's zeros compress badly."""
        for game in np.flatnonzero(self._ages < self.spaces.stack - 1):
            first = self.spaces.stack - 1 - self._ages[game]
            observations[game, :first] = observations[game, first]
        return observations


class GymnasiumEnvironments:
    """Any environment with a Box observation and discrete actions."""

    def __init__(self, spec: EnvSpec, count: int) -> None:
        self._id = spec.id
        try:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                self._envs = [gymnasium.make(spec, disable_env_checker=True) for _ in range(count)]
        except gymnasium.error.Error as error:
            raise BadInput(f"cannot make {spec.id}: {error}") from error
        observed, actions = self._envs[0].observation_space, self._envs[0].action_space
        if not isinstance(actions, Discrete):
            raise BadInput(f"Q-learning needs Discrete actions, and {spec.id} has {actions}")
        if not isinstance(observed, Box):
            raise BadInput(f"observations must be a Box, and {spec.id} has {observed}")
        dtype = "uint8" if observed.dtype == np.uint8 else "float32"
        self.spaces = Spaces(tuple(observed.shape), 1, dtype, int(actions.n), int(actions.start))
        if self.spaces.frame_bytes > MAX_FRAME_BYTES:
            raise BadInput(f"an observation of {spec.id} is {self.spaces.frame_bytes:,} bytes; the limit is 16 MiB")

    def reset(self, seed: int | None) -> np.ndarray:
        frames = [env.reset(seed=None if seed is None else seed + i)[0] for i, env in enumerate(self._envs)]
        return self._checked(np.array(frames, self.spaces.dtype))

    def step(self, actions: np.ndarray) -> Outcome:
        legal = (actions + self.spaces.first_action).tolist()
        seen, scored, terminations, truncations, _ = zip(
            *(env.step(action) for env, action in zip(self._envs, legal, strict=True)), strict=True
        )
        frames = self._checked(np.array(seen, self.spaces.dtype))
        rewards = np.array(scored, np.float64).reshape(len(legal))
        if not np.isfinite(rewards).all():
            raise NonFinite(f"{self._id} gave a non-finite reward")
        terminated = np.array(terminations, bool)
        ended = terminated | np.array(truncations, bool)
        observations = frames
        if ended.any():
            observations = frames.copy()
            firsts = [self._envs[i].reset()[0] for i in np.flatnonzero(ended)]
            observations[ended] = self._checked(np.array(firsts, self.spaces.dtype))
        return Outcome(observations, frames, rewards, rewards, terminated, ended, ended & ~terminated)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _checked(self, frames: np.ndarray) -> np.ndarray:
        if frames.shape[1:] != self.spaces.frame_shape:
            raise BadInput(f"{self._id} declares observations shaped {self.spaces.frame_shape}, not {frames.shape[1:]}")
        if self.spaces.dtype == "float32" and not np.isfinite(frames).all():
            raise NonFinite(f"{self._id} gave a non-finite observation")
        return frames
