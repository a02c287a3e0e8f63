import numpy as np
import pytest
import torch

import brickyard
from brickyard.algorithms.q_learning import Batch, QLearning, priorities
from brickyard.core.networks import QNetwork
from brickyard.core.settings import AlgorithmSettings, NetworkSettings
from brickyard.core.spaces import Spaces

# States 0 and 1, one-hot. In state 1 the networks prefer different actions, and neither maximum is the double value.
ONLINE = [[1.0, 2.0, 0.0], [5.0, 0.0, 9.0]]
TARGET = [[7.0, 7.0, 7.0], [8.0, 6.0, 4.0]]
BATCH = Batch(
    observations=torch.eye(2)[[0, 0]],
    next_observations=torch.eye(2)[[1, 1]],
    actions=torch.tensor([1, 0]),
    rewards=torch.tensor([1.0, 0.5]),
    discounts=torch.tensor([0.5, 0.0]),
    weights=torch.tensor([0.5, 2.0]),
)


def tabular(**settings):
    network = QNetwork(NetworkSettings("mlp", dueling=False, mlp_widths=()), Spaces((2,), 1, "float32", 3))
    algorithm = QLearning(AlgorithmSettings(**settings), network)
    with torch.no_grad():
        algorithm.online.head.weight.copy_(torch.tensor(ONLINE).T)
        algorithm.target.head.weight.copy_(torch.tensor(TARGET).T)
    return algorithm


@pytest.mark.parametrize(
    ("double_q", "loss", "errors", "value"),
    [
        (False, "huber", [1 + 0.5 * 8 - 2, 0.5 - 1], (0.5 * 2.5 + 2 * 0.125) / 2),
        (False, "mse", [3, -0.5], (0.5 * 9 + 2 * 0.25) / 2),
        (True, "mse", [1 + 0.5 * 4 - 2, -0.5], (0.5 * 1 + 2 * 0.25) / 2),
    ],
)
def test_losses_by_hand(double_q, loss, errors, value):
    result = tabular(double_q=double_q, loss=loss).loss(BATCH)
    assert (result.errors.tolist(), result.value.item(), result.q_mean.item()) == (errors, value, 1.5)


def test_the_gradient_reaches_only_the_actions_taken():
    algorithm = tabular(double_q=True, loss="mse")
    algorithm.loss(BATCH).value.backward()
    assert algorithm.online.head.weight.grad.T.tolist() == [[1.0, -0.5, 0.0], [0.0, 0.0, 0.0]]


def test_the_target_is_copied_in_place_once_a_period():
    algorithm = tabular(target_period_updates=3)
    weight = algorithm.target.head.weight
    algorithm.after_update(2)
    assert weight.T.tolist() == TARGET
    algorithm.after_update(3)
    assert weight.T.tolist() == ONLINE


def test_priorities_by_hand():
    np.testing.assert_allclose(priorities(np.array([-3.999, 0.0]), 0.5), [2, 0.001**0.5])
    assert priorities(np.array([-4.0, 0.0]), 0).tolist() == [1, 1]


@pytest.mark.parametrize("n", [1, 3, 10])
def test_a_time_limit_is_not_learnt_as_an_ending(train, n):
    settings = {"algorithm.gamma": 0.8, "algorithm.n_step": n, "algorithm.target_period_updates": 10}
    folder = train(
        "--env", "toy_envs:TimeLimited-v0", "--steps", 4000, settings=settings | {"learner.learning_rate": 0.01}
    )
    # Taken for an ending, the limit of 4 steps would give about 2.
    assert brickyard.load_policy(folder).q_values([1, 1]) == pytest.approx([1 / (1 - 0.8)] * 2, abs=0.1)
