"""An environment's observation and action spaces, described without importing Gymnasium."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import getitem
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from brickyard.core.actions import ActionPart, Bounds, Choices, nested

if TYPE_CHECKING:
    from brickyard.core.agents import Agents

SMALLEST_IMAGE_SIDE = 36  # below this the three convolutions leave no pixel
SMALLEST_ENCODED_SIDE = 16  # a smaller image or board is learnt as well from a flat vector
Rows = tuple[int, ...]  # the shape of a batch: () for a single observation, or else (its size,)


@dataclass(frozen=True)
class Part:
    """One piece of an observation that is not a single Box. Numbers are scaled, and categories are made one-hot."""

    path: tuple[str | int, ...]  # the keys and indices that lead to it
    size: int  # in the flat vector
    scale: float = 1.0
    classes: tuple[int, ...] = ()  # the number of classes of each categorical variable
    starts: tuple[int, ...] = ()  # the value of each variable's first class

    def flatten(self, observation: Any, rows: Rows = (), dtype: type = np.float32) -> np.ndarray:
        """Take this part out of a whole observation, and return it as a vector [*rows, size]."""
        values = np.asarray(reduce(getitem, self.path, observation))
        if values.shape[: len(rows)] != rows:
            raise ValueError(f"{list(self.path)} is shaped {values.shape}, in a batch of {rows[0]}")
        if not self.classes:
            return values.astype(dtype).reshape(*rows, self.size) * np.float32(self.scale)
        chosen = values.reshape(-1, len(self.classes)) - self.starts
        if len(chosen) != math.prod(rows):
            raise ValueError(f"{list(self.path)} has {values.size} values")
        if (outside := (chosen < 0) | (chosen >= self.classes)).any():
            raise ValueError(f"{(chosen + self.starts)[outside.any(1)][0].tolist()} is outside its space")
        flat = np.zeros((len(chosen), self.size), np.float32)
        flat[np.arange(len(chosen))[:, None], np.cumsum(self.classes) - self.classes + chosen] = 1
        return flat.reshape(*rows, self.size)


class ImageShape(NamedTuple):
    planes: int
    height: int
    width: int
    colours: int

    @classmethod
    def of(cls, shape: tuple[int, ...], smallest_side: int) -> "ImageShape | None":
        """Read an array's shape as [planes..., height, width], with an optional last axis of colours.

        Return None if it is not an image whose sides both have at least `smallest_side` pixels.
        """
        if len(shape) < 2:
            return None
        *planes, height, width, colours = shape if len(shape) > 2 and shape[-1] < smallest_side else (*shape, 1)
        return cls(math.prod(planes), height, width, colours) if min(height, width) >= smallest_side else None


class Image(NamedTuple):
    """The position and shape of an image within a flattened frame."""

    start: int
    shape: ImageShape

    @property
    def end(self) -> int:
        return self.start + math.prod(self.shape)


@dataclass(frozen=True)
class Masks:
    """Says where an environment's action masks come from.

    A mask is appended to its flattened frame, so any code that has an observation also knows the legal actions.
    """

    source: Literal["info", "method", "key"] = field(compare=False)  # a policy fits masks from anywhere
    frame_shape: tuple[int, ...]  # without the mask


@dataclass(frozen=True)
class Spaces:
    """An environment's observations and actions, as the networks see them.

    An observation is `stack` frames, oldest first. With a stack of 1 it is the frame itself.
    """

    frame_shape: tuple[int, ...]
    stack: int
    dtype: str  # "uint8" or "float32"
    actions: int  # how many there are; with `bounds` or `choices`, how many dimensions one has
    first_action: int = 0  # networks count actions from 0, environments from here
    bounds: Bounds | None = None
    parts: tuple[Part, ...] = ()  # if there are any, a frame is these parts, flattened and concatenated
    choices: Choices | None = None
    masks: Masks | None = None  # if set, a frame is flat and ends with its action mask
    action_parts: tuple[ActionPart, ...] = ()  # of a nested action, which may have both `choices` and `bounds`
    agents: "Agents | None" = None  # if set, the fields above describe their padded frames and actions
    # The remaining fields are not compared. An environment that differs only in these still fits a policy.
    images: tuple[Image, ...] = field(default=(), compare=False)
    wrappers: tuple[str, ...] = field(default=(), compare=False)  # that change observations or actions, innermost first
    # If set, this is subtracted from an observation's numbers before they are rounded to float32.
    origin: tuple[float, ...] = field(default=(), compare=False)

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Spaces":
        from brickyard.core.agents import Agents  # which imports this module

        kinds: dict[str, Any] = {"bounds": Bounds, "choices": Choices, "masks": Masks}
        inner = {name: kind(**with_tuples(values[name])) for name, kind in kinds.items() if values[name]}
        parts = tuple(Part(**with_tuples(part)) for part in values["parts"])
        images = tuple(Image(start, ImageShape(*shape)) for start, shape in values["images"])
        agents = values["agents"] and Agents.from_json(values["agents"])
        inner["action_parts"] = tuple(ActionPart(**with_tuples(part)) for part in values["action_parts"])
        return replace(cls(**with_tuples(values)), parts=parts, images=images, agents=agents, **inner)

    def __str__(self) -> str:
        if agents := self.agents:
            pairs = zip(agents.policies, agents.spaces, strict=True)
            return f"{len(agents.names)} agents ({'; '.join(f'{name}: {own}' for name, own in pairs)})"
        return f"{self.dtype} observations shaped {self.unmasked.observation_shape} and {self.actions_in_words}"

    @property
    def actions_in_words(self) -> str:
        if self.choices:
            counts = self.choices.counts
            words = f"{len(counts)} choices at once, of {' x '.join(map(str, counts[:12]))}" + " x ..." * (
                len(counts) > 12
            )
            words += f", and {len(self.bounds.low)} continuous actions" if self.bounds else ""
        else:
            words = f"{self.actions} {'continuous' if self.bounds else 'discrete'} actions"
        return words + ", with masks" * bool(self.masks)

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return self.frame_shape if self.stack == 1 else (self.stack, *self.frame_shape)

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.frame_shape) * np.dtype(self.dtype).itemsize

    @property
    def outputs(self) -> int:
        """The number of outputs that a network needs: one for each action, dimension, or option of each choice."""
        return self.actions + sum(count - 1 for count in self.choices.counts) if self.choices else self.actions

    @property
    def is_continuous(self) -> bool:
        """Whether actions are continuous throughout, so that no mask applies to them."""
        return bool(self.bounds and not self.choices)

    @property
    def is_mixed(self) -> bool:
        """Whether an action has both choices and continuous numbers."""
        return bool(self.bounds and self.choices)

    @property
    def options(self) -> int:
        """The entries of an environment's mask. In a frame, 1s follow those for any continuous numbers."""
        return sum(self.choices.counts) if self.choices else self.actions

    @property
    def unmasked(self) -> "Spaces":
        return replace(self, frame_shape=self.masks.frame_shape, masks=None) if self.masks else self

    def masked(self, source: Any) -> "Spaces":
        """Return these spaces with flat frames that end in an action mask, which is read from `source`."""
        flat = (math.prod(self.observation_shape) + self.outputs,)
        return replace(self, frame_shape=flat, stack=1, masks=Masks(source, self.observation_shape))

    @property
    def image(self) -> ImageShape | None:
        """The image's shape if an observation is one uint8 image large enough for the Atari CNNs, and else None."""
        return ImageShape.of(self.observation_shape, SMALLEST_IMAGE_SIDE) if self.dtype == "uint8" else None

    @property
    def has_pixels(self) -> bool:
        """Whether the observations suit the Atari CNNs; with several agents, those of them all."""
        return all(own.has_pixels for own in self.agents.spaces) if self.agents else bool(self.unmasked.image)

    def as_array(self, observation: Any, rows: Rows = ()) -> np.ndarray:
        """Turn an observation, as the environment gives it, into a new array for the networks. It has no mask yet."""
        if self.origin:
            shape = (*rows, *self.frame_shape) if self.parts else np.shape(observation)
            return (self.exact_numbers(observation, rows) - self._origin).astype(np.float32).reshape(shape)
        if self.parts:
            return np.concatenate([part.flatten(observation, rows) for part in self.parts], -1)
        if self.dtype != "uint8":
            return np.array(observation, self.dtype, order="C")
        given = np.asarray(observation)
        if given.dtype != np.uint8 and not ((given >= 0) & (given <= 255) & (given % 1 == 0)).all():
            raise ValueError(f"the space says uint8, and these {given.dtype} values are not whole numbers up to 255")
        return given.astype(np.uint8, order="C")

    def place_of(self, index: int) -> str:
        """Describe where entry `index` of a flat frame is in the observation, as `index 3` or `['lidar'], index 0`."""
        for part in self.parts:
            if index < part.size:
                return "".join(f"[{key!r}]" for key in part.path) + f", index {index}"
            index -= part.size
        return f"index {index}"

    def exact_numbers(self, observation: Any, rows: Rows = ()) -> np.ndarray:
        """Return an observation's numbers as a flat float64 array, with no origin taken off."""
        if self.parts:
            flat = [part.flatten(observation, rows, np.float64) for part in self.parts]
            return np.concatenate(flat, -1, dtype=np.float64)
        return np.array(observation, np.float64).reshape(*rows, -1)

    @cached_property
    def _origin(self) -> np.ndarray:
        return np.array(self.origin)

    def calibrated_like(self, other: "Spaces | None") -> "Spaces":
        """Return these spaces with the origin and the action scale of `other`, as far as those fit."""
        if other is None:
            return self
        bounds = replace(self.bounds, scale=other.bounds.scale) if self.bounds and other.bounds else self.bounds
        fits = len(other.origin) == math.prod(self.unmasked.frame_shape)
        return replace(self, origin=other.origin if fits else (), bounds=bounds)

    def as_mask(self, mask: Any, rows: Rows = ()) -> np.ndarray:
        """Check an environment's action mask, and return it as booleans [*rows, outputs].

        With several choices, the mask may be one flat array or a sequence with an array for each choice. A choice with
        no legal option is one that the environment ignores, so its first option is allowed, as in Gymnasium.
        """
        if self.action_parts and (isinstance(mask, Mapping) or self._has_a_mask_for_each_part(mask)):
            mask = self._flat_mask(mask, rows)
        each_apart = self.choices and isinstance(mask, tuple if rows else tuple | list)
        parts = [np.asarray(part) for part in (mask if each_apart else [mask])]
        is_batch = all(part.shape[: len(rows)] == rows for part in parts)
        flat = np.concatenate([part.reshape(*rows, -1) for part in parts], -1) if is_batch else np.zeros(0)
        if self.choices and self.actions > 1 and self._is_joint(mask, flat.shape[-1], rows):
            raise ValueError(
                f"a mask shaped {self.choices.counts} could be over the combinations of the choices, which needs one "
                "Discrete action; give a mask for each choice as a tuple, or end to end"
            )
        if flat.shape[-1] != self.options or not (flat.dtype == bool or ((flat == 0) | (flat == 1)).all()):
            each = ("option of each choice" if self.choices else "action") + " in each row" * bool(rows)
            raise ValueError(f"an action mask must be {self.options} booleans, one for each {each}, not {mask!r:.200}")
        flat = flat.astype(bool)
        if self.choices:
            flat[..., self.first_outputs] |= ~np.logical_or.reduceat(flat, self.first_outputs, -1)
        return np.concatenate([flat, np.ones((*rows, self.outputs - self.options), bool)], -1) if self.bounds else flat

    def _has_a_mask_for_each_part(self, mask: Any) -> bool:
        tops = list(dict.fromkeys(part.path[0] for part in self.action_parts))
        return isinstance(mask, tuple) and tops == list(range(len(mask)))

    def _flat_mask(self, mask: Any, rows: Rows) -> np.ndarray:
        """Flatten a mask that is nested as the action is. A part that it leaves out, or gives None, is unrestricted."""
        assert self.choices
        flat, firsts = np.ones((*rows, self.options)), np.cumsum((0, *self.choices.counts))
        known = {part.path[0] for part in self.action_parts}
        if isinstance(mask, Mapping) and (strangers := [key for key in mask if key not in known]):
            raise ValueError(f"the action mask has {strangers[0]!r}, which is no part of the action")
        for part in self.action_parts:
            own = reduce(
                lambda inner, key: inner.get(key) if isinstance(inner, Mapping) else inner and inner[key],
                part.path,
                mask,
            )
            if own is not None and part.start < len(self.choices.counts):
                pieces = np.concatenate(
                    [np.reshape(each, (*rows, -1)) for each in (own if isinstance(own, tuple) else [own])], -1
                )
                start, stop = firsts[part.place.start], firsts[part.place.stop]
                if pieces.shape[-1] != stop - start:
                    raise ValueError(f"the mask of {list(part.path)} must be {stop - start} booleans, not {own!r:.200}")
                flat[..., start:stop] = pieces
        return flat

    def _is_joint(self, mask: Any, size: int, rows: Rows) -> bool:
        """Return whether a mask is shaped as if it had an entry for each combination of the choices."""
        assert self.choices
        if self.action_parts or size != math.prod(counts := self.choices.counts) or isinstance(mask, tuple):
            return False
        return (mask if isinstance(mask, np.ndarray) else np.array(mask, object)).shape == (*rows, *counts)

    def allows(self, masks: np.ndarray, actions: np.ndarray) -> Any:
        """Return whether a flat mask allows an action that is counted from 0; or for a batch, whether each does."""
        if self.bounds:
            actions = actions[..., : len(self.first_outputs)].astype(np.intp)
        if masks.ndim == 1:
            return masks[self.first_outputs + actions].all()
        return np.take_along_axis(masks, self.first_outputs + actions.reshape(len(masks), -1), 1).all(1)

    @property
    def first_actions(self) -> Any:
        """The number from which the environment counts its actions, or those of its choices."""
        return self.choices.starts if self.choices else self.first_action

    @cached_property
    def first_outputs(self) -> np.ndarray:
        """The index at which each choice's options begin in a flat mask."""
        return np.cumsum((0, *self.choices.counts[:-1])) if self.choices else np.zeros(1, np.intp)

    def legal(self, actions: np.ndarray) -> np.ndarray:
        """Convert a batch of actions from the form that networks give to the form that the environment takes."""
        kind = self.bounds or self.choices
        if self.bounds and self.choices:
            chosen, numbers = np.split(actions, [len(self.choices.counts)], -1)
            return np.concatenate([self.choices.legal(chosen), self.bounds.legal(numbers)], -1)
        return kind.legal(actions) if kind else actions.astype(np.int64) + self.first_action

    def nest(self, legal: np.ndarray) -> Any:
        """Return what `legal` gave, for one action or a batch, in the dicts and tuples of the action space."""
        if not self.action_parts:
            return legal
        leaves = (
            legal[..., part.place].astype(part.dtype).reshape(legal.shape[:-1] + part.shape)
            for part in self.action_parts
        )
        # A `Discrete` action is a scalar, and any other an array.
        leaves = (leaf[()] if leaf.dtype.kind != "f" else leaf for leaf in leaves)
        return nested([(part.path, leaf) for part, leaf in zip(self.action_parts, leaves, strict=True)])

    def as_actions(self, given: Any, count: int) -> np.ndarray:
        """Undo `legal` and `nest` for a batch of actions. Continuous ones beyond their bounds stay so."""
        pieces = [reduce(getitem, part.path, given) for part in sorted(self.action_parts, key=lambda part: part.start)]
        flat = np.concatenate([np.reshape(piece, (count, -1)) for piece in pieces or [given]], 1, dtype=np.float64)
        if flat.shape[1] != (self.actions if self.bounds or self.choices else 1):
            raise ValueError(f"an action has {flat.shape[1]} numbers")
        counts = self.choices.counts if self.choices else () if self.bounds else (self.actions,)
        chosen, numbers = flat[:, : len(counts)] - self.first_actions, flat[:, len(counts) :]
        if (outside := (chosen < 0) | (chosen >= counts) | (chosen % 1 != 0)).any():
            raise ValueError(f"the action {flat[outside.any(1)][0].tolist()} is outside its space")
        if not self.bounds:
            return chosen.astype(np.int64) if self.choices else chosen[:, 0].astype(np.int64)
        centre, radius = self.bounds.centre_and_radius
        return np.concatenate([chosen, (numbers - centre) / np.where(radius > 0, radius, 1)], 1, dtype=np.float32)

    def random_actions(self, observations: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Return a uniformly random legal action for each observation, in the form that networks give."""
        if not self.bounds:
            return self._random_choices(observations, random)
        numbers = random.uniform(-1, 1, (len(observations), len(self.bounds.low)))
        chosen = [self._random_choices(observations, random)] if self.choices else []
        return np.concatenate([*chosen, numbers], 1, dtype=np.float32)

    def _random_choices(self, observations: np.ndarray, random: np.random.Generator) -> np.ndarray:
        count = len(observations)
        if not self.masks:
            shape = (count, len(self.choices.counts)) if self.choices else count
            return random.integers(self.choices.counts if self.choices else self.actions, size=shape)
        draws = (1 + random.random((count, self.options))) * observations[:, -self.outputs :][:, : self.options]
        picks = np.stack([part.argmax(1) for part in np.split(draws, self.first_outputs[1:], axis=1)], axis=1)
        return picks if self.choices else picks[:, 0]


def with_tuples(values: dict[str, Any]) -> dict[str, Any]:
    """Return fields that were read from JSON, with tuples in place of its lists."""
    return {key: tuple(value) if isinstance(value, list) else value for key, value in values.items()}
