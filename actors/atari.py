"""Atari games stepped directly on ALE emulators, with the standard preprocessing."""

from functools import cache
from typing import Any

import ale_py
import numpy as np
from ale_py import roms
from gymnasium.envs.registration import EnvSpec

from brickyard.actors.atari_frames import SIDE, Shrinker
from brickyard.actors.time_step import Seed, TimeStep
from brickyard.core.errors import BadInput
from brickyard.core.settings import AtariSettings, EnvSettings
from brickyard.core.spaces import Spaces

FRAMES_PER_STEP = 4
MAX_NOOPS = 30


def is_atari(spec: EnvSpec) -> bool:
    return spec.entry_point == "ale_py.env:AtariEnv"


def game_rules(spec: EnvSpec, env: EnvSettings) -> dict[str, Any]:
    """Return the game's name, sticky-action probability and choice of action set, from the id and `env.kwargs`."""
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


def starts_with_fire(sticky: float, start: str) -> bool:
    """Return whether an episode starts with a random number of no-ops and then FIRE.

    With "auto" it does so only without sticky actions. Those already vary the game, so Machado et al. (2018) use
    neither no-ops nor FIRE with them.
    """
    return start == "fire" or (start == "auto" and not sticky)


def load_emulator(game: str, sticky: float = 0.0, seed: int = 0) -> ale_py.ALEInterface:
    """Create an emulator and load the game. This takes a fifth of a second, as would any later change of seed."""
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    emulator = ale_py.ALEInterface()
    emulator.setFloat("repeat_action_probability", sticky)
    emulator.setInt("random_seed", seed)
    emulator.loadROM(str(roms.get_rom_path(game)))
    return emulator


@cache
def _actions_and_screen(game: str, full_action_space: bool) -> tuple[list[ale_py.Action], tuple[int, int]]:
    emulator = load_emulator(game)
    actions = emulator.getLegalActionSet() if full_action_space else emulator.getMinimalActionSet()
    return actions, emulator.getScreenDims()


class AtariGames:
    """A vector of environments for one Atari game, whose observations are stacks of four 84x84 grey frames.

    The id's own frame skip is ignored, so that frames are never skipped twice. Once an episode has started, the frames
    equal those of `ale_py.AtariVectorEnv` pixel for pixel. That class is slower, because it shrinks whole screens.
    """

    batched = False

    def __init__(self, rules: dict[str, Any], count: int, settings: AtariSettings, info_keys: int = 0) -> None:
        self._info_keys = info_keys  # a game gives none of them
        self.rows, self._rules = count, rules
        self._settings = settings
        self._actions, screen = _actions_and_screen(rules["game"], rules["full_action_space"])
        self.spaces = Spaces((SIDE, SIDE), 4, "uint8", len(self._actions))
        self._emulators: list[ale_py.ALEInterface] = []
        self._randoms: list[np.random.Generator] = []
        # The last two screens of each step, which are max-pooled because some sprites flicker.
        self._screens = np.zeros((2, count, *screen), np.uint8)
        self._shrink = Shrinker(count, *screen)
        self._observations = np.zeros((count, *self.spaces.observation_shape), np.uint8)
        self._lives = [0] * count
        self._frames_left = [0] * count

    def reset(self, seed: Seed) -> np.ndarray:
        if seed is not None or not self._emulators:
            each_apart = isinstance(seed, list) and list(map(np.random.default_rng, seed))
            self._randoms = each_apart or [np.random.default_rng(seed)] * self.rows
            seeds = [int(random.integers(2**31)) for random in self._randoms]
            game, sticky = self._rules["game"], self._rules["repeat_action_probability"]
            self._emulators = [load_emulator(game, sticky, each) for each in seeds]
        self._restart(np.arange(len(self._emulators)))
        return self._observations.copy()

    def step(self, actions: np.ndarray, which: np.ndarray | None = None) -> TimeStep:
        envs = np.arange(len(actions)) if which is None else which
        points, over, out_of_time, lost_life = map(
            np.array, zip(*map(self._play, envs.tolist(), actions.tolist()), strict=True)
        )
        frames, ended, scores = self._frames()[envs], over | out_of_time, points.astype(np.float64)
        self._observations[envs] = np.concatenate([self._observations[envs, 1:], frames[:, None]], axis=1)
        if ended.any():
            self._restart(envs[ended])
        terminal = over | (lost_life & ~ended & self._settings.terminal_on_life_loss)
        rewards = scores.clip(-1, 1) if self._settings.clip_rewards else scores
        acted, infos = np.ones(len(envs), bool), np.full((len(envs), self._info_keys), np.nan)
        return TimeStep(self._observations[envs], frames, scores, rewards, terminal, ended, ended & ~over, acted, infos)

    def restart(self, rows: np.ndarray) -> np.ndarray:
        self._restart(rows)
        return self._observations[rows]

    def screen(self, row: int) -> np.ndarray:
        """Return a game's whole screen in colour."""
        return self._emulators[row].getScreenRGB()

    def set_progress(self, share: float) -> bool:
        return False

    def close(self) -> None:
        self._emulators = []

    def _frames(self) -> np.ndarray:
        earlier, later = self._screens
        return self._shrink(np.maximum(earlier, later, out=earlier))

    def _play(self, game: int, action: int) -> tuple[int, bool, bool, bool]:
        """Repeat the action for one step's frames in one game.

        Returns the points scored, and whether the game is over, has run out of time, and has lost a life.
        """
        emulator, move, points = self._emulators[game], self._actions[action], 0
        for frames_to_come in reversed(range(FRAMES_PER_STEP)):
            points += emulator.act(move)
            self._frames_left[game] -= 1
            if (over := emulator.game_over()) or not self._frames_left[game]:
                break
            if frames_to_come < 2:
                emulator.getScreenGrayscale(self._screens[frames_to_come, game])
        lives_before, self._lives[game] = self._lives[game], emulator.lives()
        return points, over, not self._frames_left[game], self._lives[game] < lives_before

    def _restart(self, games: np.ndarray) -> None:
        """Start new episodes in these games. Each stack is filled with the first frame, as in Gymnasium."""
        for game in games.tolist():
            emulator = self._emulators[game]
            emulator.reset_game()
            for action in self._opening(game):
                emulator.act(action)
                if emulator.game_over():
                    emulator.reset_game()
            self._screens[1, game] = 0
            emulator.getScreenGrayscale(self._screens[0, game])
            self._lives[game], self._frames_left[game] = emulator.lives(), self._settings.max_frames
        self._observations[games] = self._frames()[games, None]

    def _opening(self, game: int) -> list[ale_py.Action]:
        """Return the actions that open an episode, one for each emulator frame.

        The no-ops come before FIRE, because Breakout's serve depends on the frame at which FIRE is pressed.
        """
        if not starts_with_fire(self._rules["repeat_action_probability"], self._settings.start):
            return []
        fire = [ale_py.Action.FIRE] * (ale_py.Action.FIRE in self._actions)
        return [ale_py.Action.NOOP] * int(self._randoms[game].integers(MAX_NOOPS)) + fire
