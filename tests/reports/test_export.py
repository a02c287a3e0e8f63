from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import brickyard
from brickyard.reports import export
from tests.helpers import BREAKOUT, slow


@pytest.mark.parametrize(
    ("preset", "env", "output"),
    [
        ("breakout", BREAKOUT, "q_values"),
        slow("batch-pg", "toy_envs:Quiz-v0", "logits"),
        ("reinforce", "benchmarks.tasks:Aim-v0", "means"),
    ],
)
def test_onnxruntime_takes_the_policys_actions_in_batches_of_any_size(train, cli, preset, env, output):
    folder = train("--env", env, "--steps", 4, preset=preset, settings={"network.head_scale": 20, "actors.count": 1})
    assert "on 1,000 of 1,000" in cli("export", folder, "--out", "p.onnx").out
    policy = brickyard.load_policy(folder)
    spaces = policy.card.spaces
    observations = np.random.default_rng(0).uniform(0, 255 if spaces.image else 1, (7, *spaces.observation_shape))
    observations = observations.astype(spaces.dtype)
    actions, _ = onnxruntime.InferenceSession("p.onnx").run(["actions", output], {"observations": observations})
    np.testing.assert_allclose(actions, [policy.act(observation) for observation in observations], atol=1e-4)


def test_a_file_that_disagrees_with_the_policy_is_not_written(train, cli, monkeypatch):
    forward = export.ExportedPolicy.forward
    monkeypatch.setattr(export.ExportedPolicy, "forward", lambda self, observations: forward(self, observations + 1))
    assert "nothing was written" in cli("export", train("--steps", 4), "--out", "p.onnx", expect=1).err
    assert not list(Path().glob("*.onnx*")) + list(Path().glob(".*.partial"))
