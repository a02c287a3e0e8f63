"""Recording logs, learning from them alone, and going on from them by play."""

import json
import shutil
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import pytest
import torch
from minari.data_collector import EpisodeBuffer

import brickyard
from brickyard.algorithms.offline import advantage_weights, expectile_loss
from brickyard.core.settings import NO_SIMULATOR
from brickyard.runs.logs import read_evaluations
from brickyard.training import logs_at_start
from brickyard.training.planning import plan_new_run
from tests.helpers import BREAKOUT, QUICK, slow, spec_for, tiny, unpacked
from tests.log_envs import Gate

pytestmark = pytest.mark.filterwarnings("ignore:`.*` is set to None", "ignore:env_spec is None", "ignore:.*`env`")
FORKS = "log_envs:Forks"
SMALL = {"network.mlp_widths": [32], "learner.threads": 1, "evaluation.episodes": 20}


@pytest.fixture(autouse=True)
def own_datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def record(rule, episodes=100, env=FORKS):
    settings = {"env.kwargs.continuous": True} if rule.endswith(("slider", "far")) else {}
    return brickyard.record(f"log_envs:{rule}", env=env, episodes=episodes, out="logs", settings=settings)


def by_minari(episodes, **about):
    """A dataset that Minari writes. Each episode has its rewards, and whether it terminates."""
    buffers = [
        EpisodeBuffer(
            observations=np.arange(4 * len(rewards) + 4, dtype="f4").reshape(-1, 4) // 4,
            actions=np.arange(len(rewards)) % 2,
            rewards=rewards,
            terminations=[False] * (len(rewards) - 1) + [terminates],
            truncations=[False] * len(rewards),
        )
        for rewards, terminates in episodes
    ]
    pole = gymnasium.make("CartPole-v1")
    about = about or {"observation_space": pole.observation_space, "action_space": pole.action_space}
    minari.create_dataset_from_buffers("own/logs-v0", buffers, **about)
    return minari.storage.get_dataset_path("own/logs-v0")


def test_a_recording_is_a_dataset_that_minari_reads_and_that_replays(cli, train):
    run = train("--steps", 200)
    assert "in 3 episodes" in cli("record", run, "--episodes", 3, "--epsilon", 0.5, "--out", "logs/pole").out
    dataset = minari.MinariDataset("logs/pole/data")
    env = dataset.recover_environment()
    for episode, about in zip(dataset, dataset.storage.get_episode_metadata(range(3)), strict=True):
        seen = [env.reset(seed=about["seed"])[0], *(env.step(action)[0] for action in episode.actions)]
        assert np.array_equal(seen, episode.observations) and episode.terminations[-1]
    assert "exists already" in cli("record", run, "--episodes", 1, "--out", "logs/pole", expect=2).err
    assert "needs --env" in cli("record", "log_envs:right", "--episodes", 1, "--out", "new", expect=2).err
    assert (
        "is no action"
        in cli("record", "log_envs:too_far", "--env", FORKS, "--episodes", 9, "--out", "new", expect=2).err
    )
    assert sorted(path.name for path in Path().iterdir() if "new" in path.name) == []


def test_logs_become_n_step_returns_by_hand():
    by_minari([([1, 2, 4], True), ([8, 16], False)])
    settings = {"data": "own/logs-v0", "algorithm.n_step": 2, "algorithm.gamma": 0.5}
    spec = spec_for("CartPole-v1", settings, "discrete")
    steps = unpacked(logs_at_start.read_logs(spec, print)[0], spec).steps
    found = zip(steps["frame"][:, 0], steps["next_frame"][:, 0], steps["reward"], steps["discount"], strict=True)
    assert list(found) == [(0, 2, 2, 0.25), (1, 3, 4, 0), (2, 3, 4, 0), (0, 2, 16, 0.25), (1, 2, 16, 0.5)]


def test_the_mathematics_of_iql_by_hand():
    assert expectile_loss(torch.tensor([2.0, -1]), 0.75).item() == (0.75 * 4 + 0.25 * 1) / 2
    weights = advantage_weights(torch.tensor([100.0, 300]), np.log(2))
    assert weights.tolist() == pytest.approx([0.4, 1.6])


@pytest.mark.parametrize("rule", ["mostly_wrong", "mostly_wrong_slider"])
def test_bc_clones_a_bad_rule_and_offline_improves_on_it(rule):
    assert record(rule, 600)["mean"] == pytest.approx(0.4**3, abs=0.03)
    runs = [brickyard.train(name, data="logs", updates=830, out=name, settings=SMALL) for name in ("bc", "offline")]
    assert [run.status["evaluation"] for run in runs] == [0, 1]
    assert [runs[0].status[key] for key in ("state", "steps", "updates", "actors")] == ["finished", 0, 830, 0]
    assert brickyard.resume(runs[0], updates=900).status["updates"] == 900
    assert brickyard.train(data="logs", updates=900, out="offline", resume=True).status["updates"] == 900


@pytest.mark.parametrize("preset", ["bc", slow("offline")])
def test_nested_actions_with_masks_are_recorded_and_cloned(preset):
    masked = {"env.kwargs.masked": True}
    assert (
        brickyard.record("log_envs:valve", env="goal_envs:Valve", episodes=20, out="logs", settings=masked)["mean"]
        == 10
    )
    assert brickyard.train(preset, data="logs", updates=600, settings=SMALL).status["evaluation"] > 9.8


@pytest.mark.slow
def test_an_atari_game_is_recorded_and_cloned(train):
    run = train("--steps", 1, preset="breakout")
    brickyard.record(run, episodes=1, max_steps=40, out="logs")
    clone = brickyard.train("bc", data="logs", updates=30, settings={"evaluation.at_end": False}).policy
    episode = minari.MinariDataset("logs/data")[0]
    assert (clone.card.env.id, clone.card.spaces.stack) == (BREAKOUT, 4)
    assert (clone.act_batch(episode.observations[:-1]) == episode.actions).mean() > 0.8


def test_with_no_environment_it_reports_the_error_on_held_out_episodes(cli):
    by_minari([([1] * 4, True)] * 20)
    output = cli("train", "bc", "--data", "own/logs-v0", "--updates", 600, "--out", "run").out
    assert "72 steps in 18 episodes; 8 more steps are held out" in output
    assert "error 0 on held-out episodes, which is no score" in output.splitlines()[-1]
    assert "a score needs an environment" in cli("eval", "run", expect=2).err
    assert json.loads(cli("eval", "run", "--env", "CartPole-v1", "--json").out)["mean"] >= 8
    assert "give --env" in cli("train", "discrete", "--data", "own/logs-v0", expect=2).err
    cli("report", "run")
    cli("export", "run/policy.safetensors", "--out", "clone.onnx")


def test_a_dataset_of_minaris_names_its_environment_but_cannot_name_any_function(cli):
    folder = by_minari([([1] * 4, True)] * 3, env=gymnasium.make("CartPole-v1", sutton_barto_reward=True))
    text = cli("train", "--data", folder, "--dry-run").out
    assert all(part in text for part in ('id = "CartPole-v1"', "sutton_barto_reward = true", "`offline`"))
    metadata = json.loads((file := folder / "data/metadata.json").read_text())
    for name, kwargs in (("os:mkdir", {"path": "made"}), ("numpy:save", {"file": "made", "arr": 1})):
        file.write_text(
            json.dumps(
                metadata | {"brickyard_env": {"id": name, "kwargs": kwargs, "wrappers": [], "action_masks": True}}
            )
        )
        assert "there is no environment to evaluate on" in cli("train", "--data", folder, "--dry-run").out
    assert not list(Path().glob("made*"))


def overwrite(name, value):
    def harm(folder):
        with h5py.File(folder / "main_data.hdf5", "a") as file:
            file[f"episode_1/{name}"][0] = value

    return harm


def claim_steps(count):
    def harm(folder):
        metadata = json.loads((folder / "metadata.json").read_text())
        (folder / "metadata.json").write_text(json.dumps(metadata | {"total_steps": count}))

    return harm


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (overwrite("rewards", np.nan), "damaged: ValueError: in episode 1: a reward is not finite"),
        (overwrite("observations", np.inf), "in episode 1: an observation is not finite, at step 0"),
        (overwrite("actions", 2), "in episode 1: the action [2.0] is outside its space"),
        (overwrite("terminations", True), "in episode 1: it ends before its last step"),
        (lambda folder: (folder / "main_data.hdf5").write_bytes(b"half a file"), "is damaged"),
        (lambda folder: (folder / "metadata.json").write_text("{"), "is damaged"),
        (claim_steps(10), "its episodes have 9 steps, and its metadata says 10"),
        (claim_steps(10**12), "too large for memory"),
        (shutil.rmtree, "neither a Minari dataset's folder"),
    ],
)
def test_a_bad_dataset_is_refused_before_anything_is_written(cli, harm, cause):
    record("right", 3)
    harm(Path("logs/data"))
    assert cause in cli("train", "bc", "--data", "logs", "--out", "run", expect=2).err
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("bc", "needs --data"),
        ("bc --data logs --env CartPole-v1", "does not fit CartPole-v1"),
        ("bc --data logs --steps 100", "--updates or --minutes"),
        ("bc --data logs --address 127.0.0.1:1", "drop --address"),
        ("r2d2 --data logs", "cannot learn from logs"),
    ],
)
def test_what_cannot_work_is_refused_by_name(cli, arguments, cause):
    record("right", 3)
    assert cause in cli("train", *arguments.split(), "--dry-run", expect=2).err


def test_actions_beyond_their_bounds_are_clipped_and_counted(cli):
    record("too_far", 5)
    assert (
        "15 logged steps have an action beyond its bounds" in cli("train", "bc", "--data", "logs", "--updates", 1).out
    )


@pytest.mark.parametrize(
    ("preset", "start"),
    [
        ("discrete", "data"),
        ("ppo", "data"),
        ("sac", "data"),
        ("ppo", "clone"),
        ("discrete", "clone"),
        slow("sac", "clone"),
    ],
)
def test_play_begins_as_good_as_the_logs_and_stays_so(monkeypatch, preset, start):
    monkeypatch.setattr(logs_at_start, "CLONE_STEPS", 500)
    for algorithm in (brickyard.DQN, brickyard.SAC):
        monkeypatch.setattr(algorithm, "pretraining_updates", 500)
    record("right_slider" if preset == "sac" else "right")
    given = {"data": "logs"}
    if start == "clone":
        given = {"start_from": brickyard.train("bc", data="logs", updates=300, out="clone", settings=SMALL)}
    settings = QUICK | tiny(preset)[1] | {"env.kwargs.continuous": preset == "sac", "evaluation.at_end": True}
    run = brickyard.train(preset, env=FORKS, steps=800, local=True, out="run", settings=settings, **given)
    first = [float(line.split(",")[1]) for line in (run.path / "episodes.csv").read_text().splitlines()[1:31]]
    assert np.mean(first) > 0.5  # random play has 1/8
    brickyard.resume(run, steps=1000)
    assert [line["mean"] for line in read_evaluations(run.path)] == [1, 1]


def test_the_end_of_one_long_episode_is_held_out():
    by_minari([([1] * 50, True)])
    spec = plan_new_run("offline", {"data": "own/logs-v0", "algorithm.n_step": 1}).spec
    logs, held_out = logs_at_start.read_logs(spec, print)
    steps = unpacked(logs, spec).steps
    assert (steps["frame"][:, 0].tolist(), steps["discount"].all()) == (list(range(45)), True)
    assert held_out.observations[:, 0].tolist() == list(range(45, 50))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"id": "Hopper-v3", "max_episode_steps": 1000}, NO_SIMULATOR),  # which is registered, and cannot be made
        ({"max_episode_steps": None}, NO_SIMULATOR),
        ({}, "CartPole-v1"),
    ],
)
def test_only_an_environment_that_can_be_made_as_it_was_is_used(change, expected):
    folder = by_minari(
        [([1] * 4, True)], env=gymnasium.wrappers.ClipReward(gymnasium.make("CartPole-v1"), max_reward=0.5)
    )
    metadata = json.loads((file := folder / "data/metadata.json").read_text())
    file.write_text(json.dumps(metadata | {"env_spec": json.dumps(json.loads(metadata["env_spec"]) | change)}))
    env = plan_new_run("bc", {"data": str(folder)}).spec.settings.env
    assert (env.id, len(env.wrappers)) == (expected, expected != NO_SIMULATOR)


def test_masks_are_kept_to_in_a_recording_and_a_clone_takes_them_from_anywhere():
    with pytest.raises(brickyard.BadInput, match=r"forbids the action 0; env\.action_masks = false"):
        brickyard.record(lambda _: 0, env=Gate, episodes=1, out="logs")
    brickyard.record(lambda _: 0, env="log_envs:Gate", episodes=1, out="free", settings={"env.action_masks": False})
    assert brickyard.train("bc", data="free", updates=50, settings=SMALL).status["evaluation"] == 0
    brickyard.record(lambda _: 1, env=lambda: Gate(), episodes=20, out="logs")
    run = brickyard.train("bc", data="logs", updates=1, settings=SMALL | {"evaluation.env.id": "log_envs:Gate"})
    assert (run.policy.card.env.id, run.status["evaluation"]) == (NO_SIMULATOR, 1)
