"""A batched simulator, as Gymnasium's `VectorEnv`. Everything that it returns is checked and copied as whole arrays."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from brickyard.actors.checked import CheckedEnvironments, entries_of, one_number
from brickyard.actors.gymnasium_spaces import describe
from brickyard.actors.making import BatchScorer, layers, time_limit_to_add
from brickyard.actors.masks import MASK_KEY, batch_mask_source, read_batch_masks
from brickyard.actors.time_step import Seed, TimeStep
from brickyard.core.errors import BadInput
from brickyard.core.settings import MAX_ROWS, EnvSettings
from brickyard.core.spaces import Spaces
from brickyard.core.stalls import calls_the_environment
from brickyard.core.tensors import device_of, on_device, on_host

INTERFACE = (
    "reset(*, seed, options) must return (observations, info), and step(actions) must return "
    "(observations, rewards, terminated, truncated, info), where info is a dict of arrays"
)
SAY_THE_MODE = 'set metadata["autoreset_mode"] to the gymnasium.vector.AutoresetMode that it follows'


def numbers_by_row(info: Any, rows: int) -> dict[str, np.ndarray]:
    """Return the numbers [rows] in a batched `info` by their dotted names, with NaN for a row that has none."""
    found = {}
    for name, owner, key in entries_of(info):
        is_flags = str(key).startswith("_") and str(key)[1:] in owner  # which say what rows have that key
        with suppress(Exception):  # it may be any object at all
            if (values := np.asarray(on_host(owner[key]))).dtype == object and values.shape == (rows,):
                values = np.fromiter(map(one_number, values), object).astype(float)  # as Gymnasium holds numpy's bools
            if not is_flags and values.dtype.kind in "biuf":
                values = np.broadcast_to(values.reshape(rows) if values.size > 1 else values.ravel(), rows)
                found[name] = np.where(np.isfinite(values) & on_host(owner.get(f"_{key}", True)), values, np.nan)
    return found


class BatchedEnvironments(CheckedEnvironments):
    """The rows of one `VectorEnv`, in any of its autoreset modes. If it gives torch tensors, it gets them too."""

    batched = True

    def __init__(
        self, env: VectorEnv, settings: EnvSettings, info_keys: Sequence[str] = (), like: Spaces | None = None
    ) -> None:
        super().__init__(settings, info_keys)
        self._own(env)
        with self._closing as opening:
            self.rows = getattr(env, "num_envs", 0)
            if not (isinstance(self.rows, int | np.integer) and 1 <= self.rows <= MAX_ROWS):
                raise BadInput(f"{self._id} has num_envs = {self.rows!r}; a batch must have 1 to {MAX_ROWS:,} copies")
            self.rows = int(self.rows)
            self.spaces = self._plain = describe(env, self._id).calibrated_like(like)
            try:
                self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
            except ValueError as error:
                raise BadInput(f"{self._id} must {SAY_THE_MODE}: {error}") from error
            self._closing = opening.pop_all()
        self._env, self.observation_space = env, env.single_observation_space
        self._scorer = next((layer for layer in layers(env) if isinstance(layer, BatchScorer)), None)
        self._has_own_scores = bool(self._scorer) or env.unwrapped is env  # a wrapper may add to a reset's reward
        self._limit, self._lengths = time_limit_to_add(settings), np.zeros(self.rows, np.int64)
        self._acting = self._all = np.ones(self.rows, bool)  # the others' next step only resets them
        self._none = ~self._all
        self._no_infos = np.empty((self.rows, 0))
        self._observations = np.empty(0)
        self._device: Any = None  # of its tensors
        self._last_info: Any = {}

    def exact_numbers(self) -> np.ndarray:
        return self._plain.exact_numbers(self.last_observation, (self.rows,))[0]

    def info_names(self) -> list[str]:
        return [name for name, numbers in numbers_by_row(self._last_info, self.rows).items() if np.isfinite(numbers[0])]

    def reset(self, seed: Seed) -> np.ndarray:
        every = {"reset_mask": self._all.copy()} if self._was_reset and self._mode is AutoresetMode.DISABLED else None
        observation, info = self._reset(seed, None if seed is not None else every)
        if not self._was_reset and self._uses_masks and not self._plain.is_continuous:
            source = batch_mask_source(self._env, info, self._id)
            self.spaces = self._plain.masked(source) if source else self._plain
        self._was_reset, self._acting, self._lengths[:] = True, self._all, 0
        self._observations = self._with_masks(self._seen(observation), observation, info, self._all)
        return self._observations.copy()

    def restart(self, rows: np.ndarray) -> np.ndarray:
        return self.reset(None)[rows]

    def step(self, actions: np.ndarray, which: np.ndarray | None = None) -> TimeStep:
        spaces, acted = self.spaces, self._acting
        if spaces.masks and not (allowed := spaces.allows(self._observations[:, -spaces.outputs :], actions)).all():
            raise BadInput(
                f"the policy chose {spaces.legal(actions)[~allowed][0]}, which the mask of {self._id} forbids"
            )
        observation, rewards, terminated, truncated, info = self._step(spaces.nest(spaces.legal(actions)))
        scores = rewards = self._column("rewards", rewards, np.float64)
        if self._scorer:
            scores = sum(self._column("rewards", each, np.float64) for each in self._scorer.rewards)  # type: ignore[assignment]
        terminated = self._column("terminated flags", terminated, bool)
        ended = terminated | self._column("truncated flags", truncated, bool)
        if acted is not self._all:
            self._check_only_reset(resetting := (~acted).nonzero()[0], scores, ended)
            scores[resetting] = rewards[resetting] = 0
        self._check_finite_rewards(rewards, scores)

        plain, has_ends = self._seen(observation), np.count_nonzero(ended) > 0
        in_same_step = has_ends and self._mode is AutoresetMode.SAME_STEP
        if has_ends and not in_same_step and "final_obs" in info:
            raise BadInput(f"{self._id} gives info['final_obs'], so it seems to reset in the same step; {SAY_THE_MODE}")
        out_of_time = self._count_towards_the_limit(acted, ended)
        going_on = self._all if in_same_step else ~ended
        observations = frames = self._with_masks(
            plain, observation, info, going_on & ~out_of_time if self._limit else going_on
        )
        infos, self._last_info = self._numbers(info), info
        if in_same_step:
            frames = self._final_frames(frames, info, ended, ended & ~terminated)
            if isinstance(final := info.get("final_info"), Mapping):
                lasts, self._last_info = self._numbers(final), {**info, **final} if ended[0] else info
                infos = np.where(ended[:, None] & ~np.isnan(lasts), lasts, infos)
        self._acting = going_on if has_ends and self._mode is AutoresetMode.NEXT_STEP else self._all
        if self._limit or (has_ends and self._mode is AutoresetMode.DISABLED):
            due = out_of_time | (ended & (self._mode is AutoresetMode.DISABLED))
            ended = ended | out_of_time
            if due.any():
                observations = self._reset_rows(due, ended, plain, observations)
        self._observations = observations
        return TimeStep(observations, frames, scores, rewards, terminated, ended, ended ^ terminated, acted, infos)

    @calls_the_environment
    def _reset(self, seed: Seed, options: dict[str, Any] | None) -> tuple[Any, Mapping]:
        given: dict[str, Any] = {
            key: value for key, value in {"seed": seed, "options": options}.items() if value is not None
        }
        try:
            result = self._env.reset(**given)
        except TypeError as error:
            if "unexpected keyword argument" in str(error) and "reset()" in str(error):
                raise BadInput(f"{self._id}: {INTERFACE}") from error
            raise
        observation, info = self._checked(result, 2)
        self._device = device_of(observation)
        return on_host(observation), info

    @calls_the_environment
    def _step(self, actions: Any) -> tuple[Any, ...]:
        if self._scorer:
            self._scorer.rewards.clear()
        sent = actions if self._device is None else on_device(actions, self._device)
        observation, *others = self._checked(self._env.step(sent), 5)
        return on_host(observation), *others

    def _checked(self, result: Any, count: int) -> Any:
        if not (isinstance(result, tuple | list) and len(result) == count and isinstance(result[-1], Mapping)):
            raise BadInput(f"{self._id}: {INTERFACE}")
        return result

    def _seen(self, observation: Any) -> np.ndarray:
        self.last_observation = observation
        return self._as_frames(observation, (self.rows,))

    def _column(self, name: str, values: Any, dtype: type) -> np.ndarray:
        array = np.asarray(on_host(values))
        if array.dtype.kind not in "biuf" or array.shape not in ((self.rows,), (self.rows, 1)):
            found = f"{array.dtype} shaped {array.shape}"
            raise BadInput(f"the {name} of {self._id} must be one number for each of {self.rows:,} copies, not {found}")
        return array.astype(dtype).reshape(self.rows)

    def _check_only_reset(self, resetting: np.ndarray, scores: np.ndarray, ended: np.ndarray) -> None:
        """Refuse a simulator that plays on in the step after an end."""
        if np.count_nonzero(ended[resetting]) or (self._has_own_scores and np.count_nonzero(scores[resetting])):
            raise BadInput(
                f"{self._id} gave a reward or an end in the step after an episode's end, which by Gymnasium's default "
                f"must only reset that copy; {SAY_THE_MODE}"
            )

    def _count_towards_the_limit(self, acted: np.ndarray, ended: np.ndarray) -> np.ndarray:
        """Return which rows meet the time limit that the settings add, among those that would go on."""
        if not self._limit:
            return self._none
        self._lengths += acted
        out_of_time = (self._lengths >= self._limit) & ~ended
        self._lengths[ended | out_of_time] = 0
        return out_of_time

    def _reset_rows(self, due: np.ndarray, ended: np.ndarray, plain: np.ndarray, before: np.ndarray) -> np.ndarray:
        """Reset the rows that are `due`, and return all the observations. `plain` and `before` are the latest."""
        if (due if self._mode is AutoresetMode.SAME_STEP else ended).all():
            return self.reset(None)
        observation, info = self._reset(None, {"reset_mask": due.copy()})
        after = self._seen(observation)
        if not np.array_equal(after[~ended], plain[~ended]):
            why = "has autoreset disabled" if not self._limit else "is to have env.kwargs.max_episode_steps"
            raise BadInput(
                f"{self._id} {why}, so reset(options={{'reset_mask': mask}}) must reset only those copies and return "
                "the others' observations as they were"
            )
        observations = before.copy()
        observations[due] = self._with_masks(after, observation, info, due)[due]
        return observations

    def _final_frames(self, frames: np.ndarray, info: Mapping, ended: np.ndarray, truncated: np.ndarray) -> np.ndarray:
        """Return the frames that the step led to, for a simulator that has reset the rows that ended already."""
        if (final := on_host(info.get("final_obs"))) is None:
            if truncated.any():
                raise BadInput(
                    f"{self._id} resets in the same step, so it must give the last observations in info['final_obs']: "
                    "learning needs them at a time limit"
                )
            return frames
        if isinstance(final, list) or getattr(final, "dtype", None) == np.dtype(object):  # with None for the others
            space, count = self.observation_space, int(ended.sum())
            try:
                each = on_host([final[row] for row in np.flatnonzero(ended)])
                final = concatenate(space, each, create_empty_array(space, count, fn=_exact_zeros))  # type: ignore[arg-type]
            except (LookupError, TypeError, ValueError) as error:
                raise BadInput(
                    f"{self._id} gave an info['final_obs'] that does not fit its space: {error!r}"
                ) from error
            last = np.zeros((self.rows, *self._plain.frame_shape), self._plain.dtype)
            last[ended] = self._as_frames(final, (count,))
        else:
            last = self._as_frames(final, (self.rows,))
        frames = frames.copy()
        if not self.spaces.masks:
            frames[ended] = self._finite(last[ended])
            return frames
        frames[ended, : -self.spaces.outputs] = last[ended].reshape(np.count_nonzero(ended), -1)
        frames[ended, -self.spaces.outputs :] = self._final_masks(final, info, ended)
        return self._finite(frames)

    def _final_masks(self, final: Any, info: Mapping, ended: np.ndarray) -> np.ndarray | bool:
        """Return the masks after the last steps of the rows that `ended`, or True where a simulator gives none."""
        assert self.spaces.masks
        if (source := self.spaces.masks.source) == "method":
            return True
        given = len(final[MASK_KEY]) if source == "key" else self.rows  # `final` may hold only the rows that ended
        try:
            masks = read_batch_masks(self.spaces, self._env, final, info.get("final_info"), np.zeros(given, bool))
        except (TypeError, ValueError):
            return True
        masks = masks[ended] if given == self.rows else masks
        return masks | ~masks.any(1, keepdims=True)

    def _with_masks(self, frames: np.ndarray, observation: Any, info: Mapping, needed: np.ndarray) -> np.ndarray:
        """Append the action masks to the frames. A row whose mask is not `needed`, and is empty, may do anything."""
        if not self.spaces.masks:
            self._refuse_late_masks(info)
            return self._finite(frames)
        try:
            masks = self._read_masks(observation, info, needed)
        except (TypeError, ValueError) as error:
            raise self._bad_mask(error) from error
        if ((empty := masks.sum(1) == 0) & needed).any():
            raise self._empty_mask()
        return self._finite(np.concatenate([frames.reshape(self.rows, -1), masks | empty[:, None]], 1))

    @calls_the_environment
    def _read_masks(self, observation: Any, info: Mapping, needed: np.ndarray) -> np.ndarray:
        return read_batch_masks(self.spaces, self._env, observation, info, needed)

    def _numbers(self, info: Mapping) -> np.ndarray:
        if not self._info_keys:
            return self._no_infos
        found, missing = numbers_by_row(self._wanted(info), self.rows), np.full(self.rows, np.nan)
        return np.stack([found.get(key, missing) for key in self._info_keys], 1)


def _exact_zeros(shape: Any, dtype: Any) -> np.ndarray:
    """Return an array that holds an observation's numbers as they are, even if the space declares a coarser type."""
    return np.zeros(shape, np.float64 if np.dtype(dtype).kind == "f" else dtype)
