"""The kinds of action beyond one choice, and the maps from what a network gives to what an environment takes."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

UNBOUNDED = 1e30  # a bound at least this large counts as no bound


@dataclass(frozen=True)
class Bounds:
    """A space of continuous actions, and the map from a network's outputs to it.

    An output of -1 or 1 stands for the low or the high bound, in each dimension that has both. If `scale` is set, an
    output of 0 stands for the legal action nearest to 0 instead, and an output of 1 for `scale` more than that.
    """

    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]
    scale: float | None = field(default=None, compare=False)  # chosen when the run began, and no part of the space

    @property
    def finite(self) -> bool:
        return max(map(abs, self.low + self.high)) < UNBOUNDED

    @property
    def rest(self) -> np.ndarray:
        """The legal action that is nearest to 0."""
        return np.clip(0, self.low, self.high)

    @cached_property
    def centre_and_radius(self) -> tuple[np.ndarray, np.ndarray]:
        """The two arrays that turn a network's output into an action, as `centre + radius * output`."""
        low, high = np.array(self.low), np.array(self.high)
        bounded, size = (low > -UNBOUNDED) & (high < UNBOUNDED), self.scale or 1
        spanned = bounded & ((high - low) / 2 <= (self.scale or np.inf))  # no scale makes a range wider
        return np.where(spanned, (low + high) / 2, self.rest), np.where(spanned, (high - low) / 2, size)

    @cached_property
    def reach(self) -> float:
        """The size that a network's output needs to reach the furthest bound. It is 1 unless `scale` is set."""
        centre, radius = self.centre_and_radius
        distances = np.abs(np.array([self.low, self.high]) - centre).max(0)
        return float((distances[radius > 0] / radius[radius > 0]).max(initial=1)) if self.scale else 1.0

    def legal(self, action: np.ndarray) -> np.ndarray:
        """Scale and clip a network's action, or a batch of them, into what the environment takes."""
        centre, radius = self.centre_and_radius
        clipped = np.clip(centre + radius * action, self.low, self.high)
        return clipped.astype(self.dtype).reshape(action.shape[:-1] + self.shape)


@dataclass(frozen=True)
class Choices:
    """A space of several discrete choices made at once: `MultiDiscrete`, `MultiBinary`, or a `Box` of integers."""

    shape: tuple[int, ...]
    dtype: str
    counts: tuple[int, ...]
    starts: tuple[int, ...]

    def legal(self, action: np.ndarray) -> np.ndarray:
        return (action + self.starts).astype(self.dtype).reshape(action.shape[:-1] + self.shape)


@dataclass(frozen=True)
class ActionPart:
    """One piece of a `Dict` or `Tuple` action: some choices, or some continuous numbers."""

    path: tuple[str | int, ...]  # the keys of dicts and the indices of tuples that lead to it
    shape: tuple[int, ...]
    dtype: str
    start: int  # its place in a flat action, which has all the choices and then all the continuous numbers

    @property
    def place(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape))


def nested(leaves: list[tuple[tuple[str | int, ...], Any]]) -> Any:
    """Return the dicts and tuples that have these values at these paths."""
    if not leaves[0][0]:
        return leaves[0][1]
    keys = list(dict.fromkeys(path[0] for path, _ in leaves))
    inner = [nested([(path[1:], value) for path, value in leaves if path[0] == key]) for key in keys]
    return tuple(inner) if keys == list(range(len(keys))) else dict(zip(keys, inner, strict=True))
