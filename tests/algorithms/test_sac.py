import math

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation, TransformReward
from torch import distributions

import brickyard
from brickyard.algorithms.sac import TwinMLP, soft_targets, squash
from tests.helpers import QUICK, roles_for, spec_for, tiny

AIM = "benchmarks.tasks:Aim-v0"
PLAIN = {"network.mlp_widths": [], "network.head_scale": 0, "network.normalise_observations": False}


def test_the_squashed_density_is_that_of_torchs_own_transform_and_finite_where_tanh_is_flat():
    means, log_stds, noise = torch.randn(3, 50, 2, generator=torch.Generator().manual_seed(0)).double() / 2
    actions, log_probs = squash(means, log_stds, noise)
    theirs = distributions.TransformedDistribution(
        distributions.Normal(means, log_stds.exp()), distributions.TanhTransform()
    )
    torch.testing.assert_close(log_probs, theirs.log_prob(actions).sum(1))
    far = squash(torch.tensor([[30.0], [-30]]), torch.zeros(2, 1), torch.zeros(2, 1))[1]
    assert far.tolist() == pytest.approx([60 - math.log(4) - math.log(2 * math.pi) / 2] * 2)


def test_soft_targets_by_hand():
    twin_q, log_probs = torch.tensor([[4.0, 9, 1], [6, 7, 2]]), torch.tensor([2.0, -4, 99])
    targets = soft_targets(torch.tensor([1.0, 2, 3]), torch.tensor([0.5, 0.25, 0]), twin_q, log_probs, 0.5)
    assert targets.tolist() == [1 + (4 - 1) / 2, 2 + (7 + 2) / 4, 3]


def test_the_twins_are_two_separate_mlps():
    twins, inputs = TwinMLP((3, 5), layer_norm=True), torch.randn(4, 3)
    for twin, found in enumerate(twins(inputs)):
        (w1, w2), (b1, b2) = ([each[twin] for each in kind] for kind in (twins.weights, twins.biases))
        hidden = inputs @ w1 + b1
        hidden = (hidden - hidden.mean(1, keepdim=True)) / (hidden.var(1, correction=0, keepdim=True) + 1e-5).sqrt()
        torch.testing.assert_close(found, (hidden.relu() @ w2 + b2)[:, 0])


def test_each_part_gets_the_gradient_of_its_own_term_by_hand(monkeypatch):
    """The critics are 1 + 3 a and 2 + 5 a, of the action's first dimension; the policy's draw is its mean, 0."""
    monkeypatch.setattr(torch, "randn_like", torch.zeros_like)
    sac = roles_for(
        spec_for(
            AIM,
            PLAIN | {"algorithm.initial_temperature": 0.5, "algorithm.tau": 0.005, "algorithm.target_entropy": -1},
            "plain-sac",
        )
    )[0].algorithm
    with torch.no_grad():
        for critics, biases in ((sac.critics, [1.0, 2]), (sac.target, [8.0, 6])):
            critics.twins.weights[0].zero_()[:, 2, 0] = torch.tensor([3.0, 5])
            critics.twins.biases[0][:, 0, 0] = torch.tensor(biases)
            critics.value_scale.unit.fill_(10)
    seen, one = torch.zeros(1, 2), torch.ones(1)
    loss = sac.loss(brickyard.Batch(seen, seen, torch.tensor([[1.0, 0]]), 20 * one, one / 2, 2 * one))
    loss.value.backward()

    entropy = math.log(2 * math.pi)
    target = 20 / 10 + (6 + 0.5 * entropy) / 2
    assert loss.errors.tolist() == pytest.approx([(target - 4 + 7 - target) / 2])
    assert sac.critics.twins.biases[0].grad.flatten().tolist() == pytest.approx([2 * (4 - target), 2 * (7 - target)])
    assert sac.online.head.bias.grad.tolist() == pytest.approx([-4, 0, -0.5, -0.5])
    assert sac.log_temperature.grad.item() == pytest.approx(entropy + 2)
    assert loss.logs["q_mean"].item() == pytest.approx(15)

    sac.after_update(1)
    assert sac.target.twins.biases[0].flatten().tolist() == pytest.approx([8 - 7 * 0.005, 6 - 4 * 0.005])


@pytest.mark.filterwarnings("ignore:this policy expects")
@pytest.mark.parametrize("preset", ["sac", "plain-sac"])
def test_in_large_units_it_nears_a_known_optimum_at_the_entropy_that_it_is_told(preset):
    def make():
        env = TransformReward(gymnasium.make(AIM), lambda reward: reward * 1000)
        return TransformObservation(env, lambda seen: seen * 1000, Box(-700, 700, (2,)))

    settings = tiny("sac")[1] | {"algorithm.gamma": 0, "learner.learning_rate": 0.005, "replay.samples_per_step": 32}
    settings |= {"algorithm.target_entropy": -1, "learner.schedule": "constant"}
    run = brickyard.train(preset, env=make, steps=3000, local=True, settings=QUICK | settings)
    assert brickyard.evaluate(run)["mean"] > -100  # the best is 0, and random play gives -10,000
    assert run.metrics[-1]["entropy"] == pytest.approx(-2, abs=0.4)
    policy = run.policy
    drawn = policy.act_batch(np.zeros((2000, 2)), sample=True)
    assert drawn.std(0) == pytest.approx([math.exp(-1) / math.sqrt(2 * math.pi * math.e)] * 2, rel=0.3)


def test_the_targets_get_the_statistics_of_a_users_torso():
    sac = roles_for(spec_for(AIM, {"network.torso": "own_algorithms:batch_normed", "algorithm.tau": 1}, "sac"))[
        0
    ].algorithm
    seen = torch.arange(8.0).reshape(4, 2)
    sac.critics.features(seen)
    sac.after_update(1)
    torch.testing.assert_close(sac.target.features(seen), sac.critics.eval().features(seen))
