"""Reading torch tensors that a user's code gives, in a process that may never have imported torch."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def on_host(value: Any) -> Any:
    """Return the value with each tensor in it, however deep in dicts, tuples and lists, as a numpy array."""
    if type(value) is np.ndarray:
        return value
    if _is_tensor(value):
        return (value.float() if value.dtype is sys.modules["torch"].bfloat16 else value).numpy(force=True)
    if isinstance(value, Mapping):
        return {key: on_host(inner) for key, inner in value.items()}
    if isinstance(value, tuple) or (isinstance(value, list) and value and not isinstance(value[0], int | float)):
        return (tuple if isinstance(value, tuple) else list)(map(on_host, value))
    return value


def device_of(value: Any) -> Any:
    """Return the device of the first tensor in the value, or None if it holds none."""
    if _is_tensor(value):
        return value.device
    inner = value.values() if isinstance(value, Mapping) else value if isinstance(value, tuple) else ()
    return next(filter(None, map(device_of, inner)), None)


def on_device(arrays: Any, device: Any) -> Any:
    """Return an array, or dicts and tuples of arrays, as torch tensors on this device."""
    if isinstance(arrays, Mapping):
        return {key: on_device(each, device) for key, each in arrays.items()}
    if isinstance(arrays, tuple):
        return tuple(on_device(each, device) for each in arrays)
    return sys.modules["torch"].as_tensor(arrays, device=device)
