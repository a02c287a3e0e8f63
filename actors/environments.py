"""A vector of Gymnasium environments, which checks and copies everything that they return."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import gymnasium
import numpy as np

from brickyard.actors.atari import AtariGames
from brickyard.actors.gymnasium_spaces import describe
from brickyard.actors.helper_process import EnvironmentsElsewhere
from brickyard.actors.making import (
    NEW_INTERFACE,
    OLD_INTERFACE,
    Scorer,
    atari_rules,
    comes_with_gymnasium,
    layers,
    make_gymnasium,
)
from brickyard.actors.masks import MASK_KEY, MaskGuard, guard_masks, mask_source, read_mask
from brickyard.actors.time_step import Environments, TimeStep
from brickyard.core.errors import BadInput, NonFinite
from brickyard.core.settings import AtariSettings, EnvSettings
from brickyard.core.spaces import Spaces
from brickyard.core.stalls import calls_the_environment

_open_copies: Counter[str] = Counter()  # how many copies of each environment id are open in this process


def make_environments(
    env: EnvSettings,
    count: int,
    atari: AtariSettings,
    info_keys: Sequence[str] = (),
    alone: bool = False,
    like: Spaces | None = None,
) -> Environments:
    """Make `count` copies of an environment, with the observation origin and action scale of the spaces `like`.

    `alone` says that a process can hold only one copy. The environment then runs in a helper process if this process
    has a copy open, or has closed one and cannot make another.
    """
    if rules := atari_rules(env, atari.preprocess):
        return AtariGames(rules, count, atari)
    if alone and env.id in _open_copies and not comes_with_gymnasium(env.id):
        if not _open_copies[env.id]:
            with suppress(Exception):  # some simulators start only once per process; other errors recur in the helper
                return GymnasiumEnvironments(env, count, info_keys, like)
        return EnvironmentsElsewhere(GymnasiumEnvironments, env, count, info_keys, like)
    return GymnasiumEnvironments(env, count, info_keys, like)


def one_number(value: Any) -> float | None:
    """Return the value as a float if it holds exactly one number, else None."""
    if isinstance(value, float | np.floating):
        return float(value)
    try:
        number = value.item() if hasattr(value, "requires_grad") else value  # numpy refuses some of torch's tensors
        array = np.asarray(number)
        return float(array.item()) if isinstance(number, int) or array.dtype.kind in "biuf" else None
    except Exception:  # it may be any object at all
        return None


def numbers_in(info: Any, prefix: str = "") -> dict[str, float]:
    """Return the finite numbers in an `info`, by their dotted keys."""
    found: dict[str, float] = {}
    for key, value in info.items() if isinstance(info, Mapping) else ():
        if isinstance(value, Mapping):
            found |= numbers_in(value, f"{prefix}{key}.") if prefix.count(".") < 4 else {}
        elif (number := one_number(value)) is not None and np.isfinite(number):
            found[f"{prefix}{key}"] = number
    return found


class GymnasiumEnvironments:
    """Several copies of one Gymnasium environment, each of which is reset when its episode ends.

    `spaces` includes action masks only after the first reset, because that reset's `info` may be what shows them.
    """

    def __init__(
        self,
        settings: EnvSettings,
        count: int,
        info_keys: Sequence[str] = (),
        like: Spaces | None = None,
        **kwargs: Any,
    ) -> None:
        self._id, self._info_keys = settings.id, info_keys
        self._uses_masks, self._was_reset = settings.action_masks, False
        with ExitStack() as stack:
            self.envs: list[gymnasium.Env] = []
            for _ in range(count):
                self.envs.append(env := make_gymnasium(settings, True, **kwargs))
                _open_copies[self._id] += 1
                stack.callback(_open_copies.subtract, [self._id])
                stack.callback(env.close)
            self.spaces = self._plain = describe(self.envs[0], self._id).calibrated_like(like)
            self._closing = stack.pop_all()
        self._scorers = [next((each for each in layers(env) if isinstance(each, Scorer)), None) for env in self.envs]
        self._guards: dict[int, list[MaskGuard]] = {}
        self._masks = [np.empty(0, bool)] * count
        self.first_info: Any = None  # of the first reset
        self.last_infos: list[Any] = [{}] * count  # from each copy's latest step
        self.last_observation: Any = None  # as the environment gave it

    def reset(self, seed: int | None) -> np.ndarray:
        return np.stack([self.restart(env, None if seed is None else seed + env) for env in range(len(self.envs))])

    @calls_the_environment
    def restart(self, env: int, seed: int | None = None) -> np.ndarray:
        """Reset one copy, and return its first observation."""
        result: Any = None
        try:
            result = self.envs[env].reset() if seed is None else self.envs[env].reset(seed=seed)
            if not (isinstance(result, tuple | list) and len(result) == 2):
                raise TypeError(f"reset returned a {type(result).__name__}")
            if not self._was_reset and self._uses_masks and not self._plain.bounds:
                source = mask_source(self.envs[env], result[1])
                self.spaces = self._plain.masked(source) if source else self._plain
            if self.spaces.masks and env not in self._guards:
                self._guards[env] = guard_masks(self.envs[env], self._id, (result[0], result[1]))
            frame = self._frame(env, result[0], result[1])
        except (TypeError, ValueError):
            if not self._was_reset and not (isinstance(result, tuple) and result[1:] and isinstance(result[-1], dict)):
                self._check_interface()
            raise
        if not self._was_reset:
            self._was_reset, self.first_info = True, result[1]
        return self._finite(frame)

    def step(self, actions: np.ndarray, which: np.ndarray | None = None) -> TimeStep:
        envs = list(range(len(self.envs))) if which is None else which.tolist()
        bounds = self.spaces.bounds
        legal = map(np.array, bounds.legal(actions)) if bounds else map(self.spaces.legal, actions)
        seen, *columns = zip(*map(self._step, envs, actions, legal), strict=True)
        frames, (scores, rewards, over, out_of_time) = self._finite(np.array(seen)), np.array(columns)
        if not np.isfinite(rewards + scores).all():
            raise NonFinite(f"{self._id} gave a non-finite reward")
        terminated, ended = over != 0, (over != 0) | (out_of_time != 0)
        infos = [self._numbers(self.last_infos[env]) for env in envs] if self._info_keys else []
        observations = frames
        if ended.any():
            observations = frames.copy()
            observations[ended] = [self.restart(envs[row]) for row in np.flatnonzero(ended)]
        return TimeStep(observations, frames, scores, rewards, terminated, ended, ended & ~terminated, infos)

    @calls_the_environment
    def close(self) -> None:
        self._closing.close()

    @calls_the_environment
    def _step(self, env: int, action: np.ndarray, legal: Any) -> tuple[np.ndarray, float, float, float, float]:
        """Step one copy, and return its frame, score, reward, and terminated and truncated flags.

        `action` is in the networks' form and `legal` in the environment's. The score is the reward before wrappers
        changed it.
        """
        spaces, scorer = self.spaces, self._scorers[env]
        if spaces.masks and not spaces.allows(self._masks[env], action):
            raise BadInput(f"the policy chose {legal}, which the mask of {self._id} forbids")
        for guard in self._guards.get(env, ()):
            guard.expect(legal)
        if scorer:
            scorer.rewards.clear()
        try:
            result = self.envs[env].step(legal)
        except ValueError as error:
            if "values to unpack (expected 5, got 4)" in str(error):  # in a wrapper
                raise BadInput(f"{self._id} has {OLD_INTERFACE}: {NEW_INTERFACE}") from error
            raise
        if not isinstance(result, tuple | list) or len(result) != 5:
            old = isinstance(result, tuple | list) and len(result) == 4
            raise BadInput(
                f"{self._id} has {OLD_INTERFACE if old else 'a step that returns something else'}: {NEW_INTERFACE}"
            )
        observation, reward, terminated, truncated, info = result
        score = reward = self._number("reward", reward)
        if scorer and None not in (own := list(map(one_number, scorer.rewards))):  # a wrapper may merge several steps
            score = sum(filter(None, own))
        flags = self._flag("terminated", terminated), self._flag("truncated", truncated)
        self.last_infos[env] = info
        return self._frame(env, observation, info, *flags), score, reward, *flags

    def _frame(self, env: int, observation: Any, info: Any, terminated: float = 0, truncated: float = 0) -> np.ndarray:
        """Check an observation, and return a copy of it with its action mask appended.

        This must happen before the next call to any environment, because they may share one buffer.
        """
        self.last_observation = observation
        try:
            frame = self._plain.as_array(observation)
        except (LookupError, TypeError, ValueError) as error:
            raise BadInput(f"{self._id} gave an observation that does not fit its space: {error!r}") from error
        if frame.shape != self._plain.frame_shape:
            raise BadInput(f"{self._id} declares observations shaped {self._plain.frame_shape}, not {frame.shape}")
        if self.spaces.masks:
            self._masks[env] = (
                self._last_mask(env, observation, info, terminated)
                if terminated or truncated
                else self._mask(env, observation, info)
            )
            return np.concatenate([frame.ravel(), self._masks[env]])
        if self._uses_masks and not self.spaces.bounds and isinstance(info, dict) and MASK_KEY in info:
            raise BadInput(f"{self._id} must give info[{MASK_KEY!r}] at a reset too; or set env.action_masks = false")
        return frame

    def _mask(self, env: int, observation: Any, info: Any) -> np.ndarray:
        assert self.spaces.masks
        given = read_mask(self.spaces.masks.source, self.envs[env], observation, info)
        try:
            mask = self.spaces.as_mask(given)
        except (TypeError, ValueError) as error:
            raise BadInput(f"{self._id}: {error}; env.action_masks = false ignores masks") from error
        if not mask.any():
            raise BadInput(f"{self._id} gave an action mask that allows nothing, and the episode has not ended")
        return mask

    def _last_mask(self, env: int, observation: Any, info: Any, terminated: float) -> np.ndarray:
        """Return the action mask after an episode's last step, or one that allows everything if there is none.

        Only the bootstrap at a time limit uses this mask, and the environment need not give it.
        """
        if not terminated:
            with suppress(Exception):
                return self._mask(env, observation, info)
        return np.ones(self.spaces.outputs, bool)

    def _finite(self, frames: np.ndarray) -> np.ndarray:
        if self.spaces.dtype == "float32" and not np.isfinite(frames).all():
            *_, index = np.nonzero(~np.isfinite(frames).reshape(-1, math.prod(self.spaces.frame_shape)))
            value = frames[~np.isfinite(frames)][0]
            remedy = '; for "no reading", give any number up to 1e38 in its place' * bool(np.isinf(value))
            raise NonFinite(
                f"{self._id} gave a non-finite observation: {value} at {self.spaces.place_of(index[0])}{remedy}"
            )
        return frames

    def _number(self, name: str, value: Any) -> float:
        if (number := one_number(value)) is None:
            raise BadInput(f"{self._id} gave {value!r:.100} as its {name}, which must be one number")
        return number

    def _flag(self, name: str, value: Any) -> float:
        return 0.0 if value is False or value is None else self._number(f"{name} flag", value)

    def _numbers(self, info: Any) -> dict[str, float]:
        tops = {top for key in self._info_keys for top in (key, key.partition(".")[0])}
        found = numbers_in(
            {key: value for key, value in (info if isinstance(info, Mapping) else {}).items() if str(key) in tops}
        )
        return {key: found[key] for key in self._info_keys if key in found}

    def _check_interface(self) -> None:
        """Raise `BadInput` if the first reset failed because the environment has Gym's old interface."""
        try:
            result = self.envs[0].unwrapped.reset(seed=0, options=None)
        except TypeError as error:
            if "unexpected keyword argument 'seed'" not in str(error) and "argument 'options'" not in str(error):
                return
        else:
            if isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | None):
                return
        raise BadInput(f"{self._id} has {OLD_INTERFACE}: {NEW_INTERFACE}") from None
