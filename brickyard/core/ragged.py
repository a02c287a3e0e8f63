"""Index arithmetic for sequences of different lengths that lie end to end in one array."""

from collections.abc import Iterable, Iterator

import numpy as np


def firsts(lengths: np.ndarray) -> np.ndarray:
    """Return the index at which each sequence begins."""
    return lengths.cumsum(dtype=np.int64) - lengths


def spans(starts: np.ndarray | int, lengths: np.ndarray) -> np.ndarray:
    """Return `range(start, start + length)` for each pair, end to end."""
    return (starts - firsts(lengths)).repeat(lengths) + np.arange(lengths.sum())


def sizes(pieces: np.ndarray) -> np.ndarray:
    """Return the length of each `bytes` in an array of them."""
    return np.fromiter(map(len, pieces), np.int64, len(pieces))


def slices(wholes: Iterable[bytes], starts: np.ndarray, ends: np.ndarray) -> Iterator[bytes]:
    """Yield `whole[start:end]` for each of the three, with no Python run in between."""
    return map(bytes.__getitem__, wholes, map(slice, starts.tolist(), ends.tolist()))


def as_objects(pieces: Iterable[bytes], count: int) -> np.ndarray:
    """Return an array that refers to the pieces. `np.array` would copy them, and drop their trailing zeros."""
    return np.fromiter(pieces, object, count)


def as_opaque(records: np.ndarray) -> np.ndarray:
    """View structured records as plain bytes, which numpy copies whole and not field by field."""
    return records.view((np.void, records.dtype.itemsize))


def joined(arrays: list[np.ndarray]) -> np.ndarray:
    """Concatenate arrays of one structured dtype."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(list(map(as_opaque, arrays))).view(arrays[0].dtype)
