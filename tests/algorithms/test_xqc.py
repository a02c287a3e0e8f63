import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import brickyard
from brickyard.algorithms.xqc import Atoms
from tests.helpers import roles_for, spec_for

AIM = "benchmarks.tasks:Aim-v0"


def test_the_projection_by_hand():
    atoms = Atoms(3, horizon=10)
    assert atoms.values.tolist() == pytest.approx([-100, 0, 100], abs=1e-4)
    projected = atoms.project(torch.tensor([[-500.0, -25, 50]]), torch.tensor([[0.1, 0.4, 0.5]]))
    assert projected.tolist() == [pytest.approx([0.1 + 0.1, 0.3 + 0.25, 0.25])]


@given(st.integers(3, 101), st.floats(1, 10_000), st.integers(0, 1000))
def test_a_projection_keeps_the_total_and_the_mean(count, horizon, seed):
    atoms, generator = Atoms(count, horizon), torch.Generator().manual_seed(seed)
    returns = 10 * horizon * (2 * torch.rand(4, 7, generator=generator) - 1) ** 5
    chances = torch.rand(4, 7, generator=generator).softmax(1)
    projected = atoms.project(returns, chances)
    assert projected.min() > -1e-4
    torch.testing.assert_close(projected.sum(1), torch.ones(4))
    torch.testing.assert_close(projected @ atoms.values, (chances * returns).sum(1), atol=1e-4 * horizon, rtol=1e-4)


def test_the_critics_learn_the_lower_targets_distribution_shifted_by_the_reward_and_the_entropy(monkeypatch):
    monkeypatch.setattr(torch, "randn_like", torch.zeros_like)
    settings = {
        "algorithm.atoms": 3,
        "algorithm.gamma": 0.9,
        "algorithm.initial_temperature": 2,
        "network.head_scale": 0,
    }
    xqc = roles_for(spec_for(AIM, settings, "sac"))[0].algorithm
    chances = {xqc.critics: [[0.2, 0.3, 0.5]] * 2, xqc.target: [[0, 0, 1], [0, 0.5, 0.5]]}
    with torch.no_grad():
        for critics, pair in chances.items():
            critics.value_scale.unit.fill_(4)
            for critic, each in zip(critics.twins.each, pair, strict=True):
                critic.head.weight.zero_()
                critic.head.bias.copy_(torch.tensor(each).log())
    seen, one = torch.zeros(1, 2), torch.ones(1)
    loss = xqc.loss(brickyard.Batch(seen, seen, torch.zeros(1, 2), 40 * one, one / 2, one))
    loss.value.backward()

    shift = 40 / 4 + 0.5 * 2 * math.log(2 * math.pi)  # so the atoms 0 and 100 go to this, and to 50 more
    top = (shift + 25) / 100
    assert loss.errors.item() == pytest.approx(shift + 25 - 30, 1e-4)
    for critic in xqc.critics.twins.each:
        assert critic.head.bias.grad.tolist() == pytest.approx([0.2, 0.3 - (1 - top), 0.5 - top], abs=1e-5)


def test_an_update_leaves_unit_weights_and_the_actors_pass_no_statistics():
    xqc = roles_for(spec_for(AIM, {}, "sac"))[0].algorithm
    critic = xqc.critics.twins.each[0]
    critic.weights[1].data *= 3
    xqc.after_update(1)
    torch.testing.assert_close(critic.weights[1].norm(dim=1), torch.ones(192))
    inputs = torch.randn(8, 4) + 5
    torch.testing.assert_close(critic(inputs, frozen=True)[:2], critic(inputs[:2], frozen=True))
    assert not critic.means.any()
    critic(inputs)
    torch.testing.assert_close(critic.means[0], 0.01 * (inputs @ critic.weights[0].T).mean(0).detach())


def test_rewards_of_unknown_size_are_refused():
    with pytest.raises(brickyard.BadInput, match="plain-sac does not"):
        spec_for(AIM, {"network.normalise_rewards": False}, "sac")
