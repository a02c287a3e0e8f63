"""Compiling with numba. Give a kernel one signature: the disk cache is not safe when processes add others at once."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit

inlined = njit(inline="always")  # so a constant argument stays a constant


def compiled(kernel: Callable[..., None], **options: Any) -> Callable[..., None]:
    dispatcher = njit(nogil=True, error_model="numpy", **options)(kernel)
    with suppress(RuntimeError):  # no folder can be written to, so each process compiles for itself
        dispatcher.enable_caching()
    return dispatcher
