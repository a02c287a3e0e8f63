import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import brickyard
from brickyard.runs.loggers import TensorBoard
from brickyard.runs.logs import read_lines


def board(folder):
    return EventAccumulator(str(folder / "tensorboard")).Reload()


def test_tensorboard_has_the_metrics_and_the_frames(train):
    folder = train("--env", "toy_envs:Disguised-v0", "--steps", 300, settings={"env.kwargs.disguise": "planes"})
    last, events = read_lines(folder / "metrics.jsonl")[-1], board(folder)
    tags = ["game/score", "game/episode_length", "game/epsilon", "learning/loss", "learning/q_mean"]
    for tag in [*tags, "speed/steps_per_second"]:
        point = events.Scalars(tag)[-1]
        assert (point.step, point.value) == (300, pytest.approx(last[tag.partition("/")[2]]))
    assert last["episode_length"] == 1
    frames = np.array(Image.open(io.BytesIO(events.Images("game/observation")[0].encoded_image_string)))
    assert (frames.shape, frames.mean()) == ((36, 2 * 40, 3), 255 / 3)


def test_a_board_that_fails_is_dropped_with_one_warning(train, monkeypatch):
    monkeypatch.setattr(TensorBoard, "scalars", lambda *_: 1 / 0)
    assert read_lines(train("--steps", 200) / "metrics.jsonl")[-1]["steps"] == 200
    assert train.result.out.count("goes on without TensorBoard") == 1


def test_weights_and_biases_gets_the_curves_offline(train, monkeypatch, tmp_path):
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "CONFIG_DIR": str(tmp_path / "w")}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    folder = train("--steps", 400, settings={"metrics.wandb_project": "bricks"})
    assert "warning" not in train.result.out
    [file] = folder.glob("wandb/offline-run-*/*.wandb")
    assert (folder / "wandb/id").read_text() in file.name
    assert all(word in file.read_bytes() for word in (b"bricks", b"learning/loss", b"algorithm.n_step"))


def test_the_best_policy_outlasts_worse_ones_and_a_resume(train, cli):
    settings = {"evaluation.every_steps": 1000, "env.kwargs.prize": 3.0, "learner.learning_rate": 0.01}
    Path("noisy.py").write_text("import atexit, sys, toy_envs\nif '--json' in sys.argv: atexit.register(print, 'bye')")
    folder = train("--env", "noisy:Quiz-v0", "--steps", 1000, settings=settings)
    config = folder / "config.toml"
    config.write_text(config.read_text().replace("prize = 3.0", "prize = 2.0"))
    cli("resume", folder, "--steps", 2100)
    evaluations = read_lines(folder / "evaluations.jsonl")
    assert [(line["steps"], line["scores"]) for line in evaluations] == [(1000, [3] * 10), (2000, [2] * 10)]
    assert [brickyard.load_policy(path).card.steps for path in (folder / "best.safetensors", folder)] == [1000, 2100]
    assert [point.value for point in board(folder).Scalars("game/evaluation")] == [3, 2]
    assert list((folder / "evaluations").iterdir()) == []


def test_the_policy_that_solves_a_run_is_its_best(train, cli):
    folder = train("--env", "toy_envs:Quiz-v0", settings={"stop_at_score": 1, "steps": 50_000})
    assert json.loads(cli("eval", folder / "best.safetensors", "--trust", "--json").out)["mean"] == 1
    [line] = read_lines(folder / "evaluations.jsonl")
    assert (
        line["steps"] <= len(line["scores"]) < line["steps"] + 100
    )  # one failure would miss the score, so it is thorough
