"""Tuning glibc's allocator, so that a long-lived process allocates quickly and its memory does not keep growing.

With any other allocator these functions do nothing.
"""

import ctypes

# With lower thresholds, glibc would return each batch's buffers to the kernel and page-fault on the next batch's.
MMAP_THRESHOLD_BYTES, TRIM_THRESHOLD_BYTES = 2**25, 2**28
# Threads other than the main one get memory in heaps of this size. An empty heap is returned to the kernel, unless it
# counts as padding.
TOP_PAD_BYTES = 2**26
M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3


def reuse_freed_memory() -> None:
    """Make glibc keep freed memory for reuse, instead of returning it to the kernel at once."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
        mallopt(M_TRIM_THRESHOLD, TRIM_THRESHOLD_BYTES)
        mallopt(M_TOP_PAD, TOP_PAD_BYTES)


def release_free_memory() -> None:
    """Return the heap's free memory to the kernel.

    Buffers of varying sizes leave holes in glibc's heap, which would otherwise stay resident for days.
    """
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
