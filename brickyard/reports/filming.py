"""Rendering an environment in full colour, for videos and windows."""

from collections.abc import Sequence
from contextlib import closing

import gymnasium
import numpy as np

from brickyard.actors.atari import FRAMES_PER_STEP, AtariGames
from brickyard.actors.checked import CheckedEnvironments
from brickyard.actors.making import atari_rules, make_gymnasium
from brickyard.actors.opening import make_environments, open_gymnasium
from brickyard.actors.time_step import Environments
from brickyard.core.errors import BadInput
from brickyard.core.process_variables import temporary_variables
from brickyard.core.settings import AtariSettings, EnvSettings
from brickyard.core.spaces import Spaces
from brickyard.core.tensors import on_host

NO_SCREEN = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}  # or pygame seeks one


def make_filmed(
    env: EnvSettings,
    count: int,
    atari: AtariSettings,
    info_keys: Sequence[str] = (),
    like: Spaces | None = None,
    batch: int = 1,
) -> Environments:
    """Do `make_environments`, in this process and so that a `Camera` can film them."""
    if atari_rules(env, atari.preprocess):
        return make_environments(env, count, atari, info_keys)
    with closing(make_gymnasium(env, False, 1)) as plain:
        if "rgb_array" not in getattr(plain, "metadata", {}).get("render_modes", ()):
            raise BadInput(f"{env.id} cannot be shown: it has no `rgb_array` render mode")
        ready = getattr(plain, "render_mode", None) == "rgb_array"  # a function may set it, and take no such argument
    # A batched simulator draws all its copies, so it gets few.
    return open_gymnasium(env, count, info_keys, like, min(batch, 8), **({} if ready else {"render_mode": "rgb_array"}))


def check_can_film(env: EnvSettings, preprocess: bool) -> None:
    """Render one image, so that an environment which cannot be filmed is refused before training starts."""
    with closing(make_filmed(env, 1, AtariSettings(preprocess))) as envs:
        envs.reset(0)
        Camera(envs, env.id).image()


class Camera:
    """Films the first row of the environments that `make_filmed` made."""

    def __init__(self, envs: Environments, env_id: str) -> None:
        self._envs, self._id = envs, env_id
        self.steps_per_second = 60 / FRAMES_PER_STEP
        if isinstance(envs, CheckedEnvironments):
            self.steps_per_second = float(getattr(envs.envs[0], "metadata", {}).get("render_fps") or 30)

    def image(self) -> np.ndarray:
        """Return an RGB image of the current state, as uint8 [height, width, 3]."""
        if isinstance(self._envs, AtariGames):
            return self._envs.screen(0)
        assert isinstance(self._envs, CheckedEnvironments)
        try:
            with temporary_variables(NO_SCREEN):
                image = np.asarray(on_host(self._envs.envs[0].render()))
        except (gymnasium.error.Error, ImportError, NotImplementedError) as error:
            raise BadInput(f"{self._id} cannot be shown: {error}") from error
        image = image[0] if self._envs.batched and image.ndim == 4 else image
        if image.ndim != 3 or image.shape[2] not in (3, 4):
            raise BadInput(f"{self._id} renders an array shaped {image.shape}, and not [height, width, 3]")
        return image[..., :3].astype(np.uint8)
