"""Keeping a long-lived process's heap fast and flat, where the allocator is glibc's."""

import ctypes

# Below these sizes glibc would hand each batch's buffers back to the kernel, and fault in each page of the next.
MMAP_THRESHOLD_BYTES, TRIM_THRESHOLD_BYTES = 2**25, 2**28
# Any thread but the first gets memory in heaps of this size. One that empties is handed back, unless it is padding.
TOP_PAD_BYTES = 2**26
M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3


def reuse_freed_memory() -> None:
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
        mallopt(M_TRIM_THRESHOLD, TRIM_THRESHOLD_BYTES)
        mallopt(M_TOP_PAD, TOP_PAD_BYTES)


def release_free_memory() -> None:
    """Buffers of ever-changing sizes leave holes in glibc's heap, which would otherwise stay resident for days."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
