import gymnasium
import numpy as np
import pytest

import brickyard
from brickyard.actors.gymnasium_spaces import describe
from brickyard.actors.making import find_spec, make_gymnasium
from brickyard.actors.opening import make_environments
from brickyard.core.settings import AtariSettings, EnvSettings


def disguised(disguise):
    return gymnasium.make(find_spec("toy_envs:Disguised-v0"), disguise=disguise)


@pytest.mark.parametrize("disguise", ["discrete", "multi", "tuple", "dict"])
def test_observations_flatten_as_gymnasium_flattens_them(disguise):
    env = disguised(disguise)
    spaces, space = describe(env, "toy"), env.observation_space
    space.seed(0)
    for observation in (space.sample() for _ in range(20)):
        np.testing.assert_array_equal(spaces.as_array(observation), gymnasium.spaces.flatten(space, observation))


@pytest.mark.parametrize(
    ("disguise", "torso"),
    [*((name, "mlp") for name in ("multi", "dict", "icon")), ("image", "small-cnn"), ("planes", "small-cnn")],
)
def test_each_kind_of_observation_is_learnt_and_played_as_the_environment_gives_it(train, disguise, torso):
    settings = {"env.kwargs.disguise": disguise, "learner.learning_rate": 0.003}
    policy = brickyard.load_policy(train("--env", "toy_envs:Disguised-v0", "--steps", 600, settings=settings))
    assert policy.card.network.torso == torso
    env = disguised(disguise)
    assert [env.step(policy.act(env.reset(seed=seed)[0]))[1] for seed in range(12)] == [1] * 12


@pytest.mark.parametrize("observation", [-1, 16, [1, 2], "a", None])
def test_what_is_outside_the_space_is_refused(train, observation):
    with pytest.raises(brickyard.BadInput, match="not an observation of FrozenLake-v1"):
        brickyard.load_policy(train("--env", "FrozenLake-v1", "--steps", 4)).act(observation)


def test_arguments_and_wrappers_apply_in_order():
    wrappers = ("TimeAwareObservation", {"name": "gymnasium.wrappers:FrameStackObservation", "stack_size": 3})
    env = make_gymnasium(EnvSettings("CartPole-v1", {"max_episode_steps": 9}, wrappers))
    assert (env.observation_space.shape, env.spec.max_episode_steps) == ((3, 5), 9)


def test_an_atari_game_takes_its_arguments_with_our_preprocessing_or_without():
    full = make_environments(EnvSettings("ALE/Pong-v5", {"full_action_space": True}), 1, AtariSettings())
    ram = make_environments(EnvSettings("ALE/Pong-v5", {"obs_type": "ram"}), 1, AtariSettings(preprocess=False))
    assert [(e.spaces.observation_shape, e.spaces.actions) for e in (full, ram)] == [((4, 84, 84), 18), ((128,), 6)]
