"""What every algorithm must do."""

import json
import shutil
import tomllib

import numpy as np
import pytest
import safetensors.numpy

import brickyard
from brickyard.runs.logs import read_lines
from tests.helpers import BREAKOUT, CLASSICS, slow

VARIANTS = ("dqn", "double-dqn", "reinforce")  # averaged-dqn, cartpole and batch-pg run much the same code
pytestmark = pytest.mark.parametrize(
    "preset", ["cartpole", "ppo", "r2d2", *(slow(name) if name in VARIANTS else name for name in CLASSICS)]
)
CORRIDOR = ("--env", "toy_envs:Corridor-v0")
BRISK = {"learner.learning_rate": 0.01, "replay.capacity": 5000}


def fitted(preset):
    """An update of PPO's would be longer than these runs."""
    return (
        {"algorithm.rollout_steps": 8, "algorithm.rollouts_per_update": 4, "algorithm.epochs": 1}
        if preset == "ppo"
        else {}
    )


def is_q_learning(preset):
    return preset not in ("ppo", "reinforce", "batch-pg")


def state(folder):
    return (max((folder / "checkpoints").iterdir()) / "learner.safetensors").read_bytes()


def last_line(folder):
    return read_lines(folder / "metrics.jsonl")[-1]


def test_it_learns_a_toy_task_and_resumes_with_all_that_it_learnt(train, cli, preset, tmp_path):
    exploring = {"algorithm.target_period_updates": 10, "exploration.epsilon_base": 0.3}
    settings = BRISK | fitted(preset) | (exploring if is_q_learning(preset) else {})
    folder = train(*CORRIDOR, "--steps", 1500, preset=preset, settings=settings)
    assert [brickyard.load_policy(folder).act(fork) for fork in range(3)] == [1, 0, 1]
    before, saved = last_line(folder), safetensors.numpy.load(state(folder))

    # A resume that learns nothing must write back just what it read.
    idle = shutil.copytree(folder, tmp_path / "idle")
    cli("resume", idle, "--steps", before["steps"] + 1, "--actors", 1)
    assert (last_line(idle)["updates"], state(idle)) == (before["updates"], state(folder))

    cli("resume", folder, "--steps", 1800, "--actors", 3)
    updates = last_line(folder)["updates"]
    assert updates > before["updates"]
    resumed = safetensors.numpy.load(state(folder))
    assert resumed.keys() == saved.keys()
    assert {int(moment) for name, moment in resumed.items() if name.endswith(".step")} == {updates}
    assert json.loads(cli("eval", folder, "--json").out)["mean"] == 1


def test_it_repeats_with_a_seed(train, preset):
    a, b, c = (
        train(*CORRIDOR, "--steps", 300, "--seed", seed, preset=preset, out=out, settings=fitted(preset))
        for out, seed in [("a", 1), ("b", 1), ("c", 2)]
    )
    assert last_line(a)["updates"] > 0
    assert state(a) == state(b) != state(c)


def test_where_nothing_pays_it_learns_to_expect_nothing(train, preset):
    """Returns with no spread must not be divided by it."""
    settings = fitted(preset) | {"learner.learning_rate": 0.004}
    folder = train("--env", "toy_envs:NoPrize-v0", "--steps", 1000, preset=preset, settings=settings)
    assert last_line(folder)["updates"] >= 25
    estimate = {"ppo": "value_loss", "reinforce": "baseline_loss", "batch-pg": "baseline_loss"}.get(preset, "q_mean")
    assert last_line(folder)[estimate] == pytest.approx(0, abs=0.02)


def test_the_environment_alone_moves_it_between_pixels_and_vectors(cli, preset):
    pixels, vectors = (
        tomllib.loads(cli("train", preset, "--env", e, "--dry-run").out) for e in (BREAKOUT, "Acrobot-v1")
    )
    assert pixels["network"]["torso"].endswith("-cnn")
    assert "stop_at_score" not in pixels
    assert (vectors["network"]["torso"], vectors.get("stop_at_score")) == (
        "mlp",
        -100 if preset == "cartpole" else None,
    )
    assert (pixels["evaluation"]["episodes"], vectors["evaluation"]["episodes"]) == (30, 100)
    assert vectors["algorithm"]["name"] == pixels["algorithm"]["name"]


def test_on_breakout_its_gradient_reaches_every_weight_of_the_policy(train, preset):
    small = {"atari.max_frames": 160, "actors.envs": 1, "actors.count": 1}
    small |= {"algorithm.episodes_per_update": 2} if preset in ("reinforce", "batch-pg") else {}
    small |= {"replay.warmup_steps": 20, "learner.batch_size": 8, "learner.batches_per_request": 1}
    small |= {"replay.samples_per_step": 0.5, "network.head_scale": 1} | fitted(preset)
    small |= {"learner.batch_size": 2} if preset == "r2d2" else {}
    first, later = (
        safetensors.numpy.load_file(
            train("--env", BREAKOUT, "--steps", steps, preset=preset, out=str(steps), settings=small)
            / "policy.safetensors"
        )
        for steps in (1, 90)
    )
    assert [name for name in first if np.array_equal(first[name], later[name])] == ["torso.0.pixels.reference"]
