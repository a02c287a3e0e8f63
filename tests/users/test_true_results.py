"""What is reported is what was asked for, and what reaches the environment is legal."""

import csv
import json
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch

import brickyard
from brickyard.reports import evaluation
from brickyard.runs.logs import read_evaluations
from tests.helpers import QUICK, slow, spec_for


def test_an_evaluation_plays_the_arguments_that_it_is_given(learn):
    from awkward_envs import Levelled

    folder = learn("awkward_envs:Levelled", steps=4, level=1, bonus=10)
    for env, mean, arguments in [
        (None, 55, {"level": 1, "bonus": 10}),
        (Levelled, 55, {"level": 1, "bonus": 10}),
        (partial(Levelled, level=2), 60, {"level": 2, "bonus": 10}),
        (partial(Levelled, 4), 70, {"level": 4, "bonus": 10}),
        (lambda level=5: Levelled(level), 25, {"level": 5}),
        (lambda: Levelled(level=3), 15, {}),
    ]:
        result = brickyard.evaluate(folder, env=env, episodes=1)
        assert (result["mean"], result["protocol"]["env_kwargs"]) == (mean, arguments)


def test_an_environment_with_an_order_of_its_own_plays_different_episodes(learn):
    folder = learn("awkward_envs:Calendar", steps=4, settings={"actors.envs": 8})
    assert brickyard.evaluate(folder, episodes=30)["scores"] == [5 * day for day in range(1, 31)]


def test_an_episode_that_ends_is_scored_whole(learn):
    result = brickyard.evaluate(learn("awkward_envs:Marathon", steps=4), episodes=1)
    assert (result["mean"], result["capped"]) == (28_000, [False])


def test_one_endless_episode_is_enough(train, monkeypatch):
    monkeypatch.setattr(evaluation, "OTHER_MAX_STEPS", 50)
    result = brickyard.evaluate(train("--env", "toy_envs:Endless-v0", "--steps", 4), episodes=9)
    assert (result["scores"], result["capped"], result["protocol"]["max_steps"]) == ([50], [True], 50)


def test_a_run_goes_to_its_limit_unless_it_is_asked_to_stop(cli):
    for preset in ("discrete", "ppo", "r2d2", "reinforce", "batch-pg", "dqn"):
        assert "stop_at_score" not in cli("train", preset, "--env", "awkward_envs:Gamble-v0", "--dry-run").out


def test_nothing_is_solved_before_it_has_learnt(learn):
    status = brickyard.TrainedRun(learn("Lamps", settings={"stop_at_score": -1})).status
    assert status["solved"]
    assert status["updates"] > 0


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_lucky_evaluation_does_not_pass_a_gamble(learn, seed):
    """Its policy stays as it began, which on some lamp gambles. Five episodes would seldom show the loss."""
    settings = {
        "stop_at_score": 5.1,
        "evaluation.episodes": 5,
        "learner.learning_rate": 1e-9,
        "replay.warmup_steps": 1500,
    }
    folder = learn("awkward_envs:Gamble", "--seed", seed, steps=2000, settings=settings)
    assert not brickyard.TrainedRun(folder).status["solved"]


@pytest.mark.parametrize("source", ["info", "method", "key"])
def test_a_wrapper_that_changes_actions_but_not_their_mask_is_refused(learn, source):
    """The environment asserts that no illegal action reaches it."""
    learn("awkward_envs:shifted", expect=2, source=source)
    assert "the wrapper Shifted" in learn.err


@pytest.mark.parametrize("name", ["repeated", "flattened_pair"])
def test_a_wrapper_that_repeats_or_reshapes_actions_past_the_mask_is_refused(learn, name):
    learn(f"awkward_envs:{name}", expect=2)
    assert "which the mask beneath it forbids" in learn.err


def test_a_wrapper_reaches_its_environment_through_the_guard_of_the_mask(learn, score):
    assert score(learn("awkward_envs:insider", steps=2500)) == 7


def test_a_wrapper_that_changes_both_is_learnt(learn, score):
    assert score(learn("awkward_envs:shifted", steps=2500, source="method", with_mask=True)) == 7


@pytest.mark.parametrize(("form", "status"), [("array", 2), ("list", 2), ("tuple", 0)])
def test_a_mask_that_may_be_over_pairs_is_refused(learn, form, status):
    learn("awkward_envs:Pairs", steps=4, expect=status, form=form)
    assert ("combinations" in learn.err) == bool(status)


@pytest.mark.parametrize("truncates", [False, True])
def test_no_mask_is_needed_after_the_last_step(learn, score, truncates):
    assert score(learn("awkward_envs:NoMaskAtTheEnd", truncates=truncates)) == 5


def test_a_choice_with_no_legal_option_takes_its_first(learn, score):
    folder = learn("awkward_envs:IdleDial")
    assert score(folder) == 5
    assert brickyard.load_policy(folder).act([0, 0, 1], mask=([1, 1, 1], [0] * 5)).tolist() == [2, -2]


def test_a_config_that_extends_nothing_gets_the_right_defaults(train, cli):
    Path("bare.toml").write_text('env = { id = "user_envs:Masked" }')
    policy = brickyard.load_policy(folder := train("--steps", 300, preset="bare.toml"))
    assert policy.card.spaces.masks
    assert policy.card.network.normalise_observations
    assert json.loads(cli("eval", folder, "--json").out)["protocol"]["epsilon"] == 0


@pytest.mark.parametrize(("preset", "epsilon"), [("breakout", 0.05), ("ppo", 0)])
def test_only_q_learning_on_atari_is_evaluated_with_random_actions(preset, epsilon):
    assert spec_for("BreakoutNoFrameskip-v4", preset=preset).settings.evaluation.epsilon == epsilon


def test_a_setting_of_another_algorithm_is_refused_unless_a_preset_gave_it(cli):
    assert "algorithm.quantiles" in cli("train", "ppo", "--set=algorithm.quantiles=32", "--dry-run", expect=2).err
    kept = cli("train", "ppo", "--set=algorithm.name=own_algorithms:Bandit", "--dry-run").out
    assert ("gamma = 0.995" in kept, "entropy_bonus" in kept) == (True, False)
    Path("mine.toml").write_text('extends = "sac"\nalgorithm = { name = "ppo", tau = 0.5 }')
    assert "algorithm.tau" in cli("train", "mine.toml", "--dry-run", expect=2).err


def test_an_algorithm_with_no_preset_gets_its_own(cli):
    assert "is `ppo`" in cli("train", "--env", "CartPole-v1", "--set=algorithm.name=ppo", "--dry-run").out


def test_settings_and_environments_that_go_unused_are_named(train):
    train("--steps", 4, preset="ppo", settings={"actors.envs": 100})
    assert "has no use for replay.warmup_steps" in train.result.out
    assert "only 32 of 200 environments will play" in train.result.out


@pytest.mark.parametrize("name", ["user_envs:reversed_lamps", "awkward_envs:negated"])
def test_a_wrapper_inside_a_function_is_warned_of_however_the_policy_was_looked_at(learn, name):
    repr(policy := brickyard.load_policy(learn(name, steps=4)))
    with pytest.warns(UserWarning, match="as they come out of"):
        policy.act([1, 0, 0])


def test_nothing_in_info_can_fail_a_run(learn):
    folder = learn("awkward_envs:Chatty", steps=50, settings={"metrics.info_keys": ["hits", "0", "2"]})
    assert brickyard.TrainedRun(folder).metrics[-1]["info/hits"] >= 0


def test_an_environment_may_change_torchs_modes(learn, score):
    try:
        assert score(learn("awkward_envs:TorchModes")) == 5
    finally:
        torch.set_grad_enabled(True), torch.set_default_dtype(torch.float32)


def test_a_bare_assert_is_located(learn):
    learn("awkward_envs:Asserting", expect=2)
    line = int(learn.err.rpartition("awkward_envs.py:")[2].rstrip(")\n"))
    assert "assert self" in Path(__file__).parents[1].joinpath("awkward_envs.py").read_text().splitlines()[line - 1]


@pytest.mark.ray
def test_actors_draw_numbers_of_their_own_from_the_seed():
    (
        shutil.copy(Path(__file__).parents[1] / "awkward_envs.py", "."),
        shutil.copy(Path(__file__).parents[1] / "user_envs.py", "."),
    )
    settings, firsts = (
        QUICK | {"metrics.info_keys": ["draw", "python"], "actors.envs": 1, "cluster.dashboard": False},
        [],
    )
    for out in "ab":
        brickyard.train(env="awkward_envs:TorchDice", steps=1000, out=out, settings=settings)
        with Path(out, "episodes.csv").open() as file:
            rows = list(csv.DictReader(file))[::-1]
        firsts.append({row["actor"]: (row["info/draw"], row["info/python"]) for row in rows})
    assert firsts[0] == firsts[1]
    assert len({draw for pair in firsts[0].values() for draw in pair}) == 4


@pytest.mark.parametrize("preset", ["ppo", slow("reinforce")])
def test_a_run_that_starts_from_a_policy_scores_it_first_and_leaves_it_alone_while_the_critic_learns(learn, preset):
    good = learn("Lamps", preset=preset, out="good")
    steps, settings = {"ppo": 500, "reinforce": 40}[preset], {"evaluation.every_steps": 10**6}
    early = learn("Lamps", "--start-from", good, steps=steps, preset=preset, out="early", settings=settings)
    later = learn("Lamps", "--start-from", good, steps=3 * steps, preset=preset, out="later")
    assert [(line["steps"], line["mean"]) for line in read_evaluations(early)] == [(0, 5)]
    assert brickyard.load_policy(early / "best.safetensors").card.steps == 0
    before, kept, moved = (brickyard.load_policy(each).network.head.weight for each in (good, early, later))
    assert torch.equal(before, kept)
    assert not torch.equal(before, moved)
