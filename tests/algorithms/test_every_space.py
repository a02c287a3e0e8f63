"""Every algorithm on every kind of space: it learns, and all that a user then does with the run agrees."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import brickyard
from tests.helpers import BRIEF, slow, tiny

SPACES = [
    ("dict", "masked"),
    ("vector", "choices"),
    ("vector", "bits"),
    ("image", "discrete"),
    ("dict", "box"),
    ("image", "box"),
]
ALGORITHMS = ["discrete", "quantile discrete", "ppo", "recurrent ppo", "sac", "r2d2", "reinforce"]
QUICK_CASES = {  # each space, and each algorithm that has no other test here
    ("discrete", "image", "discrete"),
    ("quantile discrete", "vector", "choices"),
    ("ppo", "dict", "masked"),
    ("ppo", "vector", "bits"),
    ("sac", "dict", "box"),
    ("reinforce", "vector", "choices"),
}


@pytest.fixture(autouse=True)
def short_check(monkeypatch):
    """The exported files are played here anyway."""
    monkeypatch.setattr("brickyard.reports.export.CHECKED_OBSERVATIONS", 10)


def applies(algorithm, actions):
    if actions == "bits":  # to a network they are choices of two
        return algorithm == "ppo"
    if algorithm == "quantile discrete":
        return actions in ("masked", "choices")
    return actions == "box" if algorithm == "sac" else actions != "box" or algorithm not in ("discrete", "r2d2")


def cue(train, algorithm, steps, expect=0, changes=None, **kwargs):
    preset, settings = tiny(algorithm)
    settings |= {f"env.kwargs.{key}": value for key, value in kwargs.items()} | (changes or {})
    return train("--env", "toy_envs:Cue", "--steps", steps, preset=preset, settings=BRIEF | settings, expect=expect)


def play_the_exported_file(policy, episodes):
    """Returns the mean score, having checked each action against the policy's."""
    session, env, total = onnxruntime.InferenceSession("policy.onnx"), policy.make_env(), 0
    for episode in range(episodes):
        (observation, info), ended = env.reset(seed=episode), False
        carried = {each.name: np.zeros((1, each.shape[1]), np.float32) for each in session.get_inputs()[1:]}
        policy.reset()
        while not ended:
            mask = info.get("action_mask")
            carried |= {} if mask is None else {"action_mask": mask[None]}
            frames = policy.card.spaces.as_array(observation)[None]
            (action,), _, *state = session.run(None, {"observations": frames} | carried)
            np.testing.assert_allclose(action, policy.act(observation, mask=mask), atol=1e-3)
            carried |= dict(zip(["state"], state, strict=False))
            observation, reward, ended, _, info = env.step(action)
            total += reward
    return total / episodes


@pytest.mark.parametrize(
    ("algorithm", "observations", "actions"),
    [
        (a, *kinds) if (a, *kinds) in QUICK_CASES else slow(a, *kinds)
        for a in ALGORITHMS
        for kinds in SPACES
        if applies(a, kinds[1])
    ],
)
def test_it_learns_resumes_evaluates_and_exports(train, cli, algorithm, observations, actions):
    steps = 500 if observations == "image" or algorithm.endswith(("discrete", "sac", "r2d2")) else 1000
    changes = {"learner.learning_rate": 0.001} if observations == "image" else {}
    folder = cue(train, algorithm, steps, changes=changes, observations=observations, actions=actions)
    cli("resume", folder, "--steps", steps + 300, "--actors", 3)
    assert json.loads(cli("eval", folder, "--json", "--episodes", 20).out)["mean"] > 2.7  # of 3; chance is at most 1.5
    cli("export", folder, "--out", "policy.onnx")
    assert play_the_exported_file(brickyard.load_policy(folder), 10) > 2.7


@pytest.mark.parametrize(
    ("algorithm", "logged"), [("recurrent ppo", "entropy"), ("sac", "temperature"), ("r2d2", "Q mean")]
)
def test_it_is_filmed_and_charted(train, cli, algorithm, logged):
    folder = cue(train, algorithm, 300, actions="box" if algorithm == "sac" else "discrete")
    cli("eval", folder, "--episodes", 2, "--video", "a.gif")
    cli("report", folder)
    assert Path("a.gif").read_bytes().startswith(b"GIF")
    assert logged in (folder / "report.html").read_text()


@pytest.mark.parametrize(("algorithm", "actions"), [("sac", "discrete"), ("sac", "unbounded"), ("r2d2", "box")])
def test_actions_that_it_cannot_take_are_refused_with_a_preset_that_can(train, algorithm, actions):
    assert not cue(train, algorithm, 300, expect=2, actions=actions).exists()
    assert "the preset ppo takes them" in train.result.err


@pytest.mark.parametrize(("actions", "preset"), [("box", "sac"), ("unbounded", "ppo"), ("bits", "discrete")])
def test_the_actions_choose_the_preset(cli, actions, preset):
    result = cli("train", "--env", "toy_envs:Cue", "--set", f"env.kwargs.actions={actions}", "--dry-run")
    assert f"is `{preset}`" in result.out + result.err


@pytest.mark.parametrize(("algorithm", "actions"), [("r2d2", "masked"), ("recurrent ppo", "box")])
def test_a_memory_recalls_a_cue_in_every_way_of_playing(train, cli, algorithm, actions):
    folder = cue(train, algorithm, 3000, delay=3, actions=actions)
    assert json.loads(cli("eval", folder, "--json").out)["mean"] > 0.9  # of 1
    cli("export", folder, "--out", "policy.onnx")
    assert play_the_exported_file(brickyard.load_policy(folder), 20) > 0.9


def test_without_a_memory_the_cue_is_lost(train, cli):
    assert json.loads(cli("eval", cue(train, "discrete", 1500, delay=3), "--json").out)["mean"] < 0.65


def test_each_row_of_a_batch_has_a_memory_of_its_own_and_q_values_leave_it_alone(train):
    policy = brickyard.load_policy(cue(train, "r2d2", 2500, delay=3))
    cues, blank = np.eye(2), np.zeros(2)
    policy.act_batch(cues)
    policy.reset([False, True])
    policy.act_batch([blank, cues[0]])
    with pytest.raises(brickyard.BadInput, match="remembers 2 episodes"):
        policy.act(blank)
    assert [policy.act_batch([blank] * 2).tolist() for _ in range(3)][1][0] == 0
    policy.reset()
    for observation in (cues[1], blank, blank):
        policy.act(observation)
    first, again = (policy.q_values(blank) for _ in range(2))
    assert first.tolist() == again.tolist() == pytest.approx([0, 1], abs=0.15)
    assert policy.act(blank, mask=[1, 0]) == 0
