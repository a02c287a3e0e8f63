"""Shrinking Atari screens to 84x84 exactly as OpenCV's area filter does, but recomputing only the rows that changed."""

import numpy as np

SIDE = 84


def area_weights(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the area filter that shrinks a line of `size` pixels to `SIDE` pixels.

    The two arrays, [taps, SIDE] each, give the input pixels that each output pixel covers, and their weights.
    """
    starts = np.arange(SIDE) * size  # in units of 1 / SIDE pixel
    pixels = starts // SIDE + np.arange(-(-size // SIDE) + 1)[:, None]
    overlaps = (np.minimum(starts + size, (pixels + 1) * SIDE) - np.maximum(starts, pixels * SIDE)).clip(0)
    used = overlaps.any(1)
    return pixels[used].clip(max=size - 1), (overlaps[used] / size).astype(np.float32)


class Shrinker:
    """Shrinks the screens of `count` games. It remembers the previous screens, in order to skip unchanged rows."""

    def __init__(self, count: int, height: int, width: int) -> None:
        self._rows, self._row_weights = area_weights(height)
        self._columns, self._column_weights = area_weights(width)
        self._screens = np.zeros((count, height, width), np.uint8)
        self._narrow = np.zeros((count, height, SIDE), np.float32)
        self._frames = np.zeros((count, SIDE, SIDE), np.uint8)

    def __call__(self, screens: np.ndarray) -> np.ndarray:
        """Shrink uint8 screens [count, height, width] to frames [count, SIDE, SIDE].

        To round as OpenCV does, the sums must be taken in this order and in float32.
        """
        words = screens.view(np.uint64)
        changed = (words != self._screens.view(np.uint64)).view(np.uint8).any(2)
        self._screens[changed] = lines = screens[changed]
        self._narrow[changed] = (lines[:, self._columns] * self._column_weights).sum(1)
        episode, row = np.nonzero(changed[:, self._rows].any(1))
        covered = self._narrow[episode, self._rows[:, row]]
        self._frames[episode, row] = np.rint((covered * self._row_weights[:, row, None]).sum(0))
        return self._frames.copy()
