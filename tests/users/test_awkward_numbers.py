"""Observations, rewards and actions that a mean and a spread cannot describe."""

import json

import numpy as np
import onnxruntime
import pytest

import brickyard
from brickyard.core.actions import Bounds
from brickyard.training.calibration import origin_of
from tests.helpers import slow, spec_for

TIMESTAMP = {"zero": 1.7e9 + 0.5, "step": 3.0}


@pytest.mark.parametrize(
    ("preset", "kwargs"),
    [
        ("cartpole", {"missing": 1e9, "share": 0.2}),
        ("ppo", {"missing": -9999, "share": 0.5}),
        slow("cartpole", {"missing": 3e38, "share": 0.8}),
        slow("cartpole", TIMESTAMP | {"share": 0.1}),
    ],
    ids=str,
)
def test_readings_are_learnt_beside_a_sentinel(learn, score, preset, kwargs):
    assert score(learn("awkward_envs:Gauge", steps=4000, preset=preset, **kwargs)) == 5


def test_a_timestamp_is_learnt_resumed_played_and_exported(learn, cli):
    folder = learn("awkward_envs:Gauge", **TIMESTAMP)
    origin = brickyard.load_policy(folder).card.spaces.origin
    cli("resume", folder, "--steps", 2000)
    cli("export", folder, "--out", "policy.onnx")
    policy, rows = brickyard.load_policy(folder), np.array([[7, 1.7e9 + 0.5 + 3 * lamp] for lamp in (1, 2, 3)])
    [exported] = onnxruntime.InferenceSession("policy.onnx").run(["actions"], {"observations": rows})
    assert exported.tolist() == policy.act_batch({"gauge": rows}).tolist() == [0, 1, 2]
    assert policy.card.spaces.origin == origin == (0, 1.7e9 + 6.5)


def test_a_timestamp_is_found_whatever_type_its_space_declares():
    assert spec_for("awkward_envs:GaugeInFloat32", {"env.kwargs": TIMESTAMP}).spaces.origin == (0, 1.7e9 + 6.5)


def test_a_policy_that_is_taken_over_keeps_its_calibration_and_follows_a_clock(learn):
    clock = learn("awkward_envs:Gauge", steps=4, out="clock", **TIMESTAMP)
    later = {"start_from": str(clock), "env.kwargs": TIMESTAMP | {"zero": 1.8e9 + 0.5}}
    assert spec_for("awkward_envs:Gauge", later, "cartpole").spaces.origin == (0, 1.8e9 + 6.5)
    knob = learn("awkward_envs:Knob", steps=4, out="knob", preset="ppo", low=-100, high=100)
    wider = {"start_from": str(knob), "env.kwargs": {"low": -200, "high": 200}}
    assert spec_for("awkward_envs:Knob", wider, "ppo").spaces.bounds.scale == 100 / 64
    with pytest.raises(brickyard.BadInput, match="another env"):
        spec_for("awkward_envs:Knob", wider | {"env.action_scale": 9}, "ppo")


def test_a_scale_widens_no_range():
    bounds = Bounds((3,), "float32", (0, -1, -900), (1e30, 3, 900), scale=300)
    assert bounds.legal(np.full(3, 0.5)).tolist() == [150, 2, 150]


@pytest.mark.parametrize("terminates", [False, True])
def test_an_offset_before_a_time_limit_that_is_called_a_termination_is_named(learn, terminates):
    learn("awkward_envs:Salaried", steps=4, salary=100, terminates=terminates)
    assert ("return it as `truncated`" in learn.out) == terminates


@pytest.mark.parametrize(
    ("values", "origin"),
    [
        ([1.7e9 + 1, 1.7e9 + 2, 1.7e9 + 3], 1.7e9 + 2),
        ([0, 0, 0, 0, 52.000001, 52.000002, 52.000003], 52.000001),
        ([0.1, 0.2, 0.3, 999_999_999], 0),
        ([999_999_999], 0),
        ([0.1 + 0.2, 0.3], 0),
    ],
)
def test_only_what_float32_would_blur_gets_an_origin(values, origin):
    assert origin_of(np.array(values, float)) == origin


def test_an_infinite_reading_is_refused_by_its_place(learn):
    learn("awkward_envs:Gauge", missing="inf", share=0.2, expect=1)
    assert "inf at ['gauge'], index 1" in learn.err


@pytest.mark.parametrize(("preset", "penalty"), [("cartpole", -1e5), slow("cartpole", -100), slow("r2d2", -1e9)])
def test_small_rewards_are_learnt_beside_a_huge_penalty(learn, score, cli, preset, penalty):
    folder = learn("awkward_envs:Trapdoor", steps=4000, preset=preset, penalty=penalty)
    assert score(folder) == 5
    assert 0.1 < brickyard.load_policy(folder).q_values([1, 0, 0])[3] / penalty < 10
    assert "1,000 of 1,000" in cli("export", folder, "--out", "policy.onnx").out


@pytest.mark.slow
def test_sac_learns_small_rewards_beside_a_huge_penalty(learn, score):
    settings = {"replay.samples_per_step": 32, "learner.learning_rate": 0.002, "algorithm.initial_temperature": 0.1}
    assert score(learn("awkward_envs:Cliff", steps=6000, preset="sac", settings=settings, size=0.5)) > 3.5


def test_a_rare_large_loss_counts_in_full(cli):
    cli("train", "--env", "awkward_envs:Gamble-v0", "--local", "--steps", 6000, "--out", "run")
    assert brickyard.load_policy("run").act_batch(np.eye(3)).tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("preset", "salary"), [("cartpole", 1000), ("ppo", -1000), slow("r2d2", 100), slow("reinforce", 1000)]
)
def test_an_offset_on_the_rewards_changes_nothing(learn, score, preset, salary):
    folder = learn("awkward_envs:Salaried", steps=3000, preset=preset, settings={"algorithm.gamma": 0.9}, salary=salary)
    assert score(folder) == 5 * salary + 5


@pytest.mark.parametrize(
    ("name", "kwargs", "scale"),
    [
        ("Knob", {"low": -1000, "high": 1000}, (1, 4)),
        ("Knob", {"size": 0.001}, (0.001, 0.004)),
        ("Knob", {"low": -1000, "high": 1000, "size": 600}, None),
        ("Knob", {"low": "-inf", "high": "inf"}, None),
        ("Fuel", {"low": -100, "high": 100}, None),
    ],
    ids=str,
)
def test_a_range_is_narrowed_only_if_nearly_all_of_it_is_useless(name, kwargs, scale):
    found = spec_for(f"awkward_envs:{name}", {"env.kwargs": kwargs}, "ppo").spaces.bounds.scale
    assert found is None if scale is None else scale[0] < found < scale[1]


@pytest.mark.parametrize("preset", ["ppo", slow("sac")])
def test_bounds_that_are_far_too_wide_are_learnt_and_exported(learn, score, cli, preset):
    settings = {"replay.samples_per_step": 16, "algorithm.initial_temperature": 0.1} if preset == "sac" else {}
    folder = learn("awkward_envs:Knob", steps=5000, preset=preset, settings=settings, low=-1000, high=1000)
    assert score(folder) > 4
    assert "1,000 of 1,000" in cli("export", folder, "--out", "policy.onnx").out


def test_a_narrowed_policy_can_still_reach_its_bounds(learn):
    policy = brickyard.load_policy(learn("awkward_envs:Knob", steps=4, preset="sac", low=-1000, high=1000))
    policy.network.head.bias.data[0] = 1e5
    assert policy.act([1, 0, 0]) == pytest.approx([1000])


@pytest.mark.parametrize(
    ("name", "low", "words"), [("Knob", 0, "only one bound"), ("Throttle", "-inf", "larger ones keep earning more")]
)
def test_actions_of_no_known_size_are_refused_until_one_is_given(learn, name, low, words):
    learn(f"awkward_envs:{name}", preset="ppo", expect=2, low=low, high="inf")
    assert words in learn.err
    folder = learn(
        f"awkward_envs:{name}", steps=4, preset="ppo", settings={"env.action_scale": 200}, low=low, high="inf"
    )
    assert brickyard.load_policy(folder).card.spaces.legal(np.array([1.5])) == [300]


def test_a_queue_needs_no_room_for_a_replay(cli):
    for preset in ("ppo", "reinforce"):
        options = "--env", "awkward_envs:Wide", "--set", "replay.capacity=1e8", "--dry-run"
        assert "10,000 numbers" in cli("train", preset, *options).out


def test_an_update_of_one_step_learns_or_is_refused(learn, train, cli):
    learn("Lamps", preset="ppo", settings={"algorithm.rollout_steps": 1, "algorithm.rollouts_per_update": 1}, expect=2)
    assert "at least two" in learn.err
    settings = {"algorithm.standardise_decay": 0, "learner.learning_rate": 0.01}
    folder = train("--env", "toy_envs:Quiz-v0", "--steps", 600, preset="reinforce", settings=settings)
    assert json.loads(cli("eval", folder, "--json").out)["mean"] == 1


def test_a_run_too_slow_for_its_minutes_says_so_while_there_is_time(monkeypatch, capsys):
    monkeypatch.setattr("brickyard.training.notices.PACE_SECONDS", 0.5)
    said = []

    def until_said(_):
        said.append(capsys.readouterr().out)
        return "at this pace its 1 minutes end" not in said[-1]

    settings = {"replay.warmup_steps": 200_000, "metrics.every_seconds": 0.1}
    run = brickyard.train(env="toy_envs:Slow-v0", minutes=1, local=True, settings=settings, callback=until_said)
    assert run.status["reason"] == "the callback returned False"
