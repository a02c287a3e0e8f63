import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from brickyard.core.blocks import concatenate, step_dtype
from brickyard.core.spaces import Spaces
from brickyard.learner.batches import importance_weights
from brickyard.replay_server.ring import SEGMENT_OVERHEAD_BYTES, Ring
from tests.helpers import block_of, segments_of

STEP, INDEX_BYTES_PER_STEP = step_dtype(Spaces((1,), 1, "uint8", 2), compressed=True), 62


def segment(first_key, priorities, size=3):
    """Each step's action is its key, and the patches end in zeros, which numpy's strings would drop."""
    steps = np.zeros(len(priorities), STEP)
    steps["action"] = first_key + np.arange(len(priorities))
    steps["key_end"] = size
    return block_of(steps, [len(steps)], np.array(priorities, float), [bytes([first_key % 256]) + bytes(size - 1)])


@given(st.integers(8, 40), st.sampled_from([300, 10**9]), st.integers(0, 2**32))
def test_it_agrees_with_a_list_of_segments(capacity, room, seed):
    random = np.random.default_rng(seed)
    ring = Ring(capacity, capacity * INDEX_BYTES_PER_STEP + room, STEP, 0, patch_bytes=1)
    naive, end = [], 0

    def cost():
        return sum(len(held.patches[0]) + SEGMENT_OVERHEAD_BYTES for held in naive)

    for _ in range(15):
        message = []
        for length in random.integers(1, 9, size=random.integers(1, 8)):
            message.append(segment(end, random.uniform(1, 3, length), size=random.integers(1, 60)))
            end += length
            naive.append(message[-1])
            while sum(len(held.steps) for held in naive) > capacity or cost() > room:
                naive.pop(0)
        ring.insert(concatenate(message))
        held = {key: (c, i) for c in naive for i, key in enumerate(c.steps["action"].tolist())}
        keys, values = random.permutation(end)[-10:], random.uniform(1, 3, min(end, 10))
        assert ring.reprioritise(keys, values) == sum(key not in held for key in keys)
        for key, value in zip(keys, values, strict=True):
            if key in held:
                held[key][0].priorities[held[key][1]] = value

        keys, probabilities, steps, patches = ring.sample(8 * capacity, random)
        total = sum(c.priorities.sum() for c in naive)
        assert set(keys) == set(held)
        assert steps["action"].tolist() == keys.tolist()
        assert probabilities == pytest.approx([held[key][0].priorities[held[key][1]] / total for key in keys])
        assert patches == b"".join(held[key][0].patches[0] for key in keys)
        assert ring.bytes == capacity * INDEX_BYTES_PER_STEP + cost()


def test_steps_are_drawn_in_proportion_to_priority():
    ring = Ring(10, 10**9, STEP, 0, 1)
    ring.insert(segment(0, [1, 2, 7]))
    assert np.bincount(ring.sample(1000, np.random.default_rng(0))[0]) == pytest.approx([100, 200, 700], abs=1)


def test_a_ring_one_fifth_full_with_extreme_priorities_gives_filled_slots_and_finite_weights():
    random, ring = np.random.default_rng(0), Ring(1000, 10**9, STEP, 0, 1)
    ring.insert(segment(0, np.ones(200)))
    for _ in range(100):
        ring.reprioritise(random.integers(200, size=150), 10 ** random.uniform(-8, 6, 150))
        keys, probabilities, _, _ = ring.sample(64, random)
        assert keys.max() < 200
        assert np.isfinite(importance_weights(probabilities[None], 1.0)).all()


def test_reading_goes_on_from_the_oldest_when_eviction_overtakes_it():
    ring = Ring(6, 10**9, STEP, 0, 1)
    ring.insert(concatenate([segment(key, [1, 1]) for key in (0, 2, 4)]))
    first, key = ring.read(0, 6, max_bytes=1)
    ring.insert(concatenate([segment(key, [1, 1]) for key in (6, 8)]))
    rest, key = ring.read(key, 6, max_bytes=10**6)
    assert [c.steps["action"].tolist() for c in (first, rest)] == [[0, 1], [4, 5]]
    assert key == 6


def test_steps_that_come_with_no_priorities_get_the_highest_that_the_learner_has_given():
    ring, unknown = Ring(10, 10**9, STEP, 0, 1), segment(0, [0, 0])._replace(priorities=None)
    ring.insert(unknown)
    for priority in (0.5, 0.25):
        ring.reprioritise(np.array([0]), np.array([priority]))
    ring.insert(unknown)
    assert [held.priorities.tolist() for held in segments_of(ring.read(0, 4, 10**6)[0])] == [[0.25, 1], [0.5, 0.5]]
