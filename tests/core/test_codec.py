import numpy as np

from brickyard.core.codec import Codec


def test_patches_by_hand():
    codec = Codec(np.array([1, 2, 3], np.int64), max_frames=3)
    frames = np.array([[1, 9, 3], [1, 9, 7], [5, 9, 3]], np.int64)
    (patches, last), bounds = codec.encode(frames, np.array([0, 2]), np.array([3, 1]))
    # The key is [1, 9, 3]: one patch on the reference. Frame 0 is the key, and the others differ in a word each.
    assert np.frombuffer(patches, codec.patch_dtype).tolist() == [(1, 9), (5, 7), (6, 5)]
    assert np.frombuffer(last, codec.patch_dtype).tolist() == [(0, 5), (1, 9)]  # a frame alone is its own key
    assert bounds.tolist() == [1, 1, 2, 3, 2, 2]


def test_noise_costs_at_most_a_quarter_more_than_raw_frames_and_their_key():
    frames = np.random.default_rng(0).integers(256, size=(39, 84, 84), dtype=np.uint8)
    [patches], _ = Codec(np.zeros((84, 84), np.uint8), max_frames=39).encode(frames, np.array([0]), np.array([39]))
    assert frames.nbytes < len(patches) <= 1.25 * (frames.nbytes + frames[0].nbytes)
