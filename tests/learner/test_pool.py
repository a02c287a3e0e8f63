import math
from collections import Counter

import numpy as np
import pytest
import safetensors.torch
import torch

from brickyard.core.reports import PoolGame
from brickyard.core.settings import AgentSettings
from brickyard.learner.pool import PREFIX, Pool, expected_points, performance_rating
from brickyard.networks.weights import JOINED_AT, read_published, serialise, take_prefixed


def pool_of(shares_won, size=5):
    """Member N has the weight N, and has played 500 games."""
    pool = Pool(AgentSettings(pool_size=size, pool_every_steps=10), np.random.default_rng(0))
    for steps in range(len(shares_won)):
        pool.add(steps, {"weight": torch.tensor(steps)})
    pool.hear(PoolGame(steps, share) for steps, share in enumerate(shares_won) for _ in range(500))
    return pool


def test_elo_by_hand():
    assert expected_points(np.array([0, 400, -800])) == pytest.approx([1 / 2, 10 / 11, 1 / 101])
    assert performance_rating(np.array([100.0]), np.array([40]), 30) == pytest.approx(100 + 400 * math.log10(3), 1e-3)
    assert pool_of([0.75, 0.75]).rating == pytest.approx(400 * math.log10(3), abs=2)


def test_those_that_still_win_are_drawn_more_often():
    pool = pool_of([1.0, 0.5, 0.0])
    offers = [read_published(serialise(pool.offer()))[1] for _ in range(2000)]
    assert all(offer["weight"] == offer[JOINED_AT] for offer in offers)
    counts = Counter(int(offer["weight"]) for offer in offers)
    assert [counts[steps] / 2000 for steps in range(3)] == pytest.approx(np.array([1, 26, 101]) / 128, abs=0.025)
    assert counts[0]


def test_a_full_pool_drops_the_weakest_and_ignores_its_late_results():
    pool = pool_of([0.6, 0.9, 0.5], size=3)
    assert [pool.is_due(steps) for steps in (11, 12)] == [False, True]
    pool.add(12, {"weight": torch.tensor(12)})
    rating = pool.rating
    pool.hear([PoolGame(1, 1.0)])
    assert (list(pool.members), pool.members[12].rating, pool.rating) == ([0, 2, 12], rating, rating)


def test_it_is_restored_whole():
    pool, restored = pool_of([0.6, 0.9, 0.5] + [0.5] * 9, size=20), pool_of([0.5])
    restored.restore(take_prefixed(PREFIX, safetensors.torch.load(serialise(pool.state()))))
    assert (restored.members, restored.rating) == (pool.members, pytest.approx(pool.rating))
