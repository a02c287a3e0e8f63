"""Converting Gymnasium's spaces to `Spaces`. A space that no network can take is refused with a message naming it."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple
from gymnasium.vector import VectorActionWrapper, VectorEnv, VectorObservationWrapper, VectorWrapper

from brickyard.actors.making import layers, users_wrapper_has
from brickyard.core.actions import UNBOUNDED, ActionPart, Bounds, Choices
from brickyard.core.errors import BadInput
from brickyard.core.spaces import SMALLEST_ENCODED_SIDE, Image, ImageShape, Part, Spaces

MAX_FRAME_BYTES = 2**24
MAX_OPTIONS = 2**16  # limits the number of choices made at once, times the options of the largest
LEARNABLE = Box, Discrete, MultiDiscrete, MultiBinary
CHANGING = gymnasium.ObservationWrapper, gymnasium.ActionWrapper, VectorObservationWrapper, VectorActionWrapper
Path = tuple[str | int, ...]


class BareSpaces(NamedTuple):
    """The spaces of what is no Gymnasium environment: one agent in a game, or a dataset."""

    observation_space: Space
    action_space: Space


def describe(env: gymnasium.Env | VectorEnv | BareSpaces, env_id: str) -> Spaces:
    """Return the `Spaces` of an environment, or of one copy in a batch, with no action masks yet."""
    names = _space_names(env)
    if missing := [name for name in names if not isinstance(getattr(env, name, 0), Space)]:
        raise BadInput(f"{env_id} needs {'an' if missing[0][0] in 'ao' else 'a'} {missing[0]} from gymnasium.spaces")
    observed, actions = (getattr(env, name) for name in names)
    parts, images, size = [], [], 0
    for path, space in leaves(observed):
        if not isinstance(space, LEARNABLE):
            raise _refusal(observed, path, space, env_id)
        parts.append(_part(path, space))
        images += [Image(size, shape)] if (shape := _as_image(space)) else []
        size += parts[-1].size
    if isinstance(observed, Box):
        spaces = Spaces(tuple(observed.shape), 1, "uint8" if observed.dtype == np.uint8 else "float32", 0)
    else:
        spaces = Spaces((size,), 1, "float32", 0, parts=tuple(parts))
    if not 0 < spaces.frame_bytes <= MAX_FRAME_BYTES:
        raise BadInput(f"an observation of {env_id} is {spaces.frame_bytes:,} bytes; it must be from 1 byte to 16 MiB")
    wrappers = tuple(type(layer).__name__ for layer in reversed(list(layers(env))) if _is_needed_by_policy(layer))
    return replace(spaces, images=tuple(images), wrappers=wrappers, **describe_actions(actions, env_id))


def _space_names(env: Any) -> list[str]:
    return ["single_" * isinstance(env, VectorEnv) + name for name in ("observation_space", "action_space")]


def leaves(space: Space, path: Path = ()) -> Iterator[tuple[Path, Space]]:
    """Yield each space within nested `Dict` and `Tuple` spaces, with the keys and indices that lead to it."""
    if isinstance(space, Dict | Tuple):
        for key, inner in space.items() if isinstance(space, Dict) else enumerate(space):
            yield from leaves(inner, (*path, key))
    else:
        yield path, space


def _is_needed_by_policy(layer: Any) -> bool:
    """Return whether a layer is a wrapper that seems to change the observations or the actions."""
    if not isinstance(layer, gymnasium.Wrapper | VectorWrapper):
        return False
    return (
        isinstance(layer, CHANGING)
        or any(getattr(layer, name) is not getattr(layer.env, name, None) for name in _space_names(layer))
        or users_wrapper_has(layer, "reset")
    )


def _part(path: Path, space: Space) -> Part:
    if isinstance(space, Discrete | MultiDiscrete):
        classes = _numbers(space.n if isinstance(space, Discrete) else space.nvec)
        return Part(path, sum(classes), classes=classes, starts=_numbers(space.start))
    return Part(path, math.prod(space.shape or ()), scale=1 / 255 if space.dtype == np.uint8 else 1.0)


def _refusal(observed: Space, path: Path, space: Space, env_id: str) -> BadInput:
    """Return the error for a part of the observation that no network takes, with advice on how to remove it."""
    tops = [(at[0], isinstance(leaf, LEARNABLE)) for at, leaf in leaves(observed) if at]
    others = list(dict.fromkeys(key for key, _ in tops if (key, False) not in tops))
    where, way_out = "observation" + "".join(f"[{key!r}]" for key in path), "turn it into numbers with a wrapper"
    if others:
        way_out = (
            f"""drop it with --set 'env.wrappers=[{{name="FilterObservation", filter_keys={json.dumps(others)}}}]'"""
        )
    return BadInput(f"the {where} of {env_id} is a {type(space).__name__} space, which no network takes; {way_out}")


def _as_image(space: Space) -> ImageShape | None:
    """Return the image's shape if a space looks like an image, and else None.

    Shape alone is not enough, since a table has two axes too, and its columns have different units. So an image must
    also be uint8 or uint16, have the same small bounds everywhere, or end in an axis of up to 4 colours.
    """
    if not isinstance(space, Box) or not space.low.size:
        return None
    bounds = np.array([space.low, space.high], float).reshape(2, -1)
    one_range = (np.abs(bounds) <= 256).all() and (bounds == bounds[:, :1]).all()
    is_image = space.dtype in (np.uint8, np.uint16) or one_range or (len(space.shape) > 2 and space.shape[-1] <= 4)
    return ImageShape.of(space.shape, SMALLEST_ENCODED_SIDE) if is_image else None


def describe_actions(space: Space, env_id: str) -> dict[str, Any]:
    """Return the fields of `Spaces` that describe this action space."""
    if isinstance(space, Dict | Tuple):
        return _describe_nested(space, env_id)
    if isinstance(space, Discrete):
        return {"actions": int(space.n), "first_action": int(space.start)}
    if isinstance(space, Box) and np.issubdtype(space.dtype, np.floating):
        low, high = (_numbers(bound.astype(float).clip(-UNBOUNDED, UNBOUNDED)) for bound in (space.low, space.high))
        return {"actions": len(low), "bounds": Bounds(tuple(space.shape), str(space.dtype), low, high)}
    if isinstance(space, MultiDiscrete):
        counts, starts = _numbers(space.nvec), _numbers(space.start)
    elif isinstance(space, MultiBinary):
        counts, starts = (2,) * math.prod(space.shape), (0,) * math.prod(space.shape)
    elif isinstance(space, Box):
        starts = _numbers(space.low)
        counts = tuple(high - low + 1 for low, high in zip(starts, _numbers(space.high), strict=True))
    else:
        raise BadInput(
            f"actions must be Discrete, MultiDiscrete, MultiBinary or a Box, or a Dict or Tuple of those, "
            f"and {env_id} has {space}"
        )
    if not 0 < len(counts) * max(counts, default=0) <= MAX_OPTIONS:
        raise BadInput(f"{env_id} has the actions {space}; choices times their options must be 1 to {MAX_OPTIONS:,}")
    return {"actions": len(counts), "choices": Choices(tuple(space.shape), str(space.dtype), counts, starts)}


def _describe_nested(space: Dict | Tuple, env_id: str) -> dict[str, Any]:
    """Describe a nested action as all its choices, followed by all its continuous numbers."""
    found = [(path, leaf, describe_actions(leaf, env_id)) for path, leaf in leaves(space)]
    if not found:
        raise BadInput(f"the action space of {env_id} is empty: {space}")
    nothing: tuple[Any, ...] = ()
    counts = starts = low = high = nothing
    places = {}
    for path, _, own in sorted(found, key=lambda each: "bounds" in each[2]):
        places[path] = len(counts) + len(low)
        if bounds := own.get("bounds"):
            low, high = low + bounds.low, high + bounds.high
        else:
            choices = own.get("choices") or Choices((), "", (own["actions"],), (own["first_action"],))
            counts, starts = counts + choices.counts, starts + choices.starts
    return {
        "actions": len(counts) + len(low),
        "choices": Choices((len(counts),), "int64", counts, starts) if counts else None,
        "bounds": Bounds((len(low),), "float64", low, high) if low else None,
        "action_parts": tuple(
            ActionPart(path, leaf.shape or (), str(leaf.dtype), places[path]) for path, leaf, _ in found
        ),
    }


def _numbers(values: Any) -> tuple[Any, ...]:
    return tuple(np.ravel(values).tolist())
