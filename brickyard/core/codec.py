"""Lossless frame compression that a GPU can decode with two scatters.

A frame is read as 8-byte words, and frames are encoded in chunks. A chunk's key frame is stored as the words in which
it differs from the run's reference frame, and each of its frames as the words in which it differs from the key frame. A
stored word together with its position is called a patch.

Pure noise takes a quarter more space than raw frames (half more for very large ones), plus the key frame.
"""

import itertools

import numpy as np

from brickyard.core.ragged import as_objects, firsts, slices, spans

WORD_BYTES = 8
KEY_SAMPLES = 15  # how many of a chunk's frames, evenly spaced, its key frame is made from
GROUP_WORDS = 2**16  # chunks are encoded in groups of about this size, which stay in the CPU's cache


class Codec:
    """Encodes chunks of up to `max_frames` frames against a reference frame. `learner/decoder.py` decodes them."""

    def __init__(self, reference: np.ndarray, max_frames: int) -> None:
        self.frame_words = -(-reference.nbytes // WORD_BYTES)
        self.reference_words = self._words(reference[None])[0]
        position = "<u2" if max_frames * self.frame_words <= 2**16 else "<u4"
        self.patch_dtype = np.dtype([("position", position), ("word", "<i8")])

    def encode(self, frames: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Compress each chunk `frames[start : start + count]`. Return each one's patches as bytes, and their bounds.

        A chunk has `count + 1` bounds, and those of all chunks lie end to end. Its patches `[:bounds[0]]` make the key,
        and `[bounds[f]:bounds[f + 1]]` make frame f from that. The position of a frame's patch counts words from the
        start of the chunk, so any run of frames is one self-describing slice.
        """
        words, group = self._words(frames), firsts(counts) * self.frame_words // GROUP_WORDS
        edges = [0, *(np.flatnonzero(np.diff(group)) + 1).tolist(), len(counts)]
        parts = [self._encode(words, starts[a:b], counts[a:b]) for a, b in itertools.pairwise(edges)]
        patches, bounds = map(np.concatenate, zip(*parts, strict=True))
        return patches, bounds

    def _encode(self, words: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # If a word has the same value in most frames, that is its median. So the key is the scene without sprites.
        samples = min(KEY_SAMPLES, int(counts.max()))
        sampled = starts[:, None] + (2 * np.arange(samples) + 1) * counts[:, None] // (2 * samples)
        keys = np.sort(words[sampled], axis=1)[:, samples // 2]
        # The table has a line for each chunk's key, followed by one for each of its frames.
        lines, key_lines = counts + 1, firsts(counts + 1)
        table, against = words[spans(starts - 1, lines)], keys.repeat(lines, 0)
        table[key_lines], against[key_lines] = keys, self.reference_words
        changed = np.flatnonzero(table != against)
        edges = np.searchsorted(changed, np.arange(len(table) + 1) * self.frame_words)
        origins = (key_lines + 1).repeat(lines)
        origins[key_lines] = key_lines
        patches = np.empty(len(changed), self.patch_dtype)
        patches["position"] = changed - (origins * self.frame_words).repeat(np.diff(edges))
        patches["word"] = table.ravel()[changed]
        begins, ends = (edges[line] * self.patch_dtype.itemsize for line in (key_lines, key_lines + lines))
        pieces = as_objects(slices(itertools.repeat(patches.tobytes()), begins, ends), len(counts))
        return pieces, edges[1:] - edges[key_lines].repeat(lines)

    def _words(self, frames: np.ndarray) -> np.ndarray:
        raw = np.ascontiguousarray(frames).reshape(len(frames), -1).view(np.uint8)
        if padding := self.frame_words * WORD_BYTES - raw.shape[1]:
            raw = np.pad(raw, ((0, 0), (0, padding)))
        return raw.view("<i8")
