import gymnasium
import numpy as np
import pytest
import torch

import brickyard
from brickyard.algorithms.base import Batch
from brickyard.algorithms.dqn import DQN, huber
from brickyard.core.blocks import priorities
from brickyard.core.settings import AlgorithmSection, NetworkSettings, Settings
from brickyard.core.spaces import Spaces
from brickyard.core.spec import RunSpec
from tests.helpers import QUICK, slow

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


def fill(network, table):
    with torch.no_grad():
        network.head.weight.copy_(torch.tensor(table).T)


def blank(**settings):
    network = NetworkSettings("mlp", dueling=False, mlp_widths=(), head_scale=0, normalise_rewards=False)
    spaces = Spaces((2,), 1, "float32", 3)
    return DQN(RunSpec(Settings(algorithm=AlgorithmSection(**settings), network=network), spaces, np.zeros(2), 0))


def tabular(**settings):
    algorithm = blank(**settings)
    fill(algorithm.online, ONLINE)
    fill(algorithm.target, TARGET)
    return algorithm


def value_after_copying(algorithm, row):
    """The value that the target gives state 1, once the online network with this row for it has been copied."""
    fill(algorithm.online, [[0.0] * 3, row])
    algorithm.after_update(algorithm.settings.target_period_updates)
    return (algorithm.targets(BATCH)[0].item() - 1) / 0.5


def test_averaging_takes_the_mean_before_the_maximum_over_the_copies_that_exist():
    algorithm = blank(averaged_targets=3)
    assert value_after_copying(algorithm, [12.0, 0, 8]) == 6  # with the initial zeros; over three it would be 4
    assert value_after_copying(algorithm, [0, 12.0, 7]) == 5  # the mean of the maxima would be 8
    assert value_after_copying(algorithm, [0, 0, 3.0]) == 6  # the zeros have gone
    assert value_after_copying(algorithm, [0, 0, -1.0]) == 4  # and now the first row


def test_averaging_and_double_q_combine():
    algorithm = blank(averaged_targets=2, double_q=True)
    value_after_copying(algorithm, [20.0, 4, 0])
    assert value_after_copying(algorithm, [0, 6.0, 2]) == 5  # the online network picks 1; the mean's best is 10


def test_a_restored_average_has_every_copy_and_replaces_the_same_one_next():
    original, restored = blank(averaged_targets=3), blank(averaged_targets=3)
    for row in ([3.0, 0, 0], [30.0, 0, 0], [300.0, 0, 0]):
        value_after_copying(original, row)
    restored.load_state_dict(original.state_dict())
    assert value_after_copying(restored, [3000.0, 0, 0]) == 1110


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
    assert (result.errors.tolist(), result.value.item(), result.logs["q_mean"].item()) == (errors, value, 1.5)


def test_advantage_learning_lowers_the_target_of_all_but_the_best_action():
    algorithm = tabular(gap_increase=0.25, double_q=True, loss="mse")
    result = algorithm.loss(BATCH)
    assert result.errors.tolist() == [1, -0.5 - 0.25 * (2 - 1)]  # the target network's gaps here are all 0
    result.value.backward()
    assert algorithm.online.head.weight.grad.T.tolist() == [[1.5, -0.5, 0.0], [0.0, 0.0, 0.0]]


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


@pytest.mark.parametrize("n", [slow(1), 3, slow(10)])
def test_a_time_limit_is_not_learnt_as_an_ending(train, n):
    settings = {"algorithm.gamma": 0.8, "algorithm.n_step": n, "algorithm.target_period_updates": 10}
    folder = train(
        "--env",
        "toy_envs:TimeLimited-v0",
        "--steps",
        4000,
        settings=settings | {"learner.learning_rate": 0.01, "learner.average_updates": 0},
    )
    # Taken for an ending, the limit of 4 steps would give about 2.
    assert brickyard.load_policy(folder).q_values([1, 1]) == pytest.approx([1 / (1 - 0.8)] * 2, abs=0.1)


def test_hubers_penalty_with_a_limit_for_each_error_is_torchs():
    errors, limits = torch.tensor([-7.0, -0.5, 2, 30], requires_grad=True), [1.0, 1.0, 4.0, 10.0]
    ours = huber(errors, torch.tensor(limits))
    theirs = torch.stack(
        [
            torch.nn.functional.huber_loss(each, torch.zeros(()), delta=limit)
            for each, limit in zip(errors, limits, strict=True)
        ]
    )
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), errors) for each in (ours, theirs)))


def test_an_end_that_cannot_be_foreseen_counts_in_full():
    """One step in four ends the episode, and each pays 1, so the value is 1 / (1 - 0.75 * gamma)."""

    class Mortal(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Discrete(1)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return 0, {}

        def step(self, action):
            return 0, 1.0, self.np_random.random() < 0.25, False, {}

    settings = QUICK | {"algorithm.n_step": 1, "algorithm.target_period_updates": 10, "replay.priority_exponent": 0}
    run = brickyard.train(
        "discrete", env=Mortal, steps=3000, local=True, settings=settings | {"replay.samples_per_step": 32}
    )
    assert run.policy.q_values(0)[0] == pytest.approx(1 / (1 - 0.75 * 0.99), rel=0.15)
