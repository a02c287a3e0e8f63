"""Any units, masks and several choices at once, from training to the exported file."""

import numpy as np
import onnxruntime
import pytest
import safetensors.numpy
import torch

import brickyard
from brickyard.actors.gymnasium_spaces import describe
from brickyard.actors.making import make_gymnasium
from brickyard.core.settings import EnvSettings
from tests.helpers import roles_for, slow, spec_for, take_step

HUGE, TINY = (1000, 50_000, 1e6), (1e-5, 0, 1e-4)


@pytest.mark.parametrize(
    ("preset", "units"),
    [("cartpole", HUGE), slow("dqn", TINY), slow("ppo", HUGE), ("ppo", TINY), slow("reinforce", HUGE)],
)
def test_any_units_are_learnt(learn, score, preset, units):
    unit, offset, prize = units
    folder = learn("InUnits", steps=2500, preset=preset, unit=unit, offset=offset, prize=prize)
    assert score(folder) == pytest.approx(5 * prize)


@pytest.mark.slow
def test_q_values_are_in_the_rewards_units_after_a_resume_and_in_onnx(learn, cli):
    folder = learn("InUnits", settings={"algorithm.gamma": 0}, unit=1000, offset=5000, prize=300)
    cli("resume", folder, "--steps", 2500)
    cli("export", folder, "--out", "policy.onnx")
    observations = np.float32(np.eye(3) * 1000 + 5000)
    actions, q = onnxruntime.InferenceSession("policy.onnx").run(None, {"observations": observations})
    assert actions.tolist() == brickyard.load_policy(folder).act_batch(observations).tolist() == [0, 1, 2]
    np.testing.assert_allclose(q, 300 * np.eye(3), atol=30)


def test_target_networks_and_the_policy_share_their_statistics(learn):
    folder = learn(
        "InUnits", steps=400, settings={"algorithm.target_period_updates": 10**6}, unit=9, offset=70, prize=4
    )
    state = safetensors.numpy.load_file(max((folder / "checkpoints").iterdir()) / "learner.safetensors")
    policy = safetensors.numpy.load_file(folder / "policy.safetensors")
    assert policy["torso.0.normaliser.shift"] == pytest.approx([73] * 3, abs=1)
    for name in ("torso.0.normaliser.shift", "torso.0.normaliser.gain", "value_scale.unit"):
        np.testing.assert_array_equal(state[f"online.{name}"], state[f"target.{name}"])
        np.testing.assert_array_equal(state[f"online.{name}"], policy[name])


@pytest.mark.parametrize(
    ("kwargs", "said"),
    [
        ({"shape": [9, 9, 1]}, "81 numbers"),
        ({"shape": [18, 20]}, "an image of 18 x 20 x 1"),
        ({"shape": [40, 40, 1]}, "small-cnn"),
        ({"shape": [24, 24, 2], "dtype": "float32", "high": 1, "step": 0.001}, "an image of 24 x 24 x 2"),
        ({"shape": [9, 9], "given_as": "int64"}, "81 numbers"),
    ],
    ids=str,
)
def test_boards_of_codes_and_faint_images_are_learnt(learn, score, kwargs, said):
    assert score(learn("Board", steps=1000, settings={"learner.learning_rate": 0.002}, **kwargs)) == 5
    assert said in learn.out


@pytest.mark.slow
def test_an_image_and_a_number_are_learnt_together_and_exported(learn, score, cli):
    assert score(folder := learn("CameraAndDial", steps=3000, settings={"learner.learning_rate": 0.002})) == 5
    assert "camera: an image of 20 x 24 x 3 through convolutions, dial: 1 number" in learn.out
    assert "1,000 of 1,000" in cli("export", folder, "--out", "policy.onnx").out


@pytest.mark.parametrize(
    ("preset", "source"),
    [
        ("cartpole", "info"),
        ("averaged-dqn", "method"),
        ("ppo", "key"),
        slow("reinforce", "info"),
        slow("batch-pg", "method"),
    ],
)
def test_masks_are_kept_to_in_training_and_evaluation(learn, score, cli, preset, source):
    """The environment asserts that."""
    settings = {"algorithm.episodes_per_update": 4} if preset == "batch-pg" else {}
    folder = learn("Masked", steps=2500, preset=preset, settings=settings, source=source)
    assert score(folder) == 7
    cli("eval", folder, "--epsilon", 1)


def test_targets_count_only_the_legal_actions(learn):
    """Four rounds in five, the action that pays 3 is illegal. Lamps alone do not show the round."""
    folder = learn("Masked", steps=4000, settings={"algorithm.n_step": 1, "learner.learning_rate": 0.002})
    q = brickyard.load_policy(folder).q_values([1, 0, 0], mask=[1, 0, 1, 1])
    # Pointing pays 1, and leads to the last round one time in four: q = 1 + 0.5 * (3 / 4 * q + 1 / 4 * 3).
    assert q[[0, 3]] == pytest.approx([2.2, 3], abs=0.15)
    assert q[1] < -1e29


@pytest.mark.slow
def test_a_loaded_and_an_exported_policy_take_masks(learn, cli):
    policy = brickyard.load_policy(folder := learn("Masked"))
    lamps, masks = np.float32([[1, 0, 0]] * 3), np.array([[1, 0, 1, 1], [1, 0, 1, 0], [0, 0, 1, 0]], bool)
    cli("export", folder, "--out", "policy.onnx")
    exported = onnxruntime.InferenceSession("policy.onnx").run(
        ["actions"], {"observations": lamps, "action_mask": masks}
    )
    assert exported[0].tolist() == policy.act_batch(lamps, masks=masks).tolist() == [13, 10, 12]
    assert {policy.act(lamps[0], epsilon=1, mask=masks[1]) for _ in range(60)} == {10, 12}
    with pytest.warns(UserWarning, match="action masks"):
        policy.act(lamps[0])
    for mask in ([0, 0, 0, 0], [1, 1], [0, 2, 3, 1]):
        with pytest.raises(brickyard.BadInput, match="action mask"):
            policy.act(lamps[0], mask=mask)


def test_a_dict_brings_its_own_mask_also_in_a_batch(learn):
    policy = brickyard.load_policy(learn("Masked", steps=4, source="key"))
    batch = {"lamps": np.eye(3), "action_mask": np.eye(4)[1:]}
    assert policy.act_batch(batch).tolist() == [11, 12, 13]
    assert policy.act({"lamps": [1, 0, 0], "action_mask": [1, 0, 0, 0]}) == 10


def test_a_loss_of_ones_own_can_use_all_of_a_masked_networks_values():
    online = roles_for(spec_for("user_envs:Masked"))[0].algorithm.online
    q = online(torch.tensor([[1.0, 0, 0, 0, 1, 0, 1]]))[0]
    assert -5 < q[[0, 2]].min() <= q[[0, 2]].max() < q[[1, 3]].min()


def test_a_policy_of_ones_own_cannot_send_an_illegal_action():
    _, _, actor = roles_for(spec_for("user_envs:Masked"))
    step = actor.policy.step
    actor.policy.step = lambda *arguments: step(*arguments)._replace(actions=np.full(8, 3))
    with pytest.raises(brickyard.BadInput, match="chose 13, which the mask"):
        take_step(actor, 0)


@pytest.mark.parametrize("preset", ["cartpole", slow("averaged-dqn"), slow("ppo")])
@pytest.mark.parametrize("kind", ["dials", "switches", "whole", None])
def test_several_choices_at_once_are_learnt(learn, score, preset, kind):
    name, kwargs = ("Panel", {"kind": kind}) if kind else ("MaskedPanel", {})
    assert score(learn(name, steps=2500, preset=preset, **kwargs)) == 5


@pytest.mark.slow
def test_several_masked_choices_are_exported(learn, cli):
    cli("export", learn("MaskedPanel"), "--out", "policy.onnx")
    env = make_gymnasium(EnvSettings("user_envs:MaskedPanel"))
    inputs = {"observations": env.reset(seed=0)[0][None], "action_mask": np.concatenate(env.action_masks())[None] != 0}
    actions, q = onnxruntime.InferenceSession("policy.onnx").run(None, inputs)
    assert (env.step(actions[0])[1], q.shape) == (1, (1, 2, 5))


def test_random_actions_are_uniform_over_what_is_legal():
    spaces, mask = spec_for("user_envs:MaskedPanel").spaces, [1, 0, 1, 0, 1, 1, 0, 1]
    actions = spaces.random_actions(np.tile(np.float32([0, 0, 0, *mask]), (6000, 1)), np.random.default_rng(0))
    assert np.bincount(actions[:, 0]) / 6000 == pytest.approx([1 / 2, 0, 1 / 2], abs=0.02)
    assert np.bincount(actions[:, 1]) / 6000 == pytest.approx([0, 1 / 3, 1 / 3, 0, 1 / 3], abs=0.02)


@pytest.mark.parametrize("preset", ["cartpole", "ppo"])
def test_a_policy_that_met_no_masks_keeps_to_one(learn, preset):
    policy = brickyard.load_policy(learn("Panel", steps=4, preset=preset, kind="dials"))
    mask = [0, 1, 0], [0, 0, 0, 0, 1]
    assert {tuple(policy.act([1, 0, 0], epsilon, sample=True, mask=mask)) for epsilon in (0, 1) * 9} == {(1, 2)}


@pytest.mark.parametrize("offset", [2e6, 1.7e9])
def test_a_large_offset_is_learnt(learn, score, offset):
    assert score(learn("InUnits", offset=offset)) == 5


def test_a_rare_huge_reading_does_not_drown_the_others(learn):
    assert brickyard.load_policy(learn("WithGaps", steps=3000)).act_batch([[0], [1], [2]]).tolist() == [0, 1, 2]


def test_a_table_is_not_taken_for_an_image():
    assert describe(make_gymnasium(EnvSettings("user_envs:Table")), "table").images == ()


def test_a_batch_of_tuples_may_come_as_a_vector_environment_gives_it(train):
    policy = brickyard.load_policy(train("--env", "Blackjack-v1", "--steps", 400))
    batch = np.array([4, 21, 12, 20, 9]), np.array([1, 5, 9, 2, 3]), np.array([0, 1, 0, 0, 1])
    rows = list(zip(*batch, strict=True))
    assert policy.act_batch(batch).tolist() == policy.act_batch(rows).tolist() == list(map(policy.act, rows))
