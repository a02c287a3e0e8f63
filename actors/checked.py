"""What is common to single environments, batched ones and games: their records, and the checks of what they give."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from brickyard.actors.making import find_methods
from brickyard.actors.masks import MASK_KEY
from brickyard.actors.time_step import Environments
from brickyard.core.errors import BadInput, NonFinite
from brickyard.core.settings import EnvSettings
from brickyard.core.spaces import Spaces
from brickyard.core.stalls import calls_the_environment

MOST_NESTED = 4  # dictionaries within an `info`
open_copies: Counter[str] = Counter()  # how many copies or batches of each environment id are open in this process


def entries_of(info: Any, prefix: str = "") -> Iterator[tuple[str, Mapping, Any]]:
    """Yield the dotted name of each value in an `info`, with the dictionary that holds it and its key there."""
    for key, value in info.items() if isinstance(info, Mapping) else ():
        if not isinstance(value, Mapping):
            yield f"{prefix}{key}", info, key
        elif prefix.count(".") < MOST_NESTED:
            yield from entries_of(value, f"{prefix}{key}.")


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


def numbers_in(info: Any) -> dict[str, float]:
    """Return the finite numbers in an `info`, by their dotted names."""
    found = {name: one_number(owner[key]) for name, owner, key in entries_of(info)}
    return {name: number for name, number in found.items() if number is not None and np.isfinite(number)}


class CheckedEnvironments(Environments):
    """The base of the classes that check and copy everything that an environment returns.

    `spaces` includes action masks only after the first reset, because that reset's `info` may be what shows them.
    """

    rows: int
    observation_space: Any  # of one copy
    _plain: Spaces  # with no masks

    def __init__(self, settings: EnvSettings, info_keys: Sequence[str]) -> None:
        self._id, self._uses_masks, self._info_keys = settings.id, settings.action_masks, info_keys
        self._info_tops = {top for key in info_keys for top in (key, key.partition(".")[0])}
        self._closing = ExitStack()
        self._was_reset = False
        self.envs: list[Any] = []  # Gymnasium's objects, with their wrappers
        self.last_observation: Any = None  # as the environment gave it

    def exact_numbers(self) -> np.ndarray:
        """Return one row's latest observation, flat and not rounded to float32."""
        raise NotImplementedError

    def info_names(self) -> list[str]:
        """Return the dotted names of the numbers in the first row's latest `info`."""
        raise NotImplementedError

    @calls_the_environment
    def ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return `function(self, *arguments)`. Unlike a direct call, this also works through a helper process."""
        return function(self, *arguments)

    @calls_the_environment
    def set_progress(self, share: float) -> bool:
        methods = [method for env in self.envs for method in find_methods(env, "set_progress")]
        for method in methods:
            method(share)
        return bool(methods)

    @calls_the_environment
    def close(self) -> None:
        self._closing.close()

    def _own(self, env: Any) -> None:
        self.envs.append(env)
        open_copies[self._id] += 1
        self._closing.callback(open_copies.subtract, [self._id])
        self._closing.callback(env.close)

    def _wanted(self, info: Any) -> dict[Any, Any]:
        """Return the part of an `info` in which the numbers of `metrics.info_keys` are."""
        entries = info.items() if isinstance(info, Mapping) else ()
        return {
            key: value
            for key, value in entries
            if str(key).removeprefix("_") in self._info_tops or key in self._info_tops
        }

    def _as_frames(self, observation: Any, rows: tuple[int, ...] = (), plain: Spaces | None = None) -> np.ndarray:
        """Check an observation, or a batch of so many `rows`, and return a copy in the networks' form."""
        plain = plain or self._plain
        try:
            frames = plain.as_array(observation, rows)
        except (LookupError, TypeError, ValueError) as error:
            raise BadInput(f"{self._id} gave an observation that does not fit its space: {error!r}") from error
        if frames.shape != (shape := (*rows, *plain.frame_shape)):
            raise BadInput(f"{self._id} declares observations shaped {shape}, not {frames.shape}")
        return frames

    def _number(self, name: str, value: Any) -> float:
        if (number := one_number(value)) is None:
            raise BadInput(f"{self._id} gave {value!r:.100} as its {name}, which must be one number")
        return number

    def _flag(self, name: str, value: Any) -> float:
        return 0.0 if value is False or value is None else self._number(f"{name} flag", value)

    def _finite(self, frames: np.ndarray) -> np.ndarray:
        if self.spaces.dtype == "float32" and not np.isfinite(frames).all():
            *_, index = np.nonzero(~np.isfinite(frames).reshape(-1, math.prod(self.spaces.frame_shape)))
            value = frames[~np.isfinite(frames)][0]
            remedy = '; for "no reading", give any number up to 1e38 in its place' * bool(np.isinf(value))
            raise NonFinite(
                f"{self._id} gave a non-finite observation: {value} at {self.spaces.place_of(index[0])}{remedy}"
            )
        return frames

    def _check_finite_rewards(self, rewards: np.ndarray, scores: np.ndarray) -> None:
        if not np.isfinite(rewards if rewards is scores else rewards + scores).all():
            raise NonFinite(f"{self._id} gave a non-finite reward")

    def _bad_mask(self, error: Exception) -> BadInput:
        return BadInput(f"{self._id}: {error}; env.action_masks = false ignores masks")

    def _empty_mask(self) -> BadInput:
        return BadInput(f"{self._id} gave an action mask that allows nothing, and the episode has not ended")

    def _refuse_late_masks(self, info: Any) -> None:
        if self._uses_masks and not self.spaces.is_continuous and isinstance(info, dict) and MASK_KEY in info:
            raise BadInput(f"{self._id} must give info[{MASK_KEY!r}] at a reset too; or set env.action_masks = false")
