"""A numba kernel that decodes frames on a CPU, by copying each patch straight from the message to its place."""

from functools import partial

import numpy as np

from brickyard.core.jit import compiled


@partial(compiled, boundscheck=True)
def scatter(patches: np.ndarray, slices: np.ndarray, words: np.ndarray) -> None:
    """Write the given slices of `patches` into `words`.

    `patches` [P, 5 or 6] and `words` [W, 4] are split into 16-bit parts. Each row of `slices` holds the index of a
    first patch, a number of patches, and a shift to add to their positions.
    """
    first = patches.shape[1] - 4  # the column where the word starts, after one or two for the position
    for each in range(len(slices)):
        for patch in range(slices[each, 0], slices[each, 0] + slices[each, 1]):
            place = slices[each, 2] + patches[patch, 0] + (first - 1) * (np.int64(patches[patch, 1]) << 16)
            for part in range(4):
                words[place, part] = patches[patch, first + part]
