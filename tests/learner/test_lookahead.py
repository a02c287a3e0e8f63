"""Scoring several batches at once, against a learner that scores each when its turn comes."""

import pytest
import torch

from benchmarks.toy_run import ALGORITHMS, learn, toy_data, toy_learner, toy_spec


def errors_and_passes(spec, replies, way):
    """Of two requests: what each loss found, and how many samples each pass of the target network took."""
    learner, errors, passes = toy_learner(spec, "cpu"), [], []
    if way == "naive":
        learner._cnn_on_cpu = False
    elif way == "helped":
        learner.use_cpus(1)
    loss = learner.algorithm.loss
    learner.algorithm.loss = lambda batch: (errors.append((found := loss(batch)).errors), found)[1]
    learner.algorithm.target.register_forward_pre_hook(lambda _, inputs: passes.append(len(inputs[0])))
    for _ in range(2):
        learn(learner, replies)
    return torch.stack(errors), passes


@pytest.mark.parametrize(("way", "largest"), [("alone", 10), ("helped", 6)])
@pytest.mark.parametrize("algorithm", [name for name in ALGORITHMS if "dqn" in name])
def test_no_target_is_stale_and_none_is_computed_twice(algorithm, way, largest):
    """The target network is copied after updates 10, 20 and 30: twice in mid-request, and once at a request's end."""
    spec = toy_spec(algorithm, True, batch_size=8, batches_per_request=15, optimizer_epsilon=0.01)
    replies = next(toy_data(spec, toy_learner(spec, "cpu")))
    (wanted, singly), (found, passes) = (errors_and_passes(spec, replies, each) for each in ("naive", way))
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=0)
    assert singly == [8] * 30
    assert (sum(passes), max(passes)) == (8 * 30, 8 * largest)


def test_large_batches_are_not_joined():
    spec = toy_spec("dqn", True, batch_size=160, batches_per_request=2)
    assert errors_and_passes(spec, next(toy_data(spec, toy_learner(spec, "cpu"))), "alone")[1] == [160] * 4
