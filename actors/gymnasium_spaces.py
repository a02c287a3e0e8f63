"""Gymnasium's spaces as ours. What cannot be learnt is refused by name."""

import math
from collections.abc import Iterator

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from brickyard.core.errors import BadInput
from brickyard.core.spaces import UNBOUNDED, Bounds, Part, Spaces

MAX_FRAME_BYTES = 2**24


def describe(env: gymnasium.Env, env_id: str) -> Spaces:
    observed, actions = env.observation_space, env.action_space
    parts = () if isinstance(observed, Box) else tuple(_parts(observed, (), env_id))
    if isinstance(observed, Box):
        shape, dtype = tuple(observed.shape), "uint8" if observed.dtype == np.uint8 else "float32"
    else:
        shape, dtype = (sum(part.size for part in parts),), "float32"
    if isinstance(actions, Discrete):
        spaces = Spaces(shape, 1, dtype, int(actions.n), int(actions.start), parts=parts)
    elif isinstance(actions, Box) and np.issubdtype(actions.dtype, np.floating):
        low, high = (
            tuple(bound.astype(float).clip(-UNBOUNDED, UNBOUNDED).ravel().tolist())
            for bound in (actions.low, actions.high)
        )
        spaces = Spaces(
            shape, 1, dtype, len(low), 0, Bounds(tuple(actions.shape), str(actions.dtype), low, high), parts
        )
    else:
        raise BadInput(f"actions must be Discrete or a Box of floats, and {env_id} has {actions}")
    if not 0 < spaces.frame_bytes <= MAX_FRAME_BYTES:
        raise BadInput(f"an observation of {env_id} is {spaces.frame_bytes:,} bytes; it must be from 1 byte to 16 MiB")
    return spaces


def _parts(space: Space, path: tuple[str | int, ...], env_id: str) -> Iterator[Part]:
    if isinstance(space, Dict | Tuple):
        for key, inner in space.items() if isinstance(space, Dict) else enumerate(space):
            yield from _parts(inner, (*path, key), env_id)
    elif isinstance(space, Discrete | MultiDiscrete):
        classes = tuple(np.ravel(space.n if isinstance(space, Discrete) else space.nvec).tolist())
        yield Part(path, sum(classes), classes=classes, starts=tuple(np.ravel(space.start).tolist()))
    elif isinstance(space, Box | MultiBinary):
        yield Part(path, math.prod(space.shape), scale=1 / 255 if space.dtype == np.uint8 else 1.0)
    else:
        raise BadInput(f"{env_id} has a {type(space).__name__} space in its observations, which no network here takes")
