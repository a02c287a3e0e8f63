"""Atari games, preprocessed by the emulator's own vector environment."""

from typing import Any

import ale_py
import numpy as np
from gymnasium.envs.registration import EnvSpec

from actors.outcome import Outcome
from brickyard.core.errors import BadInput
from brickyard.core.settings import AtariSettings, EnvSettings
from brickyard.core.spaces import Spaces

FRAMES_PER_STEP = 4
MAX_NOOPS = 30


def is_atari(spec: EnvSpec) -> bool:
    return spec.entry_point == "ale_py.env:AtariEnv"


def game_rules(spec: EnvSpec, env: EnvSettings) -> dict[str, Any]:
    """The emulator's arguments that the id and `env.kwargs` decide."""
    defaults = {"repeat_action_probability": 0.25, "full_action_space": False}
    if env.wrappers or env.kwargs.keys() - defaults.keys():
        raise BadInput(
            f"a preprocessed Atari game takes no env.wrappers, and as env.kwargs only {' and '.join(defaults)}; "
            "with atari.preprocess = false it takes any"
        )
    rules = {key: (spec.kwargs | env.kwargs).get(key, default) for key, default in defaults.items()}
    sticky, full = rules.values()
    if not (isinstance(sticky, int | float) and 0 <= sticky <= 1 and isinstance(full, bool)):
        raise BadInput("repeat_action_probability must be from 0 to 1, and full_action_space true or false")
    return {"game": spec.kwargs["game"], **rules}


def emulators(rules: dict[str, Any], count: int, max_frames: int, **picture: Any) -> ale_py.AtariVectorEnv:
    # The emulator's life options restart the whole game or spoil the last frame, so they stay off.
    return ale_py.AtariVectorEnv(
        **rules,
        num_envs=count,
        num_threads=1,
        frameskip=FRAMES_PER_STEP,
        noop_max=MAX_NOOPS,
        max_num_frames_per_episode=max_frames,
        reward_clipping=False,
        autoreset_mode="SameStep",
        **picture,
    )


class AtariGames:
    """84x84 grey frames in stacks of 4. The id's own frame skip is ignored, so it is never applied twice."""

    def __init__(self, rules: dict[str, Any], count: int, settings: AtariSettings) -> None:
        self._settings = settings
        self._games = emulators(rules, count, settings.max_frames)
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
