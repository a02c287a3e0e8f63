"""Decorators that compile kernels with numba.

Call each kernel with only one type signature: numba's disk cache is not safe when several processes add different
signatures at the same time.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit

inlined = njit(inline="always")  # compiles a function into its callers, so that a constant argument stays a constant


def compiled(kernel: Callable[..., None], **options: Any) -> Callable[..., None]:
    """Compile a kernel on its first use. It releases the GIL, and is cached on disk where that is possible."""
    dispatcher = njit(nogil=True, error_model="numpy", **options)(kernel)
    with suppress(RuntimeError):  # no folder can be written to, so each process compiles for itself
        dispatcher.enable_caching()
    return dispatcher
