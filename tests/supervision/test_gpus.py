"""What keeps the driver's process off the GPU."""

import pytest
import torch

from brickyard.core.errors import RunFailed
from brickyard.learner import hardware


@pytest.fixture
def untouchable_gpu(monkeypatch):
    """Torch believes in a GPU, and whatever would make a context on it fails the test."""

    def touch(*_):
        pytest.fail("this would make a CUDA context")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "_lazy_init", touch)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "current_stream", touch)


@pytest.mark.parametrize("optimizer", ["adam", "rmsprop"])
def test_a_local_run_on_the_cpu_makes_no_cuda_context(train, untouchable_gpu, optimizer):
    train("--device", "cpu", "--steps", 600, settings={"learner.optimizer": optimizer, "learner.trace": False})
    assert "nothing was learnt" not in train.result.out


def test_the_gpu_is_tried_in_another_process(cli, untouchable_gpu, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert hardware.NO_GPU in cli("train", "cartpole", "--device", "cuda", expect=2).err


@pytest.mark.parametrize(("message", "hints"), [("No CUDA GPUs are available", 1), ("neglected", 0)])
def test_an_actor_that_misses_the_gpu_is_told_of_the_setting(world, message, hints):
    world = world()
    world.errors["actor-0", "start"] = RuntimeError(message)
    with pytest.raises(RunFailed):
        world.train(world.after(100))
    assert sum("cluster.hide_gpus=false" in warning for warning in world.events("warning")) == hints


@pytest.mark.parametrize(("options", "points"), [((), True), (("--device", "cpu"), False), (("cartpole",), False)])
def test_a_game_on_a_machine_with_a_gpu_is_pointed_to_its_preset(cli, untouchable_gpu, options, points):
    assert ("`atari-gpu`" in cli("train", *options, "--dry-run").out) == points


def test_with_device_cpu_the_actors_keep_off_the_gpu_too_and_say_so(train, untouchable_gpu):
    train("--steps", 50, "--device", "cpu", settings={"actors.device": "cuda"})
    assert "the actors use their CPUs" in train.result.out
