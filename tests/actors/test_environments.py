import ale_py
import numpy as np
import pytest

from actors.environments import make_environments
from brickyard.core.settings import AtariSettings, EnvSettings
from tests.helpers import BREAKOUT


@pytest.mark.parametrize(("env_id", "sticky"), [("ALE/Breakout-v5", 0.25), ("Breakout-v0", 0.25), (BREAKOUT, 0.0)])
def test_every_breakout_id_has_four_frames_a_step_and_its_own_stickiness(cli, env_id, sticky):
    actions = np.random.default_rng(0).integers(4, size=(60, 1))
    envs = make_environments(EnvSettings(env_id), 1, AtariSettings())
    envs.reset(7)
    played = np.array([envs.step(action).frames for action in actions])
    for probability in (0.0, 0.25):
        twin = ale_py.AtariVectorEnv("breakout", 1, frameskip=4, repeat_action_probability=probability)
        twin.reset(seed=7)
        frames = np.array([twin.step(action)[0][:, -1] for action in actions])
        assert np.array_equal(played, frames) == (probability == sticky)
    assert f"from the environment's id: {sticky:g}." in cli("train", "--env", env_id, "--dry-run").out


@pytest.mark.parametrize("for_training", [True, False])
def test_clipping_and_lost_lives_touch_learning_and_not_the_game(for_training):
    envs = make_environments(EnvSettings("ALE/SpaceInvaders-v5"), 1, AtariSettings(True, for_training, for_training))
    envs.reset(0)
    random, outcomes = np.random.default_rng(0), []
    while not (outcomes and outcomes[-1].ended[0]):
        outcomes.append(envs.step(random.integers(6, size=1)))
    scores = [outcome.scores[0] for outcome in outcomes]
    assert max(scores) >= 5
    assert [outcome.rewards[0] for outcome in outcomes] == ([min(s, 1) for s in scores] if for_training else scores)
    assert sum(outcome.terminal[0] for outcome in outcomes) == (3 if for_training else 1)
