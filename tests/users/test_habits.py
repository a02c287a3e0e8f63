"""The habits of users' environments. Each gives the right result, or one line that says why not."""

import csv
import random
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import brickyard
from brickyard.actors.actor import Actor
from brickyard.actors.opening import make_environments
from brickyard.core.settings import AtariSettings, EnvSettings
from brickyard.training.data_files import noticed_files, noticing_reads
from tests.helpers import roles_for, spec_for, take_step


def episode_scores(folder):
    with (folder / "episodes.csv").open() as file:
        return [float(row["score"]) for row in csv.DictReader(file)]


@pytest.mark.parametrize(("strict", "envs"), [(False, 1), (True, 1), (False, 4), (True, 4)])
def test_a_simulator_that_must_be_alone_gets_a_process_for_each_copy(learn, score, strict, envs):
    settings = {"actors.envs": envs, "stop_at_score": 4.9, "evaluation.episodes": 10}
    folder = learn("OneSimulator", steps=3000, settings=settings, strict=strict)
    assert ("actors.envs is 1" in learn.out) == (envs > 1)
    assert "solved" in learn.out
    assert score(folder) == 5


@pytest.mark.parametrize("name", ["Lamps", "GlobalDice", "OneScreen"])
def test_copies_that_share_nothing_that_matters_stay_together(name):
    assert spec_for(f"user_envs:{name}").settings.actors.envs == 8


def test_a_function_that_always_gives_one_object_is_noticed():
    assert spec_for("user_envs:the_same").settings.actors.envs == 1


def test_a_simulator_that_starts_once_in_a_process_still_trains(cli):
    options = "--set", "actors.envs=1", "--actors", 1, "--steps", 20, "--set", "evaluation.episodes=2"
    assert "final evaluation" in cli("train", "--env", "user_envs:Once", "--local", *options).out


def test_a_wrapper_may_make_one_reward_of_several(learn):
    summed = learn("Dressed", steps=100, dress="two rewards", settings={"env.wrappers": ["user_envs:Summed"]})
    assert episode_scores(summed) == episode_scores(learn("Lamps", steps=100, out="plain"))


def test_a_wrapper_that_hides_the_masks_is_refused_unless_they_are_switched_off(learn):
    flattened = {"env.wrappers": ["FlattenObservation"]}
    learn("Masked", settings=flattened, expect=2, source="key")
    assert "flattens or drops the key action_mask" in learn.err
    learn("Masked", steps=4, settings=flattened | {"env.action_masks": False}, source="key", flaw="tolerant")


def test_a_policy_knows_of_the_wrappers_within_a_function(learn):
    assert "out of Reversed" in brickyard.load_policy(learn("reversed_lamps", steps=4)).expects


def test_a_file_that_was_read_brings_the_others_of_its_kind(tmp_path):
    names = ["a.csv", "b.csv", "days/1/x.npy", "days/2/y.npy"]
    for name in [*names, "notes.txt", "other/z.npy", "written.log"]:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    with noticing_reads() as read:
        Path("a.csv").read_text(), Path("days/1/x.npy").read_bytes(), Path("written.log").write_text("")
    assert noticed_files(read, tmp_path) == list(map(Path, names))


def test_observations_in_one_buffer_are_each_copied():
    seen = []
    for name in ("Lamps", "OneScreen"):
        with closing(make_environments(EnvSettings(f"user_envs:{name}"), 6, AtariSettings())) as envs:
            steps = [envs.reset(0)] + [
                (s := envs.step(np.zeros(6, int))).frames + 2 * s.observations for _ in range(12)
            ]
        seen.append(np.array(steps))
    np.testing.assert_array_equal(*seen)


def test_the_global_generators_follow_the_seed_and_are_handed_back(learn):
    weights = []
    for out, seed in enumerate([1, 1, 2]):
        random.seed(out), np.random.seed(out)
        weights.append(
            (learn("GlobalDice", "--seed", seed, steps=300, out=str(out)) / "policy.safetensors").read_bytes()
        )
        assert (random.random(), np.random.random()) == (
            random.Random(out).random(),
            np.random.RandomState(out).random(),
        )
    assert weights[0] == weights[1] != weights[2]


def test_actors_in_processes_that_start_alike_draw_other_global_numbers():
    spec, draws = spec_for("user_envs:GlobalDice"), set()
    for incarnation in range(3):
        random.seed(0), np.random.seed(0)
        Actor(spec, incarnation, float).close()
        draws |= {random.random(), np.random.random()}
    assert len(draws) == 6


def test_every_copy_is_closed(learn, cli):
    cli("eval", learn("Logged", steps=200, log="log", settings={"evaluation.at_end": True}))
    words = [line.split()[0] for line in Path("log").read_text().splitlines()]
    assert words.count("open") == words.count("close") > 6


def test_each_copy_gets_its_arguments_as_they_were_written(cli, score):
    Path("mine.toml").write_text(
        'extends = "cartpole"\n[env]\nid = "user_envs:Greedy"\nkwargs = { config = { "prize.each" = 0 }, spare = {} }'
    )
    cli("train", "mine.toml", "--local", "--steps", 100, "--out", "run")
    cli("resume", "run", "--steps", 200)
    assert score("run") == 0
    assert brickyard.load_policy("run").card.env.kwargs == {"config": {"prize.each": 0}, "spare": {}}


@pytest.mark.parametrize("dress", ["arrays", "mixed"])
def test_one_number_in_any_wrapping_is_that_number(learn, dress):
    plain, dressed = learn("Lamps", steps=300, out="plain"), learn("Dressed", steps=300, dress=dress)
    assert episode_scores(dressed) == episode_scores(plain) != []


@pytest.mark.parametrize(
    ("name", "kwargs", "words"),
    [
        ("Dressed", {"dress": "two rewards"}, ["as its reward", "one number"]),
        ("Dressed", {"dress": "no reward"}, ["None as its reward"]),
        ("Dressed", {"dress": "two flags"}, ["terminated flag", "one number"]),
        ("Dressed", {"dress": "old"}, ["old interface", "truncated"]),
        ("Dressed", {"dress": "old", "max_episode_steps": 9}, ["old interface"]),
        ("Dressed", {"dress": "nothing"}, ["returns something else"]),
        ("Unseeded", {}, ["old interface", "seed"]),
        ("BareReset", {}, ["old interface", "the pair"]),
        ("Board", {"shape": [40, 40, 3], "step": 0.4, "given_as": "float32"}, ["uint8", "float32"]),
        ("Board", {"shape": [6, 6], "step": 300, "given_as": "int64"}, ["uint8", "int64"]),
        ("WithMission", {}, ["['mission']", '"FilterObservation", filter_keys=["lamps"]']),
        ("normalised_lamps", {}, ["NormalizeObservation", "network.normalise_observations"]),
        ("Masked", {"flaw": "short"}, ["4 booleans"]),
        ("Masked", {"flaw": "nothing"}, ["allows nothing"]),
        ("Masked", {"flaw": "late"}, ["at a reset too"]),
        ("AN_INSTANCE", {}, ["a class or a function"]),
        ("Path", {}, ["must make a gymnasium.Env"]),
        ("Lmaps", {}, ["the nearest is 'Lamps'"]),
    ],
)
def test_what_cannot_work_is_refused_in_one_line(learn, name, kwargs, words):
    assert not learn(name, expect=2, **kwargs).exists()
    assert [word for word in words if word not in learn.err] == []
    assert learn.err.count("\n") == 1


def test_the_wrapper_that_the_refusal_names_is_a_way_out(cli, score):
    wrapper = '{ name = "FilterObservation", filter_keys = ["lamps"] }'
    options = "--set", f"env.wrappers=[{wrapper}]", "--set", "algorithm.gamma=0.5", "--set", "replay.warmup_steps=200"
    cli("train", "--env", "user_envs:WithMission", "--local", "--steps", 1500, "--out", "run", *options)
    assert score("run") == 5


@pytest.mark.parametrize(("name", "wrappers"), [("Lamps", ["NormalizeReward"]), ("scaled_lamps", [])])
def test_scores_stay_in_the_environments_own_units(learn, score, name, wrappers):
    folder = learn(name, settings={"env.wrappers": wrappers})
    assert set(episode_scores(folder)) <= set(range(6))
    assert score(folder) == 5


def test_the_learner_still_gets_the_wrappers_rewards():
    wrappers = [{"name": "ClipReward", "min_reward": 0.25, "max_reward": 0.25}]
    _, _, actor = roles_for(spec_for("user_envs:Lamps", {"env.wrappers": wrappers, "algorithm.n_step": 1}))
    for _ in range(5):
        take_step(actor, 1)
    actor.flush()
    assert {float(reward) for segment in actor._outbox for reward in segment.steps["reward"]} == {0.25}


@pytest.mark.parametrize(
    ("name", "wrappers", "status"),
    [
        ("Lamps", ["user_envs:Centred"], 2),
        ("awkward_envs:centred", [], 2),
        ("Lamps", ["user_envs:Reversed"], 0),
        ("Lamps", ["awkward_envs:Noisy"], 0),
        ("Lamps", ["awkward_envs:SeededNoise"], 0),
        ("awkward_envs:Calendar", ["user_envs:Reversed"], 0),
    ],
)
def test_a_wrapper_that_keeps_statistics_is_refused(learn, name, wrappers, status):
    learn(name, steps=4, settings={"env.wrappers": wrappers}, expect=status)
    assert ("keep statistics" in learn.err) == bool(status)


def test_a_policy_behind_wrappers_says_so_and_builds_its_environment(learn):
    folder = learn("Lamps", settings={"env.wrappers": ["user_envs:Reversed"]})
    with pytest.warns(UserWarning, match="as they come out of Reversed"):
        brickyard.load_policy(folder).act([1, 0, 0])
    with pytest.raises(brickyard.BadInput, match="trust=True"):
        brickyard.load_policy(folder / "policy.safetensors").make_env()
    policy = brickyard.load_policy(folder)
    env = policy.make_env()
    assert [env.step(policy.act(env.reset(seed=seed)[0]))[1] for seed in range(9)] == [1] * 9


def test_an_atari_policy_builds_a_game_whose_frames_move_down_the_stack(train):
    policy = brickyard.load_policy(train("--steps", 4, preset="breakout"))
    env = policy.make_env()
    before = env.reset(seed=0)[0]
    for _ in range(6):
        after = env.step(policy.act(before, epsilon=1))[0]
        np.testing.assert_array_equal(after[:3], before[1:])
        before = after
    assert env.observation_space.contains(after)


@pytest.mark.parametrize(
    ("preset", "settings", "cause"),
    [
        ("reinforce", {}, "none has ended"),
        ("cartpole", {"replay.samples_per_step": 0.001}, "samples_per_step is only 0.001"),
        ("cartpole", {"replay.warmup_steps": 9000}, "warmup_steps is 9,000"),
        ("ppo", {"algorithm.rollout_steps": 1000}, "16 rollouts of 1,000"),
    ],
)
def test_a_run_that_will_learn_nothing_says_why_before_it_ends(train, preset, settings, cause):
    train(
        "--env",
        "toy_envs:Slow-v0",
        "--steps",
        700,
        preset=preset,
        settings=settings | {"env.kwargs.max_episode_steps": 9999},
    )
    assert train.result.out.index(cause) < train.result.out.index("checkpoint 0")
