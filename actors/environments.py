"""Copies of a Gymnasium environment, which are stepped one after another."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np

from brickyard.actors.checked import CheckedEnvironments, numbers_in, one_number
from brickyard.actors.gymnasium_spaces import describe
from brickyard.actors.making import NEW_INTERFACE, OLD_INTERFACE, Scorer, layers, make_gymnasium
from brickyard.actors.masks import MaskGuard, guard_masks, mask_source, read_mask
from brickyard.actors.time_step import Seed, TimeStep
from brickyard.core.errors import BadInput
from brickyard.core.settings import EnvSettings
from brickyard.core.spaces import Spaces
from brickyard.core.stalls import calls_the_environment


class GymnasiumEnvironments(CheckedEnvironments):
    """Several copies of one Gymnasium environment, each of which is reset when its episode ends."""

    batched = False

    def __init__(
        self,
        first: gymnasium.Env,
        settings: EnvSettings,
        count: int,
        info_keys: Sequence[str] = (),
        like: Spaces | None = None,
        /,
        **kwargs: Any,
    ) -> None:
        """Take over the `first` copy, and make the others."""
        super().__init__(settings, info_keys)
        self._own(first)
        with self._closing as opening:
            self.spaces = self._plain = describe(first, self._id).calibrated_like(like)
            for _ in range(count - 1):
                self._own(make_gymnasium(settings, True, **kwargs))
            self._closing = opening.pop_all()
        self.rows, self.observation_space = count, first.observation_space
        self._scorers = [next((each for each in layers(env) if isinstance(each, Scorer)), None) for env in self.envs]
        self._guards: dict[int, list[MaskGuard]] = {}
        self._masks = [np.empty(0, bool)] * count
        self.last_infos: list[Any] = [{}] * count  # from each copy's latest step
        self._all, self._no_infos = np.ones(count, bool), np.empty((count, 0))

    def exact_numbers(self) -> np.ndarray:
        return self._plain.exact_numbers(self.last_observation)

    def info_names(self) -> list[str]:
        return list(numbers_in(self.last_infos[0]))

    def reset(self, seed: Seed) -> np.ndarray:
        seeds = (
            [None if seed is None else seed + env for env in range(self.rows)] if not isinstance(seed, list) else seed
        )
        return np.stack([self._restart(env, each) for env, each in enumerate(seeds)])

    def restart(self, rows: np.ndarray) -> np.ndarray:
        return np.stack([self._restart(env) for env in rows.tolist()])

    @calls_the_environment
    def _restart(self, env: int, seed: int | None = None) -> np.ndarray:
        """Reset one copy, and return its first observation."""
        result: Any = None
        try:
            result = self.envs[env].reset() if seed is None else self.envs[env].reset(seed=seed)
            if not (isinstance(result, tuple | list) and len(result) == 2):
                raise TypeError(f"reset returned a {type(result).__name__}")
            if not self._was_reset and self._uses_masks and not self._plain.is_continuous:
                source = mask_source(self.envs[env], result[1])
                self.spaces = self._plain.masked(source) if source else self._plain
            if self.spaces.masks and env not in self._guards:
                self._guards[env] = guard_masks(self.envs[env], self._id, (result[0], result[1]))
            frame = self._frame(env, result[0], result[1])
        except (TypeError, ValueError):
            if not self._was_reset and not (isinstance(result, tuple) and result[1:] and isinstance(result[-1], dict)):
                self._check_interface()
            raise
        self._was_reset = True
        return self._finite(frame)

    def step(self, actions: np.ndarray, which: np.ndarray | None = None) -> TimeStep:
        envs, legal = range(self.rows) if which is None else which.tolist(), self.spaces.legal(actions)
        sent = map(np.array, legal) if self.spaces.bounds or self.spaces.choices else legal.tolist()
        sent = map(self.spaces.nest, legal) if self.spaces.action_parts else sent
        seen, *columns = zip(*map(self._step, envs, actions, sent), strict=True)
        frames, (scores, rewards, over, out_of_time) = self._finite(np.array(seen)), np.array(columns)
        self._check_finite_rewards(rewards, scores)
        terminated, ended = over != 0, (over != 0) | (out_of_time != 0)
        infos = np.array([self._numbers(env) for env in envs]) if self._info_keys else self._no_infos[: len(envs)]
        observations, acted = frames, self._all[: len(envs)]
        if ended.any():
            observations = frames.copy()
            observations[ended] = [self._restart(envs[row]) for row in np.flatnonzero(ended)]
        return TimeStep(observations, frames, scores, rewards, terminated, ended, ended & ~terminated, acted, infos)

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
        frame = self._as_frames(observation)
        if self.spaces.masks:
            self._masks[env] = (
                self._last_mask(env, observation, info, terminated)
                if terminated or truncated
                else self._mask(env, observation, info)
            )
            return np.concatenate([frame.ravel(), self._masks[env]])
        self._refuse_late_masks(info)
        return frame

    def _mask(self, env: int, observation: Any, info: Any) -> np.ndarray:
        assert self.spaces.masks
        given = read_mask(self.spaces.masks.source, self.envs[env], observation, info)
        try:
            mask = self.spaces.as_mask(given)
        except (TypeError, ValueError) as error:
            raise self._bad_mask(error) from error
        if not mask.any():
            raise self._empty_mask()
        return mask

    def _last_mask(self, env: int, observation: Any, info: Any, terminated: float) -> np.ndarray:
        """Return the action mask after an episode's last step, or one that allows everything if there is none.

        Only the bootstrap at a time limit uses this mask, and the environment need not give it.
        """
        if not terminated:
            with suppress(Exception):
                return self._mask(env, observation, info)
        return np.ones(self.spaces.outputs, bool)

    def _numbers(self, env: int) -> list[float]:
        found = numbers_in(self._wanted(self.last_infos[env]))
        return [found.get(key, np.nan) for key in self._info_keys]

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
