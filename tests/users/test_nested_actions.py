import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.vector.utils import batch_space

import brickyard
from brickyard.actors.gymnasium_spaces import describe
from brickyard.core.settings import NetworkSettings
from tests.goal_envs import Valve
from tests.helpers import BRIEF, QUICK, tiny


@pytest.mark.parametrize(
    ("kind", "masked", "preset"),
    [("mixed", False, "ppo"), ("mixed", True, "ppo"), ("choices", True, "discrete"), ("numbers", False, "sac")],
)
def test_each_kind_gets_its_preset_and_is_learnt_played_and_exported(cli, kind, masked, preset):
    settings = {"env.kwargs.kind": kind, "env.kwargs.masked": masked}
    options = [f"--set={key}={str(value).lower()}" for key, value in settings.items()]
    assert f"is `{preset}`" in cli("train", "--env", "goal_envs:Valve", *options, "--dry-run").out
    settings |= QUICK | BRIEF | tiny(preset)[1] | {"algorithm.gamma": 0}
    run = brickyard.train(preset, env="goal_envs:Valve", steps=5000, local=True, settings=settings)
    assert brickyard.evaluate(run, episodes=20)["mean"] > 9.5

    policy, env = run.policy, Valve(kind, masked)
    seen, info = env.reset(seed=0)
    action = policy.act(seen, mask=(mask := info.get("action_mask")))
    assert env.step(action)[1] > 1.8
    batch = policy.act_batch([seen] * 4, 0.5, sample=True, masks=mask and [mask] * 4)
    assert batch_space(env.action_space, 4).contains(batch)
    if kind == "mixed" and masked:
        cli("export", run.path, "--out", "valve.onnx")
        inputs = {"observations": np.eye(3, dtype="f4")[[seen - 1]], "action_mask": np.ones((1, 7), bool)}
        valve, mode = onnxruntime.InferenceSession("valve.onnx").run(["actions.valve", "actions.control.0"], inputs)
        assert (valve[0], mode.tolist()) == (pytest.approx(action["valve"], abs=1e-4), [seen])


def test_a_batched_simulator_gets_its_actions_nested():
    settings = QUICK | BRIEF | tiny("ppo")[1] | {"algorithm.gamma": 0}
    assert (
        brickyard.evaluate(brickyard.train(env="goal_envs:valves", steps=5000, local=True, settings=settings))["mean"]
        > 9
    )


def test_the_product_distribution_by_hand():
    network = brickyard.PolicyNetwork(NetworkSettings("mlp"), describe(Valve(), "valve"))
    network.log_std.data.zero_()
    policy = network.distribution(torch.tensor([[1, 2, 5, 1, 1, 1, 3, np.exp(0.5)]]).float().log())
    assert policy.mode.tolist() == [[2, 0, 1, pytest.approx(0.5)]]
    density = 2 / 8 * 1 / 2 * 3 / 4 * np.exp(-1 / 2) / np.sqrt(2 * np.pi)
    assert policy.log_prob(torch.tensor([[1, 0, 1, 1.5]])).exp().item() == pytest.approx(density)


@pytest.mark.parametrize("kind", ["mixed", "choices", "numbers"])
def test_an_action_survives_the_way_to_the_network_and_back(kind):
    spaces = describe(env := Valve(kind), "valve")
    actions = spaces.random_actions(np.zeros((50, 3)), np.random.default_rng(0))
    assert batch_space(env.action_space, 50).contains(given := spaces.nest(spaces.legal(actions)))
    assert spaces.as_actions(given, 50) == pytest.approx(actions, abs=1e-6)


@pytest.mark.parametrize("preset", ["discrete", "sac"])
def test_an_algorithm_for_one_kind_refuses_both_and_names_ppo(cli, preset):
    assert "ppo" in cli("train", preset, "--env", "goal_envs:Valve", "--dry-run", expect=2).err
