"""The sparse layers against torch's own."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from brickyard.core.settings import NetworkSettings
from brickyard.core.spaces import Spaces
from brickyard.networks.augmentation import add_random_shift
from brickyard.networks.fastest import Fastest
from brickyard.networks.heads import QNetwork
from brickyard.networks.pixel_kernels import bf16_pixels, fp32_pixels

ATARI = Spaces((84, 84), 4, "uint8", 4)


def scene(torso, seed, count, sprites):
    """A CNN, and stacks in which sprites come, go or stay. The first is still; the last is noise to its corners."""
    torch.manual_seed(seed)
    random = np.random.default_rng(seed)
    still = random.integers(256, size=(84, 84), dtype=np.uint8)
    stacks = np.tile(still, (count, 4, 1, 1))
    for stack in stacks[1:]:
        for _ in range(sprites):
            frame, frames, y, x, side = random.integers([0, 1, 0, 0, 1], [4, 5, 84, 84, 9])
            stack[frame : frame + frames, y : y + side, x : x + side] = random.integers(256)
    stacks[-1] = random.integers(256, size=(4, 84, 84))
    return QNetwork(NetworkSettings(torso, normalise_observations=False), ATARI, still).torso[0], torch.from_numpy(
        stacks
    )


def is_sparse(features):
    return "_Convolve" in features.grad_fn.name()


@pytest.mark.parametrize("torso", ["small-cnn", "nature-cnn"])
@settings(max_examples=8)
@given(seed=st.integers(0, 999), count=st.sampled_from([5, 49]), sprites=st.integers(0, 12), threads=st.integers(1, 3))
def test_outputs_and_gradients_equal_the_dense_ones(torso, seed, count, sprites, threads):
    cnn, stacks = scene(torso, seed, count, sprites)
    twin = copy.deepcopy(cnn).double()
    expected = twin.rest(twin.first(cnn.pixels(stacks).double()).relu()).permute(0, 2, 3, 1).flatten(1)
    direction = torch.randn(expected.shape)
    torch.set_num_threads(threads)
    try:
        found = cnn(stacks)
        found.backward(direction)
    finally:
        torch.set_num_threads(1)
    expected.backward(direction.double())
    assert is_sparse(found)
    torch.testing.assert_close(found, expected.float(), atol=1e-5, rtol=1e-4)
    for ours, theirs in zip(cnn.parameters(), twin.parameters(), strict=True):
        # Rounding may put one of a million inputs on the other side of a ReLU.
        assert (ours.grad - theirs.grad).norm() < 0.01 * theirs.grad.norm()
        assert (ours.grad - theirs.grad).abs().median() < 1e-3 * theirs.grad.abs().max()


@pytest.mark.parametrize("torso", ["small-cnn", "nature-cnn"])
@pytest.mark.parametrize("sparse", [True, False])
def test_a_shift_takes_every_value_in_its_range_and_only_while_learning(torso, sparse):
    cnn, stacks = scene(torso, 0, 5, 3)
    cnn.sparse, planes = sparse, cnn.pixels(stacks)
    add_random_shift(cnn, 1)
    shifts = [(down, across) for down in (-1, 0, 1) for across in (-1, 0, 1)]
    outputs = [
        cnn.rest(cnn.first(planes.roll(shift, (2, 3))).relu()).permute(0, 2, 3, 1).flatten(1) for shift in shifts
    ]

    def shift_taken():
        found = cnn(stacks)
        assert not found.requires_grad or is_sparse(found) == sparse
        [shift] = [shift for shift, each in zip(shifts, outputs, strict=True) if torch.allclose(found, each, atol=1e-4)]
        return shift

    assert {shift_taken() for _ in range(45)} == set(shifts)
    with torch.no_grad():
        assert {shift_taken() for _ in range(5)} == {(0, 0)}
    cnn.eval()
    assert {shift_taken() for _ in range(5)} == {(0, 0)}


def test_busy_pictures_single_ones_floats_and_other_layers_take_the_plain_path():
    cnn, stacks = scene("small-cnn", 0, 5, 3)
    assert is_sparse(cnn(stacks))
    assert not any(is_sparse(cnn(others)) for others in (~stacks, stacks[:1], stacks.float()))
    assert is_sparse(copy.deepcopy(cnn)(stacks))
    cnn.rest[1] = torch.nn.GELU()
    assert not is_sparse(cnn(stacks))


@pytest.mark.parametrize("torso", ["small-cnn", "nature-cnn"])
def test_a_non_finite_weight_reaches_the_output(torso):
    for index in range(6):
        cnn, stacks = scene(torso, 0, 5, 3)
        parameter = list(cnn.parameters())[index]
        parameter.data[(0,) * parameter.dim()] = torch.nan
        assert cnn(stacks).isnan().any()


@pytest.mark.parametrize("torso", ["small-cnn", "nature-cnn"])
@pytest.mark.parametrize(("convert", "dtype"), [(bf16_pixels, torch.bfloat16), (fp32_pixels, torch.float32)])
def test_pixels_become_the_floats_that_torch_makes_of_them(torso, convert, dtype):
    cnn, stacks = scene(torso, 0, 5, 3)
    found = convert(stacks, cnn.pixels.reference[0, 0], cnn.pixels.scale)
    assert found.dtype == dtype and torch.equal(found, cnn.pixels(stacks).to(dtype))
    assert found.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("slow", ["_sparse", "_dense"])
def test_a_timing_chooses_the_convolutions_and_leaves_no_gradient(slow, monkeypatch):
    cnn, stacks = scene("small-cnn", 0, 5, 3)
    now, way = [0], getattr(cnn, slow)
    cnn.fastest = Fastest(lambda: now[0])

    def slowly(*arguments):
        now[0] += 1
        return way(*arguments)

    monkeypatch.setattr(cnn, slow, slowly)
    assert [is_sparse(cnn(each)) for each in (stacks, ~stacks)] == [slow == "_dense"] * 2
    assert all(parameter.grad is None for parameter in cnn.parameters())


def test_a_choice_outlasts_an_interruption_and_is_made_again_later():
    now, costs = [0.0], [iter([0.9, 0.01, 0.01, 0.05, 0.05, 0.05]), iter([0.02] * 6)]
    ways = [lambda cost=cost: now.append(now[-1] + next(cost)) for cost in costs]
    fastest = Fastest(lambda: now[-1])
    assert [fastest.choose("task", ways) for _ in range(9)] == [0] * 9
    now.append(60)
    assert fastest.choose("task", ways) == 1
