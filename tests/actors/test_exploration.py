import numpy as np
import pytest

from actors.exploration import rungs
from brickyard.core.settings import ExplorationSettings

HALVING = ExplorationSettings(epsilon_base=0.5, epsilon_alpha=7, epsilon_decay_steps=100)


def test_the_ladder_is_interleaved_over_the_actors():
    ladder = [rungs(HALVING, rank, actors=4, envs=2, steps=100) for rank in range(4)]
    assert [(1 / part.epsilons).tolist() for part in ladder] == [[2, 32], [4, 64], [8, 128], [16, 256]]
    assert [part.headline.tolist() for part in ladder] == [[False, False]] * 2 + [[False, True]] * 2


@pytest.mark.parametrize(("steps", "epsilon"), [(0, 1), (50, 0.75), (100, 0.5), (10**9, 0.5)])
def test_a_lone_environment_falls_from_one_to_the_base_and_makes_the_headline(steps, epsilon):
    part = rungs(HALVING, 0, 1, 1, steps)
    assert (part.epsilons.tolist(), part.headline.tolist()) == ([epsilon], [True])


def test_on_a_flat_ladder_every_game_counts():
    part = rungs(ExplorationSettings(0.1, 0, 0), 0, 2, 4, 0)
    np.testing.assert_allclose(part.epsilons, 0.1)
    assert part.headline.all()
