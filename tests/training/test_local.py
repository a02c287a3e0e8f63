import csv
import json

import numpy as np
import pytest
import safetensors.numpy

import brickyard
from brickyard.runs.logs import read_lines
from tests.helpers import BREAKOUT


def weights(folder):
    return safetensors.numpy.save(safetensors.numpy.load_file(folder / "policy.safetensors"))


@pytest.mark.parametrize(("env", "steps", "shards"), [("CartPole-v1", 1500, 2), (BREAKOUT, 260, 1)])
def test_a_seed_repeats_exactly(train, env, steps, shards):
    settings = {"network.torso": "small-cnn", "replay.shards": shards, "actors.envs": 1}
    a, b, c = (
        train("--env", env, "--steps", steps, "--seed", seed, out=out, settings=settings)
        for out, seed in [("a", 1), ("b", 1), ("c", 2)]
    )
    assert read_lines(a / "metrics.jsonl")[-1]["updates"] > 0
    assert weights(a) == weights(b) != weights(c)


def test_the_folder_holds_what_is_promised(train):
    folder = train("--steps", 2000, settings={"metrics.score_window": 1})
    last = read_lines(folder / "metrics.jsonl")[-1]
    assert (last["actors"], last["restarts"], last["stale_priorities"]) == (2, 0, 0)
    assert 0 <= last["weight_lag"] <= 4  # at most one request's updates
    assert 0 <= 4 * (2000 - 100) - last["samples"] < 128 + 4 * 4 * 37  # a request, and what four environments held
    assert last["replay_bytes"] == 70 * 300_000  # two observations, three numbers and the index
    assert last["actors_busy"] + last["replay_busy"] + 1 - last["learner_waiting"] <= 1  # they take turns
    assert 0 < last["q_mean"] < 1 / (1 - 0.99)
    assert (last["steps"], last["replay_size"], last["samples"]) == (2000, 2000, 32 * last["updates"])
    with (folder / "episodes.csv").open() as file:
        games = list(csv.DictReader(file))
    assert len(games) == last["episodes"]
    assert all(float(game["score"]) == int(game["length"]) for game in games)  # CartPole pays 1 a step
    headline = [game for game in games if game["headline"] == "1"][-30:]
    assert last["score"] == pytest.approx(np.mean([float(game["score"]) for game in headline]))
    assert last["score_epsilon"] == pytest.approx(max(float(game["epsilon"]) for game in headline), rel=1e-5)
    assert f"episodes at epsilon <= {last['score_epsilon']:.2g}" in train.result.out


@pytest.mark.parametrize(
    ("limit", "key", "least", "most"), [("--episodes", "episodes", 7, 7 + 3), ("--minutes", "seconds", 0.02, 0.1)]
)
def test_the_other_limits_end_a_run(train, cli, limit, key, least, most):
    status = json.loads(cli("status", train(limit, least), "--json").out)
    assert (status["state"], status["reason"], status["solved"]) == ("finished", f"reached {least} {limit[2:]}", False)
    assert least <= status[key] / (60 if key == "seconds" else 1) <= most


def test_stopping_at_a_score_keeps_the_policy_that_earned_it(train, cli):
    folder = train("--env", "toy_envs:Quiz-v0", settings={"stop_at_score": 1, "steps": 50_000})
    assert "solved" in train.result.out
    assert json.loads(cli("eval", folder, "--json").out)["mean"] == 1


def test_extreme_replay_ratios_hold_and_the_limits_are_still_met(train):
    settings = {"replay.capacity": 100, "replay.warmup_steps": 100}
    rare, greedy = (
        read_lines(train(*limit, out=str(r), settings=settings | {"replay.samples_per_step": r}) / "metrics.jsonl")[-1]
        for r, limit in ((1e-6, ["--steps", 2000]), (1e6, ["--minutes", 0.04]))
    )
    assert (rare["steps"], rare["samples"]) == (2000, 0)
    assert 100 < greedy["steps"] <= 100 + 4 * 37  # the first segment past the warm-up pays for the rest of the run
    assert greedy["samples"] > greedy["steps"]


def test_the_byte_ceiling_evicts_with_a_warning(train):
    folder = train("--env", "Taxi-v4", "--steps", 2000, settings={"replay.capacity": 2000, "replay.max_bytes": 140_000})
    last = read_lines(folder / "metrics.jsonl")[-1]
    assert last["replay_bytes"] <= 140_000
    assert 100 < last["replay_size"] < 1000
    assert train.result.out.count("met its ceiling") == 1


def test_the_nature_cnn_learns_from_images_of_an_odd_shape(train, cli):
    settings = {"network.torso": "nature-cnn", "env.kwargs.disguise": "image"}
    folder = train("--env", "toy_envs:Disguised-v0", "--steps", 600, settings=settings)
    assert json.loads(cli("eval", folder, "--epsilon", 0, "--json").out)["mean"] == 1


@pytest.mark.parametrize(
    ("env", "named"), [("NanReward", "reward"), ("InfObservation", "observation"), ("HugeReward", "loss")]
)
def test_a_non_finite_value_stops_the_run_by_name_and_spares_the_checkpoint(train, cli, env, named):
    folder = train(
        "--env",
        f"toy_envs:{env}-v0",
        "--steps",
        400,
        settings={"algorithm.loss": "mse", "network.normalise_rewards": False},
    )
    state = (folder / "checkpoints/000001/learner.safetensors").read_bytes()
    error = cli("resume", folder, "--steps", 10_000, expect=1).err
    assert "non-finite" in error
    assert named in error
    assert (folder / "checkpoints/000001/learner.safetensors").read_bytes() == state
    assert json.loads(cli("status", folder, "--json").out)["state"] == "failed"
    assert np.isfinite(brickyard.load_policy(folder).q_values([1, 1])).all()


def test_the_apex_preset_updates_on_the_real_game_at_its_replay_ratio(cli, tmp_path):
    small = ["replay.warmup_steps=40", "learner.batch_size=8", "actors.envs=1", "replay.samples_per_step=1"]
    cli("train", "apex", "--local", "--actors", 1, "--steps", 104 + 4, "--out", "run", *(f"--set={s}" for s in small))
    last = read_lines(tmp_path / "run/metrics.jsonl")[-1]
    assert (last["replay_size"], last["updates"]) == (108, 4)  # three segments earn one request of four batches
    moments = safetensors.numpy.load_file(tmp_path / "run/checkpoints/000001/learner.safetensors")
    assert moments["optimizer.0.square_avg"].any()  # RMSprop's, in the first convolution
