"""Finding an environment's action masks, and seeing that they still hold beneath its wrappers."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Dict

from brickyard.actors.making import layers, may_change_actions
from brickyard.core.errors import BadInput
from brickyard.core.spaces import Spaces

MASK_KEY, MASK_METHOD = "action_mask", "action_masks"


def mask_source(env: gymnasium.Env, info: Any) -> str | None:
    """Return where the environment gives its masks, if it gives any. `info` is that of a reset."""
    found = {
        "key": has_mask_key(env),
        "info": isinstance(info, Mapping) and MASK_KEY in info,
        "method": env.has_wrapper_attr(MASK_METHOD) and callable(env.get_wrapper_attr(MASK_METHOD)),
    }
    return next((source for source, there in found.items() if there), None)


def has_mask_key(env: gymnasium.Env) -> bool:
    return isinstance(space := getattr(env, "observation_space", None), Dict) and MASK_KEY in space.spaces


def read_mask(source: str, env: gymnasium.Env, observation: Any, info: Any) -> Any:
    if source == "method":
        return env.get_wrapper_attr(MASK_METHOD)()
    return ((observation if source == "key" else info) or {}).get(MASK_KEY)


class MaskGuard:
    """Stops an action that a wrapper has turned into one which the mask beneath that wrapper forbids.

    It takes the place of the `reset` and `step` beneath the wrapper, which itself sees no change.
    """

    def __init__(self, wrapper: gymnasium.Wrapper, spaces: Spaces, env_id: str) -> None:
        self._env, self._spaces = wrapper.env, spaces
        self._name = f"the wrapper {type(wrapper).__name__} of {env_id}"
        self._reset, self._step = self._env.reset, self._env.step
        self._latest: tuple[Any, Any] = None, None  # the observation and the info
        self.sent: Any = None  # an action that is known to be legal if it comes through unchanged
        vars(self._env).update(reset=self.reset, step=self.step)

    def reset(self, **options: Any) -> Any:
        self._latest = self._reset(**options)
        return self._latest

    def step(self, action: Any) -> Any:
        sent, self.sent = self.sent, None
        if sent is not None and not np.array_equal(action, sent) and not self._allows(action):
            raise BadInput(
                f"{self._name} turned the action {sent} into {action}, which the mask beneath it forbids; "
                "a wrapper that changes actions must change their mask to match"
            )
        result = self._step(action)
        self._latest = result[0], result[-1]
        return result

    def _allows(self, action: Any) -> bool:
        if source := mask_source(self._env, self._latest[1]):
            with suppress(TypeError, ValueError, IndexError):  # a mask of another shape is meant for the outside
                mask = self._spaces.as_mask(read_mask(source, self._env, *self._latest))
                return self._spaces.allows(mask, np.ravel(action) - self._spaces.first_actions)
        return True


def guard_masks(env: gymnasium.Env, spaces: Spaces, env_id: str) -> list[MaskGuard]:
    """Put a guard beneath each wrapper that may change an action into another of the same space."""
    wrappers = [layer for layer in layers(env) if isinstance(layer, gymnasium.Wrapper) and may_change_actions(layer)]
    alike = [wrapper for wrapper in wrappers if isinstance(wrapper.env.action_space, type(env.action_space))]
    return [MaskGuard(wrapper, spaces, env_id) for wrapper in alike]
