import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from brickyard.networks.normalisers import DISTINCT_VALUES, Normaliser, distinct_sample


@given(st.lists(st.integers(2, 30), min_size=1, max_size=6), st.floats(1e-4, 1e6), st.floats(-100, 100))
def test_batches_of_any_size_give_the_statistics_of_them_all(sizes, unit, offset):
    values = (np.random.default_rng(0).normal(offset, 1, (sum(sizes), 2)) * unit).astype(np.float32)
    normaliser = Normaliser(2)
    for batch in torch.from_numpy(values).split(sizes):
        normaliser.update(batch)
    expected = (values - values.mean(0, np.float64)) / values.std(0, np.float64)
    np.testing.assert_allclose(normaliser(torch.from_numpy(values)), expected, atol=2e-3)


def test_a_rare_flag_is_not_blown_up_and_a_constant_is_ignored():
    values = torch.tensor([[0.0, 7]] * 9999 + [[1, 7]])
    (normaliser := Normaliser(2)).update(values)
    assert normaliser(torch.tensor([[0.5, 8], [50, 7]])).flatten().tolist() == pytest.approx([5, 0, 10, 0], abs=0.01)


def fitted(values, batch=500):
    normaliser = Normaliser(1)
    for part in torch.tensor(values, dtype=torch.float32).split(batch):
        normaliser.update(part)
    return lambda *probes: normaliser(torch.tensor(probes, dtype=torch.float32)[:, None])[:, 0].numpy()


def mixed(readings, others, share, count=20_000):
    random = np.random.default_rng(0)
    return np.where(random.random(count) < share, others(random, count), readings(random, count))


@pytest.mark.parametrize("share", [0.001, 0.05, 0.5, 0.99])
@pytest.mark.parametrize("sentinel", [-9999, 1e9, 3.4e38, -3.4e38])
@pytest.mark.parametrize("levels", [(0, 1), (1, 2, 3), tuple(np.linspace(-1, 1, 1000))], ids=len)
def test_readings_stay_apart_beside_a_sentinel_of_any_size_and_rate(share, sentinel, levels):
    normalise = fitted(mixed(lambda r, n: r.choice(levels, n), lambda r, n: sentinel, share))
    low, high, missing = normalise(levels[0], levels[-1], sentinel)
    assert 0.5 < high - low < 6
    assert 1 < min(abs(missing - low), abs(missing - high)) < 25


@pytest.mark.parametrize("share", [0.002, 0.04])
@pytest.mark.parametrize("sentinel_too", [False, True])
def test_rare_readings_among_noise_stay_apart_and_so_does_the_noise(share, sentinel_too):
    values = mixed(lambda r, n: r.normal(0, 1e-3, n), lambda r, n: r.integers(1, 4, n) + r.normal(0, 1e-3, n), share)
    values[::50] = 1e9 if sentinel_too else 0
    assert np.diff(fitted(values)(-1e-3, 1e-3, 1, 2, 3)).min() > 0.5


def test_readings_stay_apart_where_most_values_are_a_noisy_sentinel():
    values = mixed(lambda r, n: r.uniform(0, 2, n), lambda r, n: r.normal(1e5, 5, n), 0.8)
    assert np.diff(fitted(values)(0.2, 1.8, 1e5)).min() > 0.5


@pytest.mark.parametrize("draw", ["normal", "uniform", "exponential", "laplace"])
def test_ordinary_numbers_need_no_lens(draw):
    (normaliser := Normaliser(20)).update(
        torch.tensor(getattr(np.random.default_rng(0), draw)(size=(2000, 20))).float()
    )
    assert not normaliser.extra_steps


def test_one_stray_reading_late_in_a_run_hardly_moves_the_others():
    values = np.random.default_rng(0).normal(50, 2, 5000)
    before, after = (fitted(each)(48, 50, 52) for each in (values, [*values, 1e9, -1e12]))
    assert after == pytest.approx(before, abs=0.5)


@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1, max_size=200))
def test_any_numbers_keep_their_order_and_become_modest(values):
    normalised = fitted(values, batch=50)(*sorted(values))
    assert (np.diff(normalised) >= -1e-5).all()
    assert np.abs(normalised).max() <= 22


@given(st.lists(st.integers(-200, 200), min_size=1, max_size=400), st.integers(0, 400))
def test_a_sample_of_distinct_values_does_not_depend_on_how_they_came(values, split):
    def extended(sample, more):
        return distinct_sample(np.concatenate([sample, np.float32([more]).reshape(1, -1)], 1))

    empty = np.zeros((1, DISTINCT_VALUES), np.float32)
    at_once = extended(empty, values)
    np.testing.assert_array_equal(extended(extended(empty, values[split:]), values[:split] * 2), at_once)
    kept, distinct = at_once[at_once != 0].tolist(), set(values) - {0}
    assert set(kept) <= distinct
    assert len(set(kept)) == len(kept) == min(len(distinct), DISTINCT_VALUES)


def test_a_copy_that_loads_the_weights_uses_their_lenses():
    values = torch.tensor([[1.0], [2], [3], [1e9]])
    (original := Normaliser(1)).update(values)
    (copy := Normaliser(1)).load_state_dict(original.state_dict())
    torch.testing.assert_close(copy(values), original(values))
    assert copy(values)[1] - copy(values)[0] > 0.5


def test_settled_statistics_ignore_a_crash_and_make_room_for_a_new_range():
    torch.manual_seed(0)
    normaliser, seen = Normaliser(2), torch.randn(1000, 2) * torch.tensor([1.0, 0])
    normaliser.update(seen)
    normaliser.settle()
    before = normaliser(seen)
    normaliser.update((2 * seen).index_fill(0, torch.arange(9), 500))
    assert torch.equal(normaliser(seen), before)
    normaliser.update(wider := 100 * torch.randn(1000, 2))
    assert (normaliser(wider).abs() < 9).all()
    assert (normaliser(wider).std(0) > 1).all()
