import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from brickyard.core.rewards import count_by_octave, ordinary_size
from brickyard.networks.value_scale import ValueScale


def fitted(rewards, discounts=0.0):
    rewards = torch.tensor(rewards, dtype=torch.float32)
    (scale := ValueScale()).update(rewards, torch.tensor(discounts, dtype=torch.float32).expand_as(rewards))
    return scale


@pytest.mark.parametrize(("rewards", "unit"), [([0, 0], 1), ([-1, 7], 5), ([0] * 9999 + [-300], 30)])
def test_the_unit_of_ordinary_rewards(rewards, unit):
    assert fitted(rewards)(torch.tensor([-5.0, 1])).tolist() == pytest.approx([-5 * unit, unit])


@pytest.mark.parametrize("offset", [100, -1000])
def test_an_offset_that_never_ends_goes_into_the_base(offset):
    scale = fitted([offset - 0.5, offset + 0.5], discounts=0.9)
    assert scale.base.item() == pytest.approx(offset / (1 - 0.9), rel=0.003)
    assert 0.5 <= scale.unit.item() < 0.6


@pytest.mark.parametrize(
    ("rewards", "discounts"),
    [
        ([-2.9701] * 99 + [-1.99, -1], [0.970299] * 99 + [0.9801, 0.99]),  # a goal that has not been found yet
        ([1] * 500, [0.99] * 499 + [0]),  # a pole that seldom falls
    ],
)
def test_a_constant_reward_that_a_termination_may_end_is_no_offset(rewards, discounts):
    assert fitted(rewards, discounts).base == 0


def test_outsized_penalties_leave_the_unit_to_the_other_rewards():
    scale = fitted([1, 0, -1e5, -1e5])
    assert 0.5 < scale.unit < 2
    assert scale(torch.tensor([-1.0, 2])).tolist() == pytest.approx([-scale.unit.item(), 2 * scale.unit.item()])
    assert -20 < scale.inverse(torch.tensor(-1e5)) < -10


@given(st.floats(-30, 100))
def test_the_inverse_and_the_error_unit_fit_the_map(output):
    scale, output = fitted([1, 0, -1e5]), torch.tensor(output, dtype=torch.float64, requires_grad=True)
    (value := scale(output)).backward()
    assert scale.inverse(value).item() == pytest.approx(output.item(), abs=1e-4)
    assert scale.error_unit(value).item() == pytest.approx(output.grad.item(), rel=1e-4)


def test_a_value_is_learnt_as_the_mean_of_its_targets_also_below_the_knee():
    targets = torch.tensor([1.0] * 99 + [-5000])
    scale, output = fitted(targets.tolist()), torch.zeros((), requires_grad=True)
    optimizer = torch.optim.Rprop([output])
    for _ in range(200):
        optimizer.zero_grad()
        value = scale(output)
        ((value - targets) / scale.error_unit(value)).square().mean().backward()
        optimizer.step()
    assert scale(output).item() == pytest.approx(-49.01, abs=0.01)


@pytest.mark.parametrize(
    ("rewards", "outsized"),
    [
        ([1, 1, -100], True),
        ([-1, -1, -100], True),
        ([1] * 200 + list(-1e5 * np.linspace(0, 1, 1000) ** 4), True),  # a crash that costs more at speed
        ([1, -5], False),
        ([1, -100, 100], False),  # a prize as large as the penalty
        ([-0.001] * 99 + [1], False),  # a sparse goal
        (-np.random.default_rng(0).lognormal(0, 3, 5000), False),  # costs of every size
        ([-1e-9] + [-1] * 99, False),
        ([0, -1], False),
    ],
)
def test_which_penalties_are_outsized(rewards, outsized):
    assert (ordinary_size(count_by_octave(np.array(rewards, float)), with_zeros=False) is not None) == outsized
