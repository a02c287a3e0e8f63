from dataclasses import replace

import pytest
import torch

from brickyard.algorithms.dqn import DQN, huber, quantile_weights
from brickyard.core.actions import Choices
from brickyard.core.spaces import Spaces
from tests.algorithms.test_dqn import BATCH, blank, fill

# Two quantiles of each of three actions. The target's best mean is action 0's, and its highest quantile 1's.
ONLINE = [[0.0, 2, 1, 3, 0, 0], [0.0, 0, 0, 0, 1, 1]]
TARGET = [[0.0] * 6, [4.0, 8, 0, 10, 2, 4]]


def tabular(**settings):
    algorithm = blank(quantiles=2, **settings)
    fill(algorithm.online, ONLINE)
    fill(algorithm.target, TARGET)
    return algorithm


@pytest.mark.parametrize(("double_q", "first"), [(False, [3, 5]), (True, [2, 3])])
def test_targets_by_hand(double_q, first):
    assert tabular(double_q=double_q).targets(BATCH).tolist() == [first, [0.5, 0.5]]


def test_the_loss_by_hand():
    # The quantiles at 1/4 and 3/4 are 1 and 3, against 3 and 5; then 0 and 2, against 0.5 twice.
    first, second = ((1.5 + 3.5) / 4 + (0 + 1.5) * 3 / 4) / 2, (2 * 0.125 / 4 + 2 * 1 / 4) / 2
    result = tabular().loss(BATCH)
    assert result.value.item() == (0.5 * first + 2 * second) / 2
    assert (result.errors.tolist(), result.logs["q_mean"].item()) == ([2, -0.5], 1.5)
    assert tabular(gap_increase=0.25).loss(BATCH).errors.tolist() == [2, -0.75]
    assert tabular().online(torch.eye(2)).tolist() == [[1, 2, 0], [0, 0, 1]]


def test_the_least_loss_is_at_the_quantiles():
    samples, quantiles = torch.arange(0.5, 400)[None], torch.tensor([[50.0, 150, 250, 350]], requires_grad=True)
    for shift, sign in ((-2, -1), (2, 1)):
        errors = samples[:, None] - (quantiles + shift)[:, :, None]
        [slopes] = torch.autograd.grad((quantile_weights(errors) * huber(errors, 1.0)).mean(), quantiles)
        assert slopes.sign().tolist() == [[sign] * 4]


def test_choices_made_at_once_average_their_own_quantiles():
    spaces = Spaces((2,), 1, "float32", 2, choices=Choices((2,), "int64", (2, 3), (0, 0)))
    algorithm = DQN(replace(blank(quantiles=2).spec, spaces=spaces))
    fill(algorithm.target, [[0.0] * 10, list(map(float, range(10)))])  # the best options have [2, 3] and [8, 9]
    assert algorithm.targets(BATCH)[0].tolist() == [1 + 0.5 * 5, 1 + 0.5 * 6]


def test_averaged_targets_average_each_quantile():
    algorithm = blank(quantiles=2, averaged_targets=2)
    fill(algorithm.online, TARGET)
    algorithm.after_update(algorithm.settings.target_period_updates)
    assert algorithm.targets(BATCH)[0].tolist() == [1 + 0.5 * 2, 1 + 0.5 * 4]  # with the initial zeros


def test_a_squared_error_is_refused():
    with pytest.raises(ValueError, match="huber"):
        blank(quantiles=2, loss="mse")
