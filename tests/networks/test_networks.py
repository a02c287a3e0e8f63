import numpy as np
import pytest
import torch

from brickyard.core.settings import NetworkSettings
from brickyard.core.spaces import Spaces
from brickyard.networks.heads import QNetwork
from brickyard.networks.inputs import WhatAndWhere
from brickyard.networks.pixels import Pixels

ATARI = Spaces((84, 84), 4, "uint8", 4)


def test_the_nature_cnn_has_the_papers_size():
    network = QNetwork(NetworkSettings("nature-cnn", dueling=False), ATARI)
    by_hand = (4 * 64 + 1) * 32 + (32 * 16 + 1) * 64 + (64 * 9 + 1) * 64 + (3136 + 1) * 512 + (512 + 1) * 4
    assert sum(parameter.numel() for parameter in network.parameters()) == by_hand


def test_the_impala_convolutions_have_the_papers_size_and_pass_their_input_around_each_block():
    cnn = QNetwork(NetworkSettings("impala-cnn"), ATARI).torso[0]
    by_hand = sum(
        (9 * before + 1) * width + 4 * (9 * width + 1) * width for before, width in ((4, 16), (16, 32), (32, 32))
    )
    assert sum(parameter.numel() for parameter in cnn.parameters()) == by_hand
    assert cnn(torch.ones(2, 4, 84, 84, dtype=torch.uint8)).shape == (2, 32 * 11 * 11)
    block, maps = cnn.stages[0][2], torch.randn(2, 16, 5, 5)
    torch.nn.init.zeros_(block[3].weight), torch.nn.init.ones_(block[3].bias)
    assert torch.equal(block(maps.clone()), maps + 1)


def test_a_dueling_head_adds_the_value_to_centred_advantages():
    network = QNetwork(NetworkSettings("mlp"), Spaces((2,), 1, "float32", 3))
    with torch.no_grad():
        network.head.weight.zero_()
        network.head.bias.copy_(torch.tensor([10.0, 1, 2, 6]))
    assert network(torch.ones(1, 2)).tolist() == [[8, 9, 13]]


@pytest.mark.parametrize(
    ("spaces", "axes"), [(ATARI, (0, 1, 2, 3)), (Spaces((40, 50, 3), 1, "uint8", 2), (0, 3, 1, 2))]
)
def test_pixels_become_centred_planes(spaces, axes):
    random = np.random.default_rng(0)
    observations = random.integers(256, size=(2, *spaces.observation_shape), dtype=np.uint8)
    reference = random.integers(256, size=spaces.frame_shape, dtype=np.uint8)
    pixels = Pixels(spaces, divisor=32)
    pixels.centre_on(reference)
    planes = pixels(torch.from_numpy(observations))
    np.testing.assert_array_equal(planes, ((observations.astype(float) - reference) / 32).transpose(axes))
    assert planes.is_contiguous(memory_format=torch.channels_last)


def test_in_bf16_close_values_stay_apart():
    network = QNetwork(NetworkSettings(dueling=False), ATARI)
    network.bf16 = True
    with torch.no_grad():
        network.head.weight.zero_()
        network.head.bias.copy_(torch.tensor([6.0, 6.001, 6.002, 6.003]))
    assert len(set(network(torch.zeros(1, 4, 84, 84, dtype=torch.uint8))[0].tolist())) == 4


def test_each_dueling_stream_reads_only_its_own_hidden_layer():
    network = QNetwork(NetworkSettings("nature-cnn", dueling_streams=True), ATARI)
    assert network.features(torch.zeros(1, 4, 84, 84, dtype=torch.uint8)).shape == (1, 2 * 512)
    with torch.no_grad():
        network.head.weight.copy_(torch.tensor([[10.0], [1], [2], [3], [6]]) / 512)
    halves = torch.eye(2).repeat_interleave(512, 1)
    assert network.action_values(halves).tolist() == [[10, 10, 10, 10], [-2, -1, 0, 3]]


@pytest.mark.parametrize("streams", [False, True])
def test_a_new_nature_cnn_keeps_the_size_of_its_input(streams):
    """He et al. (2015): each layer keeps the mean square. With torch's own weights the four leave about a thirtieth."""
    torch.manual_seed(0)
    network = QNetwork(NetworkSettings("nature-cnn", dueling_streams=streams, normalise_observations=False), ATARI)
    frames = torch.randint(256, (8, 4, 84, 84), dtype=torch.uint8)
    gain = (network.features(frames).square().mean() / (frames / 255).square().mean()).sqrt()
    assert 0.6 < gain < 1.6


def test_pooling_keeps_each_maps_largest_value_and_its_place():
    maps = torch.zeros(1, 2, 3, 5)
    maps[0, 0, 0, 4], maps[0, 1, 1, 1] = 50, 40
    assert WhatAndWhere(3, 5)(maps).tolist() == [pytest.approx([50, 40, -1, 1, 0, -0.5])]
