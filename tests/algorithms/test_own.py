"""Algorithms of a user's own, from the smallest subclass to a whole new one."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import brickyard
from brickyard.algorithms import ppo
from brickyard.core.messages import Standing
from brickyard.runs.logs import read_lines
from tests.helpers import hand_in, play_an_update, request, roles_for, slow, spec_for, take_step, unpacked

QUIZ = ("--env", "toy_envs:Quiz-v0")


def own(name, **settings):
    return {"algorithm.name": f"own_algorithms:{name}", "learner.learning_rate": 0.01, **settings}


def scores(folder):
    return [float(row.split(",")[1]) for row in (folder / "episodes.csv").read_text().splitlines()[1:]]


@pytest.mark.parametrize(
    ("name", "preset"),
    [("Contrary", "cartpole"), slow("Projected", "cartpole"), slow("Mirrored", "reinforce"), ("Bandit", "cartpole")],
)
def test_actors_eval_and_export_all_play_the_network_that_learns(train, cli, name, preset):
    folder = train(*QUIZ, "--steps", 1500, preset=preset, settings=own(name))
    assert np.mean(scores(folder)[-200:]) > 0.85
    assert json.loads(cli("eval", folder, "--json").out)["mean"] == 1
    cli("export", folder, "--out", "p.onnx")
    [actions] = onnxruntime.InferenceSession("p.onnx").run(["actions"], {"observations": np.eye(3, dtype=np.float32)})
    assert actions.tolist() == [5, 6, 7]
    with pytest.raises(brickyard.BadInput, match="trust=True"):
        brickyard.load_policy(folder / "policy.safetensors")
    cli("resume", folder, "--steps", 1700)
    assert np.mean(scores(folder)[-200:]) > 0.85


def test_the_target_follows_a_replaced_online_network():
    algorithm = roles_for(spec_for(QUIZ[1], own("Contrary")))[0].algorithm
    torch.testing.assert_close(algorithm.target(torch.eye(3)), algorithm.online(torch.eye(3)))


def test_a_subclass_that_leaves_the_policy_alone_is_not_needed_to_play_it(train):
    folder = train(*QUIZ, "--steps", 3000, settings=own("Extended"))
    assert read_lines(folder / "metrics.jsonl")[-1]["added"] > 0.3
    assert brickyard.load_policy(folder / "policy.safetensors").act([0, 0, 1]) == 7


@pytest.mark.parametrize("averaged_targets", [1, 3])
def test_first_priorities_are_those_that_the_learner_would_give(averaged_targets):
    settings = {"algorithm.gap_increase": 0.5, "algorithm.averaged_targets": averaged_targets}
    settings |= {"actors.envs": 1, "actors.chunk_steps": 16, "network.head_scale": 1, "env.kwargs.ending": 0}
    settings |= {"env.kwargs.max_episode_steps": 99, "learner.batch_size": 16, "learner.batches_per_request": 1}
    spec = spec_for("toy_envs:NoiseVector-v0", settings | {"learner.average_updates": 0})
    learner, server, actor = roles_for(spec)
    online = learner.algorithm.online
    online.observe(255 * torch.rand(100, 5), torch.full((100,), 3.0), torch.zeros(100))
    online.torso[0].normaliser.count.fill_(1e12), online.value_scale.products.mul_(1e12)  # so that they stay
    other = {key: torch.randn_like(value) / 50 for key, value in online.named_parameters()}
    learner.algorithm.start_from(online.state_dict() | other)  # not the weights that the actor was built with
    actor.load_weights(learner.version, learner.weights())
    while not actor.outbox_steps:
        take_step(actor, 1)
    segment = unpacked(message := actor.take_message(), spec)
    server.insert(message, None)
    learner.accept(learner.unpack([server.sample(request())], np.random.default_rng(0)))
    while not learner.needs_data:
        updates = learner.step()
    assert len(set(updates[0].keys.tolist())) > 10
    np.testing.assert_allclose(segment.priorities[updates[0].keys], updates[0].priorities, rtol=1e-4)


@pytest.mark.parametrize("name", ["Extended", "Optimistic", "Bandit"])
def test_an_actor_does_not_guess_the_errors_of_a_loss_that_it_does_not_know(name):
    spec = spec_for(QUIZ[1], own(name, **{"actors.envs": 1}))
    actor = roles_for(spec)[2]
    take_step(actor, 1)
    actor.flush()
    assert unpacked(actor.take_message(), spec).priorities is None


def test_a_copy_of_a_built_in_algorithm_trains_just_the_same(train):
    shutil.copy(ppo.__file__, "copied.py")
    settings = {"algorithm.rollout_steps": 8, "learner.trace": False}  # a copy is never traced, and rounds otherwise
    a, b = (
        train("--steps", 400, preset="ppo", out=name[:3], settings=settings | {"algorithm.name": name})
        for name in ("ppo", "copied:PPO")
    )
    assert read_lines(a / "metrics.jsonl")[-1]["updates"] == 3
    state = "checkpoints/000001/learner.safetensors"
    assert (a / state).read_bytes() == (b / state).read_bytes()


def test_its_own_settings_are_checked_stored_and_held_fixed(train, cli):
    for settings, message in [
        ({"algorithm.optimism": -1}, "algorithm.optimism = -1: should be greater"),
        ({"algorithm.optimism": True}, "not a switch"),
        ({"algorithm.optimsm": 1}, "nearest is 'algorithm.optimism'"),
        ({"algorithm.n_step": 1}, "unknown setting"),
    ]:
        train(*QUIZ, settings=own("Bandit", **settings), expect=2)
        assert message in train.result.err
    folder = train(
        *QUIZ, "--steps", 1000, settings=own("Bandit", **{"algorithm.optimism": 2, "learner.average_updates": 0})
    )
    assert brickyard.load_policy(folder).q_values([1, 0, 0]) == pytest.approx([3, 2, 2], abs=0.01)
    (config := folder / "config.toml").write_text(config.read_text().replace("optimism = 2.0", "optimism = 3.0"))
    assert "algorithm.optimism cannot change" in cli("resume", folder, "--steps", 2000, expect=2).err


def test_a_policys_memory_lasts_for_an_episode_and_travels_with_its_rollouts(train, cli):
    settings = own("Counter", **{"actors.envs": 1, "actors.chunk_steps": 2})
    data = play_an_update(spec_for("toy_envs:Corridor-v0", settings))[1].decode(0)
    assert data.columns["count"].tolist() == [0, 1, 2] * 5
    assert data.states.tolist() == [[0], [2], [1]]
    assert data.ended.nonzero().ravel().tolist() == [2, 5, 8, 11, 14]
    assert data.last.nonzero().ravel().tolist() == [2, 4, 5, 8, 9, 11, 14]

    folder = train("--env", "toy_envs:Corridor-v0", "--steps", 60, settings=settings)
    assert json.loads(cli("eval", folder, "--json").out)["mean"] == 1
    policy = brickyard.load_policy(folder)
    first = policy.act(0)
    policy.reset()
    assert [first, *map(policy.act, [0, 0, 0])] == [1, 1, 0, 1]
    assert "memory" in cli("export", folder, "--out", "p.onnx", expect=2).err


def test_a_rollout_that_is_void_is_dropped_and_its_episode_goes_on():
    _, server, actor = roles_for(spec_for("toy_envs:Corridor-v0", own("Counter", **{"actors.envs": 1})))
    take_step(actor, 0)
    actor.hold(None)
    hand_in(actor, server)
    for _ in range(5):
        take_step(actor, 0)
    assert actor.report().episodes["length"].tolist() == [3, 3]
    assert actor.outbox_steps == 5


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("class A(brickyard.Algorithm): pass", "needs data_spec()"),
        ("A = own_algorithms.ExtraState", "_extra_state in its state_dict"),
        ("class A(brickyard.PPO):\n def data_spec(self): return brickyard.Rollouts(0, 8)", "count must be"),
        ("class A(brickyard.DQN):\n def make_policy(self): return self.online", "make_policy() a Policy"),
        (
            "class A(brickyard.DQN):\n def make_policy(s): return brickyard.EpsilonGreedy(torch.nn.Linear(4, 2), 0)",
            "nothing would train it",
        ),
    ],
)
def test_an_algorithm_that_cannot_work_is_refused_before_the_run(cli, source, message, tmp_path):
    Path(f"{tmp_path.name}.py").write_text(f"import brickyard, own_algorithms, torch\n{source}\n")
    assert message in cli("train", "cartpole", f"--set=algorithm.name={tmp_path.name}:A", "--dry-run", expect=2).err


def test_an_epsilon_greedy_policy_plays_fewer_rollouts_than_it_has_copies_and_cannot_spoil_them():
    spec = spec_for("CartPole-v1", own("OnPolicyQ", **{"actors.envs": 5}))
    actor = roles_for(spec)[2]
    actor.stand(Standing(0, 1, 0, 0))
    for _ in range(3):
        actor.step()
    frames = unpacked(actor.take_message(), spec).steps["frame"]
    assert frames.shape == (6, 4)
    assert np.abs(frames).max() < 5
