"""What earlier releases wrote. These samples are never regenerated."""

import json
import shutil
import time
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import brickyard
from brickyard.learner.hardware import Hardware
from brickyard.learner.learner import Learner
from brickyard.runs.checkpoints import latest_checkpoint
from brickyard.runs.config import load_settings, read_config, with_algorithm_defaults
from brickyard.runs.logs import read_lines
from brickyard.training.planning import make_plan
from tests.helpers import CPU, unpacked

STORED = Path(__file__).with_name("stored")


def stored_replay(folder):
    checkpoint = latest_checkpoint(folder / "checkpoints", print)
    spec = replace(make_plan(read_config(folder / "config.toml", {})).spec, reference=checkpoint.reference())
    return [unpacked(page, spec) for page in checkpoint.replay_pages(spec, 0) if page]


@pytest.mark.parametrize(
    ("name", "ask"),
    [
        ("format-1-run", lambda policy: policy.q_values(np.arange(4))),
        (
            "format-1-cnn.safetensors",
            lambda policy: policy.q_values(np.resize(np.arange(7), policy.card.spaces.observation_shape)),
        ),
        ("format-2-averaged-run", lambda policy: policy.q_values((14, 3, 0))),
        ("format-2-subclass-run", lambda policy: policy.q_values([1, 0, 2, 3])),
        ("format-2-reinforce-run", lambda policy: policy.act([1, 0, 2, 3])),
        ("format-3-masked-run", lambda policy: policy.q_values([0, 1, 0], mask=[1] * 8)[1]),
        ("format-3-sac-run", lambda policy: policy.act([1, 0, 2])),
        ("format-3-r2d2-run", lambda policy: [policy.act([1, 0]), policy.q_values([0, 1])][1]),
        ("0.3.2-plain-run", lambda policy: policy.q_values([0, 1, 0])),
        ("0.3.2-discrete-run", lambda policy: policy.q_values([5000, 6000, 1e9])),
        ("0.3.2-ppo-run", lambda policy: policy.act([1, 0])),
        ("0.3.2-batch-pg-run", lambda policy: policy.policy.outputs(np.float32([[1, 0, 2, 3]]))[0]),
        ("0.3.2-subclass-run", lambda policy: policy.q_values([1, 0, 2, 3])),
    ],
)
def test_a_stored_policy_gives_the_values_that_it_gave(name, ask):
    expected = json.loads((STORED / "q-values.json").read_text())[name]
    assert ask(brickyard.load_policy(STORED / name)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "steps", "replay_size"),
    [
        ("format-1-run", 200, 300),
        ("format-2-averaged-run", 60, 160),
        ("format-2-reinforce-run", 60, 0),
        ("format-2-subclass-run", 64, 164),
        ("format-3-masked-run", 60, 160),
        ("format-3-sac-run", 60, 160),
        ("format-3-r2d2-run", 60, 160),
        ("0.3.2-plain-run", 60, 160),
        ("0.3.2-discrete-run", 60, 160),
        ("0.3.2-ppo-run", 60, 0),
        ("0.3.2-batch-pg-run", 60, 0),
        ("0.3.2-subclass-run", 60, 160),
    ],
)
def test_a_stored_run_resumes_whole(cli, tmp_path, name, steps, replay_size):
    folder = shutil.copytree(STORED / name, tmp_path / "run")
    assert json.loads(cli("status", folder, "--json").out)["steps"] == steps
    before = read_lines(folder / "metrics.jsonl")
    cli("train", folder / "config.toml", "--dry-run")
    cli("resume", folder, "--steps", steps + 100)
    after = read_lines(folder / "metrics.jsonl")
    assert after[: len(before)] == before
    repeated = sum(block.segments["burn_in"].sum() for block in stored_replay(folder))
    assert after[-1]["replay_size"] == replay_size + repeated
    assert after[-1]["updates"] > before[-1]["updates"] > 0


@pytest.mark.parametrize(
    ("name", "checksum"),  # of what release 0.3.2 decodes
    [
        ("format-1-run", 573011701),
        ("format-2-averaged-run", 2701188032),
        ("format-3-masked-run", 395643688),
        ("format-3-sac-run", 2146740411),
        ("0.3.2-discrete-run", 1864178566),
        ("0.3.2-plain-run", 71295277),
    ],
)
def test_a_stored_replay_has_the_observations_that_it_had(name, checksum):
    steps = (step for block in stored_replay(STORED / name) for step in block.steps)
    fields = (step[field].tobytes() for step in steps for field in ("frame", "next_frame", "reward"))
    assert zlib.crc32(b"".join(fields)) == checksum


@pytest.mark.parametrize("name", sorted(path.name for path in STORED.glob("*-run")))
def test_every_tensor_of_a_stored_checkpoint_finds_its_place(name):
    learner = Learner(
        make_plan(read_config(STORED / name / "config.toml", {})).spec, Hardware(CPU, False), 1, time.time
    )
    learner.restore(latest_checkpoint(STORED / name / "checkpoints", print).learner_state())
    restored = safetensors.torch.load(learner.state())
    for key, tensor in safetensors.torch.load_file(STORED / name / "checkpoints/000001/learner.safetensors").items():
        if "reward_scale.rewards." not in key:  # the next test has those
            torch.testing.assert_close(restored[key.replace("reward_scale", "value_scale")], tensor, rtol=0, atol=0)


def test_stored_statistics_of_rewards_go_on_from_where_they_were():
    scale = brickyard.load_policy(STORED / "0.3.2-discrete-run").network.value_scale
    unit = scale.unit.item()
    scale.update(torch.tensor([unit]), torch.tensor([0.97]))
    scale.update(torch.zeros(1), torch.tensor([0.97]))
    assert 0.97 * unit < scale.unit.item() < unit
    assert unit > 100


def test_a_stored_config_keeps_the_defaults_of_its_time_and_a_users_own_gets_todays():
    Path("stored.toml").write_text('format = 1\n[algorithm]\nname = "reinforce"\nquantiles = 8\n')
    Path("own.toml").write_text('[algorithm]\nname = "reinforce"\n')
    for name, on, decay in (("stored.toml", False, 0), ("own.toml", True, 0.95)):
        settings = with_algorithm_defaults(load_settings(name, {}))
        assert (settings.env.action_masks, settings.network.normalise_observations) == (on, on)
        assert (settings.evaluation.at_end, settings.algorithm.standardise_decay) == (on, decay)


def test_a_resumed_run_keeps_what_it_began_with(cli, tmp_path):
    """It never used its environment's masks, so its replay and its network have no place for them."""
    folder = shutil.copytree(STORED / "0.3.2-plain-run", tmp_path / "run")
    cli("resume", folder, "--steps", 100)
    cli("resume", folder, "--steps", 140)
    assert "format = 3" in (folder / "config.toml").read_text()
    assert brickyard.load_policy(folder).card.spaces == brickyard.load_policy(STORED / "0.3.2-plain-run").card.spaces


def test_a_report_reads_every_stored_run(cli):
    cli("report", STORED, "--out", "all.html")
    assert all(path.name in Path("all.html").read_text() for path in STORED.glob("*-run"))
