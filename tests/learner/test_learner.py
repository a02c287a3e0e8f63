import threading
import time
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch

from brickyard.actors.actor import Actor
from brickyard.core.errors import NonFinite
from brickyard.core.settings import AlgorithmSection, LearnerSettings, Settings
from brickyard.learner.batches import SampledBatches, importance_weights
from brickyard.learner.hardware import Hardware, choose_hardware
from brickyard.learner.learner import Learner
from brickyard.learner.prefetch import Prefetcher
from tests.helpers import BREAKOUT, CPU, request, server_for, spec_for, take_step


@pytest.fixture(scope="module")
def played():
    small = {"actors.envs": 1, "learner.batch_size": 8, "learner.batches_per_request": 2}
    spec = spec_for(BREAKOUT, small | {"algorithm.shift_pixels": 0, "replay.priority_exponent": 0.3})
    actor, server = Actor(spec, 0, time.perf_counter), server_for(spec)
    for _ in range(80):
        take_step(actor, 1)
    server.insert(actor.take_message(), None)
    return spec, server.sample(request())


def build(played, device=CPU, bf16=False, **changes):
    settings = replace(played[0].settings, learner=replace(played[0].settings.learner, **changes))
    return Learner(replace(played[0], settings=settings), Hardware(device, bf16), 1, time.perf_counter)


def learn(learner, played):
    learner.accept(SampledBatches([played[1]], played[0], learner.hardware.device, np.random.default_rng(0)))
    while not learner.needs_data:
        updates = learner.step()
    return updates


@pytest.mark.parametrize("optimizer", ["adam", "rmsprop"])
def test_a_restored_learner_goes_on_exactly_as_the_original(played, optimizer):
    original, restored = build(played, optimizer=optimizer), build(played, optimizer=optimizer)
    learn(original, played)
    restored.restore(original.state())
    before = original.weights()
    learn(original, played)
    learn(restored, played)
    assert original.weights() != before
    assert restored.state() == original.state()
    assert restored.version.update == 4


def test_the_policy_is_the_moving_average_and_learning_is_untouched_by_it(played):
    plain, averaged = build(played, average_updates=0), build(played, average_updates=4)
    expected = safetensors.torch.load(plain.weights())
    for _ in range(3):
        learn(plain, played)
        learn(averaged, played)
        latest = safetensors.torch.load(plain.weights())
        expected = {name: 9 / 16 * mean + 7 / 16 * latest[name] for name, mean in expected.items()}  # 2 updates
    torch.testing.assert_close(safetensors.torch.load(averaged.weights()), expected, atol=1e-6, rtol=1e-6)
    assert averaged.weights() != plain.weights()

    for saved, span, policy in ((averaged, 4, averaged), (averaged, 0, plain), (plain, 4, plain)):
        restored = build(played, average_updates=span)
        restored.restore(saved.state())
        assert restored.weights() == policy.weights()


def test_gradients_are_clipped_to_the_norm(played):
    learner = build(played, max_grad_norm=1e-4)
    learn(learner, played)
    gradients = [parameter.grad for parameter in learner.algorithm.online.parameters()]
    assert torch.nn.utils.get_total_norm(gradients).item() == pytest.approx(1e-4, rel=0.01)


def test_bf16_gives_nearly_the_same_priorities(played):
    [exact], [rough] = (learn(build(played, bf16=bf16, learning_rate=1e-9), played) for bf16 in (False, True))
    assert not np.array_equal(exact.priorities, rough.priorities)
    np.testing.assert_allclose(rough.priorities ** (1 / 0.3), exact.priorities ** (1 / 0.3), atol=0.01)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_non_finite_weights_are_neither_published_nor_saved(played, value):
    learner = build(played, average_updates=0)
    learner.algorithm.online.head.bias.data[0] = value
    for action in (learner.weights, learner.state, lambda: learn(learner, played)):
        with pytest.raises(NonFinite, match="loss"):
            action()


@pytest.mark.parametrize(
    ("flags", "precision", "bf16"),
    [({"avx2": True}, "auto", False), ({"amx_bf16": True}, "auto", True), ({"avx512_bf16": True}, "fp32", False)],
)
def test_bf16_is_used_only_where_it_is_native(monkeypatch, flags, precision, bf16):
    assert (
        torch.cpu.get_capabilities()["architecture"] != "x86_64" or flags.keys() <= torch.cpu.get_capabilities().keys()
    )
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: flags)
    assert choose_hardware(Settings(learner=LearnerSettings(device="cpu", precision=precision))).bf16 == bf16


def test_the_prefetcher_keeps_order_stays_bounded_and_passes_an_error_on():
    answers = [ValueError("gone"), 4, 3, None, 2, 1]

    def fetch():
        if isinstance(answer := answers.pop(), Exception):
            raise answer
        return answer

    prefetcher = Prefetcher(fetch)
    time.sleep(0.2)
    assert len(answers) >= 4
    assert [prefetcher.get(30) for _ in range(4)] == [1, 2, 3, 4]
    with pytest.raises(ValueError, match="gone"):
        prefetcher.get(30)


@pytest.mark.parametrize("result", [1, None, ValueError("gone")])
@pytest.mark.parametrize("fetches", [1, 2])
def test_closing_the_prefetcher_waits_for_the_fetch_under_way_and_ends_its_thread(result, fetches):
    """At the second fetch its queue is full."""
    threads, under_way = [], threading.Event()

    def fetch():
        threads.append(threading.current_thread())
        if len(threads) < fetches:
            return 0
        under_way.set()
        time.sleep(0.05)
        if isinstance(result, Exception):
            raise result
        return result

    prefetcher = Prefetcher(fetch)
    assert under_way.wait(30)
    prefetcher.close()
    assert not threads[0].is_alive()


@pytest.mark.cuda
def test_cuda_decodes_and_learns_as_the_cpu_does(played):
    gpu = torch.device("cuda")
    batches = [
        SampledBatches([played[1]], played[0], device, np.random.default_rng(0)).decode(1) for device in (CPU, gpu)
    ]
    torch.testing.assert_close(*batches, check_device=False, rtol=0, atol=0)
    [on_cpu], [on_gpu] = (learn(build(played, device, learning_rate=1e-9), played) for device in (CPU, gpu))
    np.testing.assert_allclose(on_gpu.priorities ** (1 / 0.3), on_cpu.priorities ** (1 / 0.3), atol=0.01)


@pytest.mark.cuda
@pytest.mark.parametrize("optimizer", ["adam", "rmsprop"])
def test_state_moves_from_cuda_to_the_cpu_and_back(played, optimizer):
    learner = build(played, torch.device("cuda"), optimizer=optimizer)
    for device in (CPU, torch.device("cuda")):
        learn(learner, played)
        state, learner = learner.state(), build(played, device, optimizer=optimizer)
        learner.restore(state)
        torch.testing.assert_close(safetensors.torch.load(learner.state()), safetensors.torch.load(state))


@pytest.mark.cuda
@pytest.mark.parametrize("optimizer", ["adam", "rmsprop"])
@pytest.mark.parametrize("capture_fails", [False, True])
def test_the_cuda_graph_learns_as_the_eager_update_does_through_target_copies(played, optimizer, capture_fails):
    algorithm = AlgorithmSection(
        played[0].settings.algorithm, target_period_updates=3, averaged_targets=2, double_q=True
    )
    played = replace(played[0], settings=replace(played[0].settings, algorithm=algorithm)), played[1]
    eager, graphed = (
        build(played, torch.device("cuda"), optimizer=optimizer, cuda_graph=on, max_grad_norm=1, optimizer_epsilon=0.01)
        for on in (False, True)
    )
    if capture_fails:
        graphed.algorithm.online.register_forward_hook(lambda *_: torch.cuda.current_stream().synchronize())
    for _ in range(6):
        [expected], [found] = learn(eager, played), learn(graphed, played)
        np.testing.assert_allclose(found.priorities ** (1 / 0.3), expected.priorities ** (1 / 0.3), atol=1e-3)
    torch.testing.assert_close(*(safetensors.torch.load(x.state()) for x in (eager, graphed)), atol=1e-3, rtol=1e-2)
    assert len(graphed.report().warnings) == capture_fails


@pytest.mark.parametrize(("norm", "weights"), [("mean", [[1.5, 0.5], [1, 1]]), ("max", [[1, 1 / 3], [1, 1]])])
def test_importance_weights_by_hand(norm, weights):
    np.testing.assert_allclose(importance_weights(np.array([[0.01, 0.09], [0.25, 0.25]]), 0.5, norm), weights, 1e-6)
