"""Opening a Minari dataset, and reading its episodes as checked arrays in the networks' form."""

import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec as find_module
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector.utils import batch_space, iterate

from brickyard.actors.gymnasium_spaces import BareSpaces, describe
from brickyard.actors.making import find_maker, make_gymnasium
from brickyard.actors.masks import MASK_KEY
from brickyard.core.errors import BadInput, described
from brickyard.core.settings import NO_SIMULATOR, EnvSettings
from brickyard.core.spaces import Spaces
from brickyard.core.user_code import import_object

IGNORING_MASKS = "env.action_masks = false ignores masks"
OUR_ENV_KEY = "brickyard_env"  # in the metadata of a dataset that `record` wrote: its `env` settings


def import_minari() -> Any:
    if not all(map(find_module, ("minari", "h5py"))):
        raise BadInput("logs need the `minari` extra: pip install 'minari[hdf5]'")
    import minari

    return minari


class Episode(NamedTuple):
    """One logged episode of T steps."""

    observations: np.ndarray  # [T + 1, ...], with their masks if the spaces have any
    actions: np.ndarray  # [T, ...]
    rewards: np.ndarray  # [T]
    terminated: bool  # else it was cut off, and its last step bootstraps


class Dataset:
    """A Minari dataset, by its folder or its local id. Whatever is wrong with it raises `BadInput`."""

    def __init__(self, name: str) -> None:
        minari, given = import_minari(), Path(name).expanduser()
        places = [given, given.parent, minari.storage.get_dataset_path() / name]
        if given.name != "data":
            del places[1]
        if not (folders := [place for place in places if (place / "data").is_dir()]):
            raise BadInput(f"{name} is neither a Minari dataset's folder, which holds data/, nor a local dataset's id")
        self.path, self.remarks = folders[0].absolute(), dict[str, int]()
        with self._reading():
            self._metadata = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(self.path / "data")
            # Without those, Minari would make whatever environment the file names.
            if not {"observation_space", "action_space"} <= self._metadata.keys():
                raise KeyError("its metadata has no spaces")
            self.minari = minari.MinariDataset(self.path / "data")
            self.steps, self.episodes = int(self.minari.total_steps), int(self.minari.total_episodes)
        if self.steps < 1:
            raise BadInput(f"the dataset {self.path} is empty")
        alone = BareSpaces(self.minari.observation_space, self.minari.action_space)
        self.spaces = describe(alone, f"the dataset {self.path}")

    def env(self) -> EnvSettings:
        """Return the environment that the dataset names, or else a stand-in that only shows its episodes.

        A dataset may be a stranger's, so it can name only an environment, a wrapper, or a function of the user's own.
        """
        try:
            if (env := self._named_env()) and _is_safe(env):
                make_gymnasium(env).close()
                return env
        except BadInput:  # it cannot be made here
            pass
        return EnvSettings(NO_SIMULATOR, {"data": str(self.path)})

    def _named_env(self) -> EnvSettings | None:
        """Return the environment in the metadata, or None if there is none that settings can describe."""
        if own := self._metadata.get(OUR_ENV_KEY):
            with self._reading():
                return EnvSettings(own["id"], own["kwargs"], tuple(own["wrappers"]), own["action_masks"])
        if not (spec := self.minari.env_spec) or any(each.kwargs is None for each in spec.additional_wrappers):
            return None
        known = gymnasium.registry.get(spec.id)
        given, usual = (
            each.kwargs | {"max_episode_steps": each.max_episode_steps} if each else {} for each in (spec, known)
        )
        kwargs = {key: value for key, value in given.items() if value != usual.get(key) and key != "render_mode"}
        wrappers = tuple(
            {"name": each.entry_point} | {key: value for key, value in each.kwargs.items() if value is not None}
            for each in spec.additional_wrappers
        )
        module = "" if known else f"{str(spec.entry_point).partition(':')[0]}:"
        return None if None in kwargs.values() else EnvSettings(module + spec.id, kwargs, wrappers)

    def check_fits(self, spaces: Spaces, env_id: str) -> None:
        """Refuse an environment whose observations or actions are not the dataset's."""

        def outline(each: Spaces) -> object:
            parts = {part.path: replace(part, scale=1.0) for part in each.parts}
            seen = parts or (each.observation_shape, each.dtype)
            actions = {part.path: (part.shape, "float" in part.dtype) for part in each.action_parts}
            kinds = (
                each.choices and sorted(each.choices.counts),
                each.bounds and sorted(zip(each.bounds.low, each.bounds.high, strict=True)),
            )
            return seen, each.actions, each.first_action, actions, kinds

        if spaces.agents:
            raise BadInput(f"logs are of one agent, and {env_id} has several")
        if outline(self.spaces) != outline(spaces.unmasked):
            seen, done = self.minari.observation_space, self.minari.action_space
            raise BadInput(
                f"the dataset does not fit {env_id}, which has {spaces}; "
                f"{self.path} has the observations {seen!s:.200} and the actions {done!s:.200}"
            )

    def read(self, spaces: Spaces) -> Iterator[Episode]:
        """Yield every episode that has a step. `remarks` then counts the steps in which anything was amended."""
        steps, self.remarks = 0, {}
        with self._reading():
            for number, episode in enumerate(self.minari.iterate_episodes()):
                try:
                    yield from [self._checked(episode, spaces)] if len(episode.rewards) else []
                except (LookupError, TypeError, ValueError) as error:
                    raise ValueError(f"in episode {number}: {error}") from error
                steps += len(episode.rewards)
            if steps != self.steps:
                raise ValueError(f"its episodes have {steps:,} steps, and its metadata says {self.steps:,}")

    def _checked(self, episode: Any, spaces: Spaces) -> Episode:
        count, plain = len(episode.rewards), spaces.unmasked
        frames = plain.as_array(episode.observations, (count + 1,))
        if frames.shape != (count + 1, *plain.observation_shape):
            raise ValueError(f"{count} steps need {count + 1} observations, and they are shaped {frames.shape}")
        ends = np.reshape(episode.terminations, count).astype(bool)
        if (ends | np.reshape(episode.truncations, count).astype(bool))[:-1].any():
            raise ValueError("it ends before its last step")
        actions, rewards = spaces.as_actions(episode.actions, count), np.reshape(episode.rewards, count).astype(float)
        for name, values in (("an observation", frames), ("an action", actions), ("a reward", rewards)):
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                raise ValueError(f"{name} is not finite, at step {np.argwhere(~np.isfinite(values))[0, 0]}")
        if spaces.bounds:
            legal = spaces.as_actions(spaces.nest(spaces.legal(actions)), count)
            self._remark("have an action beyond its bounds, which is clipped", np.abs(legal - actions).max(1) > 1e-4)
            actions = legal
        if spaces.masks:
            masks = self._masks(episode, spaces, count + 1)
            if not (allowed := spaces.allows(masks[:-1], actions)).all():
                raise ValueError(
                    f"the action at step {allowed.argmin()} is one that its mask forbids; {IGNORING_MASKS}"
                )
            masks[-1] |= ends[-1] or not masks[-1].any()
            frames = np.concatenate([frames.reshape(count + 1, -1), masks], 1, dtype=frames.dtype)
        return Episode(frames, actions, rewards, bool(ends[-1]))

    def _masks(self, episode: Any, spaces: Spaces, count: int) -> np.ndarray:
        assert spaces.masks
        owner = episode.observations if spaces.masks.source == "key" else episode.infos or {}
        if MASK_KEY in owner:
            return spaces.as_mask(owner[MASK_KEY], (count,))
        self._remark(f"have no {MASK_KEY} in their infos, so every action counts as legal there", np.ones(count - 1))
        return np.ones((count, spaces.outputs), bool)

    def _remark(self, what: str, steps: np.ndarray) -> None:
        if count := np.count_nonzero(steps):
            self.remarks[what] = self.remarks.get(what, 0) + int(count)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            raise BadInput(f"the dataset {self.path} cannot be read here: {error}") from error
        except (AssertionError, LookupError, OSError, RuntimeError, TypeError, ValueError) as error:
            raise BadInput(f"the dataset {self.path} is damaged: {described(error)}") from error


def _is_safe(env: EnvSettings) -> bool:
    if any(module.partition(".")[0] in sys.stdlib_module_names for module in env.modules):
        return False

    def is_known(maker: Any, base: type) -> bool:
        file = getattr(sys.modules.get(getattr(maker, "__module__", "")), "__file__", None)
        is_own = file and not any(Path(file).is_relative_to(prefix) for prefix in (sys.prefix, sys.base_prefix))
        return bool(is_own) or (isinstance(maker, type) and issubclass(maker, base))

    maker = find_maker(env.id)
    wrappers_are = all(is_known(import_object(name), gymnasium.Wrapper) for name, _ in env.wrapper_calls)
    return wrappers_are and (not callable(maker) or is_known(maker, gymnasium.Env))


class Logs(gymnasium.Env):
    """Stands in for the simulator of a dataset that has none. It shows the logged episodes, whatever the actions."""

    def __init__(self, data: str) -> None:
        self._dataset = Dataset(data)
        self.observation_space, self.action_space = (
            self._dataset.minari.observation_space,
            self._dataset.minari.action_space,
        )
        self._next = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._next = self._next if seed is None else seed
        with self._dataset._reading():
            while not len((episode := self._dataset.minari[self._next % self._dataset.episodes]).rewards):
                self._next += 1
            self._next, self._episode, self._step = self._next + 1, episode, 0
            self._seen = list(iterate(batch_space(self.observation_space), episode.observations))
        return self._seen[0], self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._step += 1
        is_last = self._step >= min(len(self._episode.rewards), len(self._seen) - 1)
        reward = float(self._episode.rewards[self._step - 1])
        return self._seen[self._step], reward if math.isfinite(reward) else 0.0, False, is_last, self._info()

    def _info(self) -> dict[str, Any]:
        masks = (self._episode.infos or {}).get(MASK_KEY)
        return {} if masks is None or isinstance(masks, Mapping) else {MASK_KEY: masks[self._step]}
