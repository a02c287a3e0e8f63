"""Environments that can also render themselves in full colour, for videos and windows."""

from contextlib import closing
from typing import Protocol

import gymnasium
import numpy as np

from brickyard.actors.atari import FRAMES_PER_STEP, AtariGames
from brickyard.actors.environments import GymnasiumEnvironments
from brickyard.actors.making import atari_rules, make_gymnasium
from brickyard.actors.time_step import Environments
from brickyard.core.errors import BadInput
from brickyard.core.process_variables import temporary_variables
from brickyard.core.settings import AtariSettings, EnvSettings
from brickyard.core.spaces import Spaces


class Filmed(Environments, Protocol):
    """One copy of an environment that can render its current state."""

    steps_per_second: float

    def image(self) -> np.ndarray:
        """Return an RGB image of the current state, as uint8 [height, width, 3]."""


def make_filmed(
    env: EnvSettings, atari: AtariSettings, info_keys: tuple[str, ...] = (), like: Spaces | None = None
) -> Filmed:
    rules = atari_rules(env, atari.preprocess)
    return FilmedAtari(rules, 1, atari) if rules else FilmedGymnasium(env, info_keys, like)


def check_can_film(env: EnvSettings, preprocess: bool) -> None:
    """Render one image, so that an environment which cannot be filmed is refused before training starts."""
    with closing(make_filmed(env, AtariSettings(preprocess))) as filmed:
        filmed.reset(0)
        filmed.image()


class FilmedAtari(AtariGames):
    steps_per_second = 60 / FRAMES_PER_STEP

    def image(self) -> np.ndarray:
        return self._emulators[0].getScreenRGB()


class FilmedGymnasium(GymnasiumEnvironments):
    def __init__(self, settings: EnvSettings, info_keys: tuple[str, ...], like: Spaces | None) -> None:
        with closing(make_gymnasium(settings)) as plain:
            if "rgb_array" not in plain.metadata.get("render_modes", ()):
                raise BadInput(f"{settings.id} cannot be shown: it has no `rgb_array` render mode")
            ready = plain.render_mode == "rgb_array"  # the user's function may set it, and take no such argument
        super().__init__(settings, 1, info_keys, like, **({} if ready else {"render_mode": "rgb_array"}))
        self._env = self.envs[0]
        self.steps_per_second = float(self._env.metadata.get("render_fps") or 30)

    def image(self) -> np.ndarray:
        try:
            with temporary_variables(
                {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}
            ):  # or pygame seeks a screen
                image = np.asarray(self._env.render())
        except (gymnasium.error.Error, ImportError) as error:
            raise BadInput(f"{self._id} cannot be shown: {error}") from error
        if image.ndim != 3 or image.shape[2] not in (3, 4):
            raise BadInput(f"{self._id} renders an array shaped {image.shape}, and not [height, width, 3]")
        return image[..., :3].astype(np.uint8)
