import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import torch

from benchmarks.harness import Driver, assignments, role
from tests.helpers import CLASSICS, QUICK

no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("breakuot", "nearest is 'breakout'"),
        ("missing.toml", "cannot read missing.toml"),
        ("--env CartPol-v1", "nearest is 'CartPole-v1'"),
        ("--env nowhere:Thing-v0", "No module named 'nowhere'"),
        ("dqn --env Pendulum-v1", "needs discrete actions"),
        ("--env toy_envs:TextObservation-v0", "is a Text space"),
        ("--env toy_envs:DictObservation-v0", "does not fit its space"),
        ("reinforce --env toy_envs:ManyButtons-v0", "has Text"),
        ("reinforce --set replay.shards=2", "replay.shards must be 1"),
        ("batch-pg --set replay.capacity=19", "a step of each"),
        ("cartpole --set env.kwargs.colour=1", "unexpected keyword argument 'colour'"),
        ("cartpole --set env.kwargs=1", "is a table"),
        ("cartpole --set env.kwargs.day=2020-01-01", "must be numbers"),
        ("cartpole --set env.wrappers=['TimeLimt']", "nearest is 'TimeLimit'"),
        ("cartpole --set env.wrappers=['TimeLimit']", "cannot make gymnasium.wrappers:TimeLimit"),
        ("cartpole --set env.wrappers=[{a=1}]", "needs a name"),
        ("--set env.kwargs.mode=4", "atari.preprocess = false"),
        ("--set env.kwargs.repeat_action_probability=2", "from 0 to 1"),
        (
            "--set algorithm.name=pop",
            "should be dqn, reinforce, batch-pg, ppo, sac, xqc, r2d2, bc, offline, or your own",
        ),
        ("--set algorithm.clip_range=0.1", "unknown setting of dqn"),
        ("ppo --set algorithm.rollouts_per_update=1e5 --set algorithm.rollout_steps=1e5", "of memory is free"),
        ("cartpole --set algorithm.name=json:loads", "must be a subclass"),
        ("cartpole --set network.torso=json:loads", "json:loads fails on observations shaped (4,)"),
        ("cartpole --set network.torso=nowhere:net", "No module named 'nowhere'"),
        ("--env toy_envs:Quiz-v0 --set evaluation.videos=true", "cannot be shown"),
        ("cartpole --set start_from=nowhere", "no policy at"),
        ("--env toy_envs:WrongShape-v0", "declares observations shaped (3,)"),
        ("--set learner.learning_rat=1", "nearest is 'learner.learning_rate'"),
        ("--set gamma", "key=value"),
        ("--set algorithm.gamma=1.5", "algorithm.gamma = 1.5: should be less than or equal to 1"),
        ("--set learner.learning_rate=nan", "finite"),
        ("--set learner.optimizer=sgd", "'adam' or 'rmsprop'"),
        ("--set network.mlp_widths=[0]", "network.mlp_widths"),
        ("--minutes inf", "finite"),
        ("--actors 0", "actors.count = 0"),
        ("--actors 4000", "do not fit"),
        ("--steps 1.5", "steps = 1.5"),
        ("--seed -1", "seed = -1"),
        ("--set replay.capacity=2000", "replay.warmup_steps (5,000) is above replay.capacity (2,000)"),
        ("--set replay.capacity=10 --set replay.warmup_steps=5", "must hold a segment"),
        ("--set replay.capacity=1e11", "lower replay.capacity to"),
        ("--set replay.max_bytes=1000", "index alone"),
        ("--local --address auto", "cannot go with"),
        ("cartpole --address nonsense", "HOST:PORT"),
        pytest.param("--device cuda", "finds no GPU", marks=no_gpu),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(cli, arguments, message):
    error = cli("train", *arguments.split(), "--out", "run", expect=2).err
    assert message in error
    assert error.count("\n") == 1
    assert not Path("run").exists()


def test_a_folder_in_use_is_not_touched(train, cli):
    folder = train("--steps", 4)
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert "already holds a run" in cli("train", "--out", folder, expect=2).err
    for taken in (folder / "checkpoints", folder / "config.toml"):
        assert "not an empty folder" in cli("train", "--out", taken, expect=2).err
    assert "cannot write" in cli("train", "cartpole", "--local", "--out", folder / "run.json/x", expect=2).err
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("eval nowhere", "no policy at"),
        ("eval run --episodes 0", "evaluation.episodes"),
        ("eval run --epsilon 2", "evaluation.epsilon"),
        ("export nowhere --out a.onnx", "no policy at"),
        ("export run --out run/policy.safetensors", "ends in .onnx"),
        ("report run --out run/metrics.jsonl", "ends in .html"),
        ("report nowhere", "not a run's folder"),
        ("sweep cartpole --out run", "a single run"),
        ("resume nowhere", "not a run's folder"),
        ("status .", "not a run's folder"),
        ("status", "no run is live"),
        ("stop run", "its state is finished"),
        ("scale 3 run", "its state is finished"),
        ("scale 0 run", "from 1 to"),
    ],
)
def test_the_other_commands_refuse_bad_input(train, cli, arguments, message):
    train("--steps", 4)
    assert message in cli(*arguments.split(), expect=2).err


def test_options_alone_mean_the_default_preset(cli):
    settings = tomllib.loads(cli("--actors", 3, "--env", "Acrobot-v1", "--dry-run").out)
    assert (settings["steps"], settings["actors"]["count"], settings["network"]["torso"]) == (300_000, 3, "mlp")
    assert "stop_at_score" not in settings
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("presets", ["apex", "atari", "breakout", "cartpole", "ppo", "sac", "r2d2", *CLASSICS]),
        ("--help", ["sweep", "export"]),
        ("--version", ["brickyard"]),
    ],
)
def test_the_light_commands_import_neither_torch_nor_ray(command, words):
    blocked = "import sys; sys.modules.update(torch=None, ray=None); from brickyard.cli.app import main; main()"
    lines = subprocess.check_output([sys.executable, "-c", blocked, command], text=True).splitlines()
    assert set(words) <= {line.split()[0] for line in lines if line.strip()}


def test_a_local_run_is_found_scaled_and_seen_to_be_lost(cli, tmp_path):
    with Driver.train(tmp_path / "run", "cartpole", "--local", "--minutes", 5, *assignments(QUICK)) as driver:
        driver.until_learning(actors=2)
        cli("scale", 3)
        driver.until(lambda status: len(role(status, "actor")) == 3)
        assert "actor-2" in cli("status").out
    assert json.loads(cli("status", "run", "--json").out)["state"] == "lost"
    assert "no checkpoint" in cli("resume", "run", "--steps", 60).out
    assert json.loads(cli("status", "run", "--json").out)["actors_wanted"] == 3
