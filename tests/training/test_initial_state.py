import pytest
import safetensors.torch
import torch

import brickyard
from brickyard.networks.normalisers import SETTLED


def test_training_starts_from_the_weights_in_every_target_and_outlives_their_file(train, cli):
    first = train("--env", "toy_envs:Quiz-v0", "--steps", 400, out="first")
    weights = brickyard.load_policy(first).network.state_dict()
    weights["torso.0.normaliser.count"].fill_(SETTLED)
    options = ("--env", "toy_envs:Quiz-v0", "--steps", 8, "--seed", 9, "--start-from", "first")
    second = train(*options, out="second", settings={"algorithm.averaged_targets": 2})
    state = safetensors.torch.load_file(second / "checkpoints/000001/learner.safetensors")
    for network in ("online", "target.snapshots.0", "target.snapshots.1"):
        torch.testing.assert_close({name: state[f"{network}.{name}"] for name in weights}, dict(weights))
    assert state["updates"] == 0
    first.rename("gone")
    assert "reached 16 steps" in cli("resume", second, "--steps", 16).out


@pytest.mark.parametrize(
    ("preset", "settings", "message"),
    [
        ("cartpole", {"network.mlp_widths": [8]}, "is [32, 4] and this run's is [8, 4]"),
        ("cartpole", {"network.mlp_activation": "tanh"}, "network.mlp_activation is 'relu'"),
        ("reinforce", {}, "do not share weights"),
    ],
)
def test_weights_that_do_not_fit_are_refused(train, preset, settings, message):
    first = train("--steps", 4, out="first")
    assert not train("--start-from", first, preset=preset, settings=settings, expect=2).exists()
    assert message in train.result.err


def test_a_policy_that_waits_for_its_critic_gives_the_same_outputs_whatever_it_meets(train):
    small = {"algorithm.rollout_steps": 16, "algorithm.rollouts_per_update": 4, "algorithm.epochs": 1}
    first = train("--steps", 200, preset="ppo", out="first", settings=small)
    second = train("--steps", 500, "--seed", 9, "--start-from", first, preset="ppo", out="second", settings=small)
    seen = torch.linspace(-0.2, 0.2, 40).reshape(10, 4)
    assert torch.equal(*(brickyard.load_policy(run).network(seen) for run in (first, second)))
