import sys

import ale_py
import numpy as np
import pytest

from brickyard.actors import atari
from brickyard.actors.opening import make_environments
from brickyard.core.settings import AtariSettings, EnvSettings
from tests.helpers import BREAKOUT


@pytest.mark.parametrize(
    ("env_id", "game", "max_frames"),
    [(BREAKOUT, "breakout", 1200), ("EnduroNoFrameskip-v4", "enduro", 202), ("AirRaidNoFrameskip-v4", "air_raid", 400)],
)
def test_games_equal_those_of_the_emulators_own_vector_environment(monkeypatch, env_id, game, max_frames):
    """Enduro's whole screen moves, and Air Raid's is taller."""
    monkeypatch.setattr(atari, "MAX_NOOPS", 1)  # the two draw their number differently
    envs = make_environments(EnvSettings(env_id), 2, AtariSettings(max_frames=max_frames))
    options = {"noop_max": 1, "reward_clipping": False, "autoreset_mode": "SameStep"}
    twin = ale_py.AtariVectorEnv(game, 2, max_num_frames_per_episode=max_frames, **options)
    np.testing.assert_array_equal(envs.reset(0), twin.reset(seed=0)[0][:, [-1] * 4])
    endings = set()
    for actions in np.random.default_rng(0).integers(envs.spaces.actions, size=(max_frames // 4 + 9, 2)):
        time_step, (stacks, scores, over, out_of_time, info) = envs.step(actions), twin.step(actions)
        filled = stacks.any((2, 3))  # the twin pads a new game's stack with zeros
        np.testing.assert_array_equal(time_step.observations[filled], stacks[filled])
        np.testing.assert_array_equal(time_step.scores, scores)
        np.testing.assert_array_equal([time_step.ended, time_step.truncated], [over | out_of_time, out_of_time])
        for env in range(2):
            np.testing.assert_array_equal(
                time_step.frames[env], (info["final_obs"] if time_step.ended[env] else stacks)[env, -1]
            )
        endings.update(time_step.truncated[time_step.ended].tolist())
    assert (game != "breakout") in endings  # Breakout is played to its end, and the others to the limit


@pytest.mark.parametrize(("env_id", "sticky"), [("ALE/Breakout-v5", 0.25), ("Breakout-v0", 0.25), (BREAKOUT, 0.0)])
def test_every_breakout_id_has_four_frames_a_step_and_its_own_stickiness(cli, env_id, sticky):
    envs = make_environments(EnvSettings(env_id), 1, AtariSettings())
    envs.reset(7)
    [emulator] = envs._emulators
    before = emulator.getFrameNumber()
    envs.step(np.zeros(1, int))
    assert (emulator.getFrameNumber() - before, emulator.getFloat("repeat_action_probability")) == (4, sticky)
    assert f"from the environment's id: {sticky:g}." in cli("train", "--env", env_id, "--dry-run").out


def test_games_start_after_differing_waits_that_a_seed_repeats():
    envs, waits = make_environments(EnvSettings(BREAKOUT), 1, AtariSettings()), []
    for seed in [3, *[None] * 19, 3, None]:
        envs.reset(seed)
        waits.append(envs._emulators[0].getEpisodeFrameNumber())
    assert waits[:2] == waits[-2:]
    assert len(set(waits)) > 10
    assert 1 <= min(waits) <= max(waits) <= 30


@pytest.mark.parametrize(
    ("env_id", "start", "fires"),
    [
        (BREAKOUT, "auto", True),
        (BREAKOUT, "plain", False),
        ("ALE/Breakout-v5", "auto", False),
        ("Breakout-v0", "fire", True),
    ],
)
def test_breakout_starts_with_any_of_its_four_serves_or_with_none(env_id, start, fires):
    envs, screens = make_environments(EnvSettings(env_id), 1, AtariSettings(start=start)), set()
    for seed in [0, *[None] * 29]:
        envs.reset(seed)
        [emulator] = envs._emulators
        assert (emulator.getEpisodeFrameNumber() > 0) == fires
        screens.add([envs.step(np.zeros(1, int)) for _ in range(5)][-1].frames.tobytes())
    assert len(screens) >= 4 if fires else len(screens) == 1


@pytest.mark.parametrize("for_training", [True, False])
def test_clipping_and_lost_lives_touch_learning_and_not_the_game(for_training):
    envs = make_environments(EnvSettings("ALE/SpaceInvaders-v5"), 1, AtariSettings(True, for_training, for_training))
    envs.reset(0)
    random, time_steps = np.random.default_rng(0), []
    while not (time_steps and time_steps[-1].ended[0]):
        time_steps.append(envs.step(random.integers(6, size=1)))
    scores = [time_step.scores[0] for time_step in time_steps]
    assert max(scores) >= 5
    assert [time_step.rewards[0] for time_step in time_steps] == (
        [min(s, 1) for s in scores] if for_training else scores
    )
    assert sum(time_step.terminal[0] for time_step in time_steps) == (3 if for_training else 1)


@pytest.mark.parametrize(
    ("env", "module", "extra"), [("Hopper-v5", "mujoco", "mujoco"), ("LunarLander-v3", "Box2D", "box2d")]
)
def test_a_missing_extra_is_named(cli, monkeypatch, env, module, extra):
    for loaded in [name for name in sys.modules if name.startswith(f"gymnasium.envs.{extra}")]:
        monkeypatch.delitem(sys.modules, loaded)
    monkeypatch.setitem(sys.modules, module, None)
    assert f"needs the `{extra}` extra" in cli("train", "--env", env, expect=2).err
