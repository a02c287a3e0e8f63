"""Finding an environment's action masks, and seeing that they still hold beneath its wrappers."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Dict
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorActionWrapper, VectorEnv

from brickyard.actors.gymnasium_spaces import describe_actions
from brickyard.actors.making import layers, may_change_actions
from brickyard.core.errors import BadInput
from brickyard.core.spaces import Spaces
from brickyard.core.tensors import on_host

MASK_KEY, MASK_METHOD = "action_mask", "action_masks"


def mask_source(env: gymnasium.Env, info: Any) -> str | None:
    """Return where the environment gives its masks, if it gives any. `info` is that of a reset."""
    found = {
        "key": has_mask_key(env),
        "info": isinstance(info, Mapping) and MASK_KEY in info,
        "method": env.has_wrapper_attr(MASK_METHOD) and callable(env.get_wrapper_attr(MASK_METHOD)),
    }
    return next((source for source, there in found.items() if there), None)


def has_mask_key(env: Any) -> bool:
    space = getattr(env, "single_observation_space" if isinstance(env, VectorEnv) else "observation_space", None)
    return isinstance(space, Dict) and MASK_KEY in space.spaces


def read_mask(source: str, env: gymnasium.Env, observation: Any, info: Any) -> Any:
    if source == "method":
        return env.get_wrapper_attr(MASK_METHOD)()
    return ((observation if source == "key" else info) or {}).get(MASK_KEY)


def _call_mask_method(env: VectorEnv, needed: np.ndarray) -> Any:
    """Return a batch's masks from its own method, or else from those of the copies that Gymnasium has batched."""
    for layer in layers(env):
        if callable(method := getattr(layer, MASK_METHOD, None)):
            return method()
    if isinstance(layer, SyncVectorEnv):  # a copy whose episode is over need not be asked
        pairs = zip(layer.envs, needed, strict=True)
        return np.fromiter((each.get_wrapper_attr(MASK_METHOD)() if due else None for each, due in pairs), object)
    return np.fromiter(layer.call(MASK_METHOD), object)


def batch_mask_source(env: VectorEnv, info: Mapping, env_id: str) -> str | None:
    """Do `mask_source` for a batched simulator."""
    core = env.unwrapped
    has_method = any(callable(getattr(layer, MASK_METHOD, None)) for layer in layers(env)) or (
        isinstance(core, SyncVectorEnv | AsyncVectorEnv) and core.call("has_wrapper_attr", MASK_METHOD)[0]
    )
    found = {"key": has_mask_key(env), "info": MASK_KEY in info, "method": has_method}
    source = next((source for source, there in found.items() if there), None)
    if source and (changing := [layer for layer in layers(env) if isinstance(layer, VectorActionWrapper)]):
        raise BadInput(
            f"the wrapper {type(changing[0]).__name__} of {env_id} changes actions, so its masks would not hold; "
            "change them within the simulator, or set env.action_masks = false"
        )
    return source


def read_batch_masks(spaces: Spaces, env: VectorEnv, observation: Any, info: Any, needed: np.ndarray) -> np.ndarray:
    """Return a batch's masks [rows, outputs]. A row with none, or a bad one that is not `needed`, allows nothing."""
    assert spaces.masks
    rows = len(needed)
    given: Any
    if spaces.masks.source == "method":
        given, has = _call_mask_method(env, needed), True
    else:
        owner = (observation if spaces.masks.source == "key" else info) or {}
        given, has = owner.get(MASK_KEY), on_host(owner.get(f"_{MASK_KEY}", True))
    masks = np.zeros((rows, spaces.outputs), bool)
    if getattr(given, "dtype", None) == np.dtype(object):  # Gymnasium has gathered it from copies, one by one
        for row in np.flatnonzero(np.broadcast_to(has, rows)):
            with suppress(*() if needed[row] else (TypeError, ValueError)):
                masks[row] = spaces.as_mask(given[row])
    elif given is not None:
        masks = spaces.as_mask(on_host(given), (rows,)) & np.reshape(has, (-1, 1))
    return masks


class MaskGuard(gymnasium.Wrapper):
    """Stands beneath a wrapper, and stops any action of the wrapper's that the mask down there forbids.

    The wrapper reads and sets the attributes of its environment through the guard, as if that were not there.
    """

    def __init__(self, wrapper: gymnasium.Wrapper, spaces: Spaces, env_id: str, first: tuple[Any, Any]) -> None:
        """`spaces` has the actions beneath the wrapper."""
        super().__init__(wrapper.env)
        self._guarded, self._culprit = spaces, f"the wrapper {type(wrapper).__name__} of {env_id}"
        self._latest = first  # the observation and the info
        self._sent: Any = None
        self._is_checking = False  # not within a reset, where a wrapper plays as it likes
        self._is_ready = True

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("env"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if "_is_ready" not in vars(self) or name in vars(self):
            super().__setattr__(name, value)
        else:
            setattr(self.env, name, value)

    def expect(self, action: Any) -> None:
        """Note the action that is on its way. If it arrives unchanged, it needs no second look."""
        self._sent, self._is_checking = action, True

    def reset(self, **options: Any) -> Any:
        self._is_checking, self._latest = False, self.env.reset(**options)
        return self._latest

    def step(self, action: Any, *arguments: Any, **options: Any) -> Any:
        sent, self._sent = self._sent, None
        if self._is_checking and action is not sent and not _are_equal(action, sent) and not self._allows(action):
            raise BadInput(
                f"{self._culprit} passed on the action {action}, which the mask beneath it forbids; "
                "a wrapper that changes or repeats actions must keep to that mask"
            )
        result = self.env.step(action, *arguments, **options)
        self._latest = result[0], result[-1]
        return result

    def _allows(self, action: Any) -> bool:
        if source := mask_source(self.env, self._latest[1]):
            with suppress(TypeError, ValueError, IndexError):  # a mask of another shape is meant for the outside
                mask = self._guarded.as_mask(read_mask(source, self.env, *self._latest))
                return bool(self._guarded.allows(mask, self._guarded.as_actions(action, 1)[0]))
        return True


def _are_equal(action: Any, other: Any) -> bool:
    return not isinstance(action, Mapping | tuple) and np.array_equal(action, other)


def guard_masks(env: gymnasium.Env, env_id: str, first: tuple[Any, Any]) -> list[MaskGuard]:
    """Put a guard beneath each wrapper that may change discrete actions. `first` is what the first reset gave."""
    guards = []
    for wrapper in list(layers(env)):
        if isinstance(wrapper, gymnasium.Wrapper) and may_change_actions(wrapper):
            with suppress(BadInput):  # beneath it are actions that no mask can describe
                beneath = Spaces((), 1, "float32", **describe_actions(wrapper.env.action_space, env_id))
                if not beneath.is_continuous:
                    wrapper.env = guard = MaskGuard(wrapper, beneath, env_id, first)
                    guards.append(guard)
    return guards
