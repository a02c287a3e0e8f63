import numpy as np
import pytest

from brickyard.core.messages import Standing
from brickyard.networks.exploration import epsilon_ladder
from brickyard.runs.config import load_settings, validate


def halving(envs, **changes):
    exploration = {"epsilon_base": 0.5, "epsilon_alpha": 7, "epsilon_decay_steps": 100} | changes
    return validate({"actors.envs": envs} | {f"exploration.{key}": value for key, value in exploration.items()})


def test_the_ladder_is_interleaved_over_the_actors():
    ladder = [epsilon_ladder(halving(envs=2), Standing(rank, actors=4, steps=100, updates=0)) for rank in range(4)]
    assert [(1 / part.values).tolist() for part in ladder] == [[2, 32], [4, 64], [8, 128], [16, 256]]
    assert [part.scored.tolist() for part in ladder] == [[False, False]] * 2 + [[False, True]] * 2


@pytest.mark.parametrize(("steps", "epsilon"), [(0, 1), (50, 0.75), (100, 0.5), (10**9, 0.5)])
def test_a_lone_environment_falls_from_one_to_the_base_and_makes_the_score(steps, epsilon):
    part = epsilon_ladder(halving(envs=1), Standing(0, 1, steps, 0))
    assert (part.values.tolist(), part.scored.tolist()) == ([epsilon], [True])


@pytest.mark.parametrize(("updates", "epsilon"), [(0, 1), (2, 0.75), (4, 0.5), (99, 0.5)])
def test_epsilon_can_fall_with_the_updates_instead(updates, epsilon):
    assert epsilon_ladder(halving(1, epsilon_decay_updates=4), Standing(0, 1, 10**6, updates)).values.tolist() == [
        epsilon
    ]


@pytest.mark.parametrize(("steps", "epsilon"), [(49_999, 1), (500_000, 0.55), (10**6, 0.1), (10**7, 0.1)])
def test_nature_dqn_has_one_epsilon_and_every_game_counts(steps, epsilon):
    part = epsilon_ladder(load_settings("dqn", {}, "pixels"), Standing(1, 3, steps, 0))
    np.testing.assert_allclose(part.values, epsilon)
    assert part.scored.all()


def test_half_of_the_ladder_begins_to_fall_only_with_the_first_reward():
    def epsilons(steps, rewardless):
        return epsilon_ladder(halving(envs=2), Standing(0, 1, steps, 0, rewardless_steps=rewardless)).values.tolist()

    assert [epsilons(900, 900), epsilons(950, 900), epsilons(1000, 900)] == [[each, 2**-8] for each in (1, 0.75, 0.5)]
