"""Lossless frame compression that a GPU can decode with two scatters.

A frame is read as 8-byte words, and frames are encoded in chunks. A chunk's key frame is stored as the words in which
it differs from the run's reference frame, and each of its frames as the words in which it differs from the key frame. A
stored word together with its position is called a patch.

Pure noise takes a quarter more space than raw frames (half more for very large ones), plus the key frame.
"""

import numpy as np

WORD_BYTES = 8


class Codec:
    """Encodes chunks of up to `max_frames` frames against a reference frame. `learner/decoder.py` decodes them."""

    def __init__(self, reference: np.ndarray, max_frames: int) -> None:
        self.frame_words = -(-reference.nbytes // WORD_BYTES)
        self.reference_words = self._words(reference[None])[0]
        position = "<u2" if max_frames * self.frame_words <= 2**16 else "<u4"
        self.patch_dtype = np.dtype([("position", position), ("word", "<i8")])

    def encode(self, frames: np.ndarray) -> tuple[bytes, np.ndarray]:
        """Compress frames [F, ...] into patches and F + 1 bounds.

        Patches `[:bounds[0]]` make the key and `[bounds[f]:bounds[f + 1]]` make frame f from it. The position of a
        frame's patch counts words from the start of the chunk, so any run of frames is one self-describing slice.
        """
        words = self._words(frames)
        # If a word has the same value in most frames, that is its median. So the key is the scene without sprites.
        key = np.sort(words, axis=0)[len(words) // 2]
        in_key = np.flatnonzero(key != self.reference_words)
        in_frames = np.flatnonzero(words != key)
        patches = np.empty(len(in_key) + len(in_frames), self.patch_dtype)
        patches["position"] = np.concatenate([in_key, in_frames])
        patches["word"] = np.concatenate([key[in_key], words.ravel()[in_frames]])
        bounds = len(in_key) + np.searchsorted(in_frames, np.arange(len(words) + 1) * self.frame_words)
        return patches.tobytes(), bounds

    def _words(self, frames: np.ndarray) -> np.ndarray:
        raw = np.ascontiguousarray(frames).reshape(len(frames), -1).view(np.uint8)
        if padding := self.frame_words * WORD_BYTES - raw.shape[1]:
            raw = np.pad(raw, ((0, 0), (0, padding)))
        return raw.view("<i8")
