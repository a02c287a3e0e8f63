"""What can be known of a GPU without one. Torch's `meta` device has no values that could be read back."""

import sys

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.toy_run import ALGORITHMS, toy_data, toy_learner, toy_spec
from brickyard.core.errors import BadInput
from brickyard.core.messages import NotYet
from brickyard.core.settings import LearnerSettings, Settings
from brickyard.learner import decoder, hardware
from brickyard.learner.hardware import choose_hardware
from brickyard.learner.learner import Learner
from brickyard.networks.normalisers import Adaptive
from tests.helpers import CPU, hand_in, request, roles_for, spec_for, take_step, tiny


class NoStrays(TorchDispatchMode):
    """A GPU would copy such a tensor at every step, or a graph would keep its first value."""

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        tensors = [each for each in tree_leaves((arguments, options)) if isinstance(each, torch.Tensor)]
        if any(each.is_meta for each in tensors):
            assert not [each for each in tensors if each.is_cpu and each.dim()], function
        return function(*arguments, **(options or {}))


def step_on_meta(spec, monkeypatch, harm=lambda algorithm: None):
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda *_: None)
    monkeypatch.setattr("torch.nn.utils.clip_grad._device_has_foreach_support", lambda _: True)
    on_cpu, on_meta = toy_learner(spec, "cpu"), toy_learner(spec, "meta")
    replies, random = next(toy_data(spec, on_cpu)), np.random.default_rng(0)
    batch = next(on_cpu.algorithm.minibatches(on_cpu.unpack(replies, random).decode(0)))
    moved = type(batch)(*(each.to("meta") for each in batch))
    harm(on_meta.algorithm)
    assert on_meta.unpack(replies, random).overview(8).observations.is_meta
    for layer in (layer for layer in on_meta.algorithm.modules() if isinstance(layer, Adaptive)):
        layer.extra_steps = 2
    with NoStrays():
        row = on_meta._descend(moved)
        on_meta.algorithm.after_update(1)
    assert row.is_meta
    assert row.shape == on_cpu._descend(batch).shape


@pytest.mark.parametrize("pixels", [False, True])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_gradient_step_never_waits_for_the_device_and_has_no_tensor_elsewhere(monkeypatch, algorithm, pixels):
    step_on_meta(toy_spec(algorithm, pixels, trace=False), monkeypatch)


@pytest.mark.parametrize("hook", [lambda q: q * q.max().item(), lambda q: q[torch.arange(len(q))]])
def test_either_fault_would_show(monkeypatch, hook):
    def harm(algorithm):
        algorithm.online.register_forward_hook(lambda _, inputs, q: hook(q))

    with pytest.raises((RuntimeError, AssertionError), match=r"meta tensors|aten\.index"):
        step_on_meta(toy_spec("dqn", False, trace=False), monkeypatch, harm)


def test_a_gpu_that_torch_cannot_run_on_is_passed_over_with_a_warning_or_refused(monkeypatch):
    def no_kernel():
        raise RuntimeError("CUDA error: no kernel image is available\nand a page of advice")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(hardware, "_use_the_gpu", no_kernel)
    chosen = choose_hardware(Settings())
    assert chosen.device.type == "cpu"
    assert "no kernel image is available), so the learner runs on the CPU" in chosen.warning
    spec = toy_spec("dqn", False)
    assert Learner(spec, chosen, 1, float).report().warnings == [chosen.warning]
    with pytest.raises(BadInput, match="no kernel image"):
        choose_hardware(Settings(learner=LearnerSettings(device="cuda")))


def test_no_gpu_is_worth_a_word_only_if_one_was_reserved(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_hardware(Settings()).warning is None
    assert "finds no GPU" in choose_hardware(Settings(), reserved=True).warning


def test_fp32_is_not_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    for precision in ("auto", "fp32"):
        toy_learner(toy_spec("dqn", False, precision=precision), "cpu")
        assert torch.backends.cudnn.allow_tf32 == (precision == "auto")


@pytest.mark.parametrize("position", ["<u2", "<u4"])
@pytest.mark.parametrize("compiled", [True, False])
def test_a_device_picks_patches_apart_as_a_loop_does(position, compiled, monkeypatch):
    monkeypatch.setattr(decoder, "HAS_NUMBA", compiled)
    random, dtype = np.random.default_rng(0), np.dtype([("position", position), ("word", "<i8")])
    patches = np.frombuffer(random.bytes(50 * dtype.itemsize), dtype).copy()
    patches["position"] = 7 + random.choice(min(np.iinfo(position).max - 7, 2**17), 50, replace=False)
    starts, counts = random.integers(0, 40, (30, 4)), random.integers(0, 9, (30, 4))
    shifts = np.arange(4) * 2**18 + random.integers(-7, 7, (30, 4))
    scatter = decoder.Patches(patches.tobytes(), dtype, CPU).scatter(starts, counts, shifts)
    for group in range(30):
        words, expected = torch.zeros(4, 2**18, dtype=torch.int64), np.zeros(2**20, np.int64)
        for start, count, shift in zip(starts[group], counts[group], shifts[group], strict=True):
            for at, word in patches[start : start + count].tolist():
                expected[at + shift] = word
        scatter(group, words)
        assert np.array_equal(words.flatten(), expected)


@pytest.mark.parametrize(
    ("preset", "env", "settings"),
    [
        ("ppo", "game_envs:Unlike", {"agents.central_critic": True} | tiny("ppo")[1]),
        ("discrete", "game_envs:Unlike", {}),
        ("ppo", "goal_envs:Valve", {"env.kwargs.masked": True} | tiny("ppo")[1]),
    ],
)
def test_nor_does_one_of_several_agents_or_of_a_nested_action(monkeypatch, preset, env, settings):
    def play(spec, learner):
        _, server, actor = roles_for(spec)
        while isinstance(reply := server.sample(request()), NotYet):
            take_step(actor, 1)
            hand_in(actor, server)
        yield [reply]

    monkeypatch.setattr(sys.modules[__name__], "toy_data", play)
    unread = {"learner.trace": False, "learner.schedule": "constant", "learner.average_updates": 0}  # as it is built
    step_on_meta(spec_for(env, settings | unread, preset), monkeypatch)
