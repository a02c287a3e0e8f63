from contextlib import closing

import pytest

import brickyard
from brickyard.actors.opening import make_environments
from brickyard.core.settings import AtariSettings, EnvSettings
from tests.helpers import QUICK, roles_for, spec_for, take_step, unpacked


def relabelled(env, steps, **kwargs):
    """The distinct relabelled steps, as (place, goal, reward, whether it bootstraps)."""
    settings = {"actors.envs": 1, "replay.hindsight_goals": 64} | {f"env.kwargs.{k}": v for k, v in kwargs.items()}
    spec = spec_for(f"goal_envs:{env}", settings, "discrete")
    actor = roles_for(spec)[2]
    for _ in range(steps):
        take_step(actor, 1)
    actor.flush()
    actor.close()
    block = unpacked(actor.take_message(), spec)
    assert (block.new_steps, len(block.steps)) == (steps, 65 * steps)
    assert (block.steps["frame"][:, 9:] == block.steps["next_frame"][:, 9:]).all()
    assert (block.steps["frame"][:, :9].argmax(1) + 1 == block.steps["next_frame"][:, :9].argmax(1)).all()
    added = block.steps[block.segments["burn_in"].repeat(block.lengths) == 1]
    places, goals = added["next_frame"].reshape(-1, 2, 9).argmax(2).T
    return set(zip(places, goals, added["reward"], added["discount"] > 0, strict=True))


ON_THE_WAY = {(1, 2, 0, True), (1, 3, 0, True), (2, 3, 0, True)}


@pytest.mark.parametrize(
    ("env", "steps", "kwargs", "expected"),
    [
        ("Walk", 3, {}, ON_THE_WAY | {(1, 1, 1, False), (2, 2, 1, False), (3, 3, 1, False)}),
        ("Walk", 2, {"goal": 2}, {(1, 1, 1, False), (1, 2, 0, True), (2, 2, 1, False)}),
        (
            "Walk",
            3,
            {"goal": 2, "ends_at_goal": False},
            ON_THE_WAY | {(1, 1, 1, True), (2, 2, 1, True), (3, 3, 1, True)},
        ),
        ("WalkThatSays", 3, {"crashes": True}, ON_THE_WAY | {(1, 1, 1, True), (2, 2, 1, True), (3, 3, -9, False)}),
    ],
)
def test_rewards_and_terminations_under_the_new_goals_by_hand(env, steps, kwargs, expected):
    assert relabelled(env, steps, **kwargs) == expected


@pytest.mark.parametrize(("goals", "least", "most"), [(4, 0.9, 1), (0, 0, 0.2)])
def test_a_rare_goal_is_reached_only_with_hindsight(goals, least, most):
    settings = {"replay.hindsight_goals": goals, "metrics.info_keys": ["success"], "evaluation.every_steps": 0}
    run = brickyard.train(env="goal_envs:Bits", steps=7000, local=True, settings=settings)
    assert least <= brickyard.evaluate(run)["info/success"] <= most


def test_a_wrapper_that_changes_the_rewards_is_refused():
    settings = QUICK | {"env.wrappers": [{"name": "ClipReward", "min_reward": -0.5}]}
    with pytest.raises(brickyard.RunFailed, match="a wrapper changes the rewards"):
        brickyard.train(env="goal_envs:Bits", steps=100, local=True, settings=settings)


@pytest.mark.slow
def test_it_works_where_a_copy_needs_a_process_of_its_own():
    with closing(make_environments(EnvSettings("goal_envs:Walk"), 1, AtariSettings())):
        assert relabelled("Walk", 2, goal=2) == {(1, 1, 1, False), (1, 2, 0, True), (2, 2, 1, False)}
