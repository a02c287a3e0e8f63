"""The forms that networks take on a GPU. Those that need none are also run on the CPU."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from benchmarks.toy_run import learn, toy_data, toy_learner, toy_spec
from brickyard.algorithms.registry import build_algorithm
from brickyard.networks.cuda_graphs import GraphedCall
from brickyard.networks.space_to_depth import convolve_blocks, in_blocks


def test_blocks_are_those_of_pixel_unshuffle():
    frames = torch.randint(256, (3, 2, 8, 12), dtype=torch.uint8)
    assert torch.equal(in_blocks(frames), functional.pixel_unshuffle(frames, 4))
    assert in_blocks(frames).is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_convolutions_on_blocks_give_the_values_and_gradients_of_plain_ones(monkeypatch, device, centred):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    torch.manual_seed(0)
    plain = nn.Conv2d(4, 16, 8, 4).to(device)
    frames, reference = torch.randint(256, (6, 4, 36, 44), dtype=torch.uint8, device=device).split([5, 1])
    ours = convolve_blocks(plain, frames, reference.float() if centred else None, 1 / 32)
    wanted = plain((frames.float() - reference.float() * centred) / 32)
    found, right = ([each, *torch.autograd.grad(each.square().mean(), plain.parameters())] for each in (ours, wanted))
    torch.testing.assert_close(found, right, atol=1e-4, rtol=1e-3)


def test_an_actors_copy_of_the_network_follows_the_weights_that_are_loaded(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "cuda", lambda tensor, _=None: tensor)
    spec = toy_spec("r2d2", pixels=True)
    plain, copied = (build_algorithm(spec).eval().make_policy() for _ in range(2))
    copied.use_the_gpu(is_static=False)
    seen = np.random.default_rng(0).integers(256, size=(3, 4, 84, 84), dtype=np.uint8)
    plain.network.head.bias.data.add_(1)
    assert not np.allclose(copied.outputs(seen), plain.outputs(seen))
    copied.network.load_state_dict(plain.network.state_dict())
    copied.network.head.bias.data.zero_()  # it is the copy that runs
    assert np.array_equal(copied.outputs(seen), plain.outputs(seen))


@pytest.mark.cuda
@pytest.mark.parametrize("pixels", [False, True])
@pytest.mark.parametrize("algorithm", ["quantile dqn", "r2d2", "recurrent ppo", "sac"])
def test_an_actors_graph_follows_new_weights_and_any_number_of_rows(algorithm, pixels):
    spec, random = toy_spec(algorithm, pixels), np.random.default_rng(0)
    on_cpu, on_gpu = (build_algorithm(spec).eval().make_policy() for _ in range(2))
    on_gpu.use_the_gpu(is_static=True)
    for rows in [4] * 30 + [2, 0, 9, 3, 9]:
        if not rows:
            for weight in on_cpu.network.parameters():
                weight.data.mul_(1.5)
            on_gpu.network.load_state_dict(on_cpu.network.state_dict())
            continue
        seen = random.integers(9, size=(rows, *spec.spaces.observation_shape)).astype(spec.spaces.dtype)
        state = random.random((rows, spec.state_size), np.float32)
        torch.testing.assert_close(on_gpu.advance(seen, state), on_cpu.advance(seen, state), atol=1e-3, rtol=1e-3)
    assert isinstance(on_gpu._faster._trace, GraphedCall)
    assert on_gpu._faster._eager_calls_left == 0


@pytest.mark.cuda
@pytest.mark.parametrize("algorithm", ["dqn", "sac"])
def test_random_draws_go_on_after_a_failed_capture(algorithm):
    learner = toy_learner(spec := toy_spec(algorithm, pixels=True), "cuda")
    learner.algorithm.online.register_forward_hook(lambda _, inputs, outputs: outputs * bool(outputs.isfinite().all()))
    for _, replies in zip(range(10), toy_data(spec, learner), strict=False):
        learn(learner, replies)
    [warning] = learner.report().warnings
    assert "cannot be captured" in warning
    assert learner.version.update == 20


def test_off_the_cpu_recurrent_minibatches_all_have_one_shape():
    spec = toy_spec("recurrent ppo", pixels=False)
    learner = toy_learner(spec, "cpu")
    data = learner.unpack(next(toy_data(spec, learner)), np.random.default_rng(0)).decode(0)
    states = torch.zeros(len(data), spec.state_size, device="meta")
    grids = [learner.algorithm.in_sequences(torch.arange(first, first + 32), data, states) for first in range(50)]
    assert len({tuple(each.shape for each in grid) for grid in grids}) == 1
