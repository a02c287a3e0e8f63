import csv
import json
import os
import signal
import threading
import time
from pathlib import Path

import pytest

from benchmarks.harness import assignments
from brickyard.cli.sweep import _own_gpu
from brickyard.cli.trials import parse_values
from brickyard.reports.ranking import write_ranking
from brickyard.runs.folder import RunFolder
from tests.helpers import BRISK, QUICK

SWEEP = ("sweep", "averaged-dqn", "--local", "--out", "my sweep", "--jobs", 2, *assignments(QUICK))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("k=1,5", [1, 5]),
        (" k = 1e-3, 1_000, ", [0.001, 1000]),
        ("k=adam, rmsprop", ["adam", "rmsprop"]),
        ("k=[8,8],[16]", [[8, 8], [16]]),
        ("k=ALE/Pong-v5,mine:A-v0", ["ALE/Pong-v5", "mine:A-v0"]),
    ],
)
def test_values_as_people_type_them(text, values):
    assert parse_values(text) == ("k", values)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--vary algorithm.gamma=0.9,2", "algorithm.gamma = 2"),
        ("--vary algorithm.gamma", "key=value"),
        ("--vary algorithm.gamma=1,1.0", "values that differ"),
        ("--vary seed=1,2", "--seeds"),
        ("--seeds 1001", "from 1 to 1,000"),
    ],
)
def test_one_bad_combination_starts_nothing(cli, options, message):
    assert message in cli(*SWEEP, *options.split(), expect=2).err
    assert not Path("my sweep").exists()


def test_a_sweep_is_interrupted_goes_on_and_ends_in_a_report(cli):
    sweep = (*SWEEP, "--vary", "algorithm.averaged_targets=1,5", "--seeds", 1)
    folders = [RunFolder(Path(f"my sweep/averaged_targets={k}_seed=0")) for k in (1, 5)]

    def interrupt():
        while not all(folder.status().get("updates") for folder in folders):
            time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    assert "the same command goes on" in cli(*sweep, "--minutes", 5).out
    assert [folder.status()["state"] for folder in folders] == ["stopped"] * 2

    steps = 400 + max(folder.status()["steps"] for folder in folders)
    assert cli(*sweep, "--steps", steps).out.count("resuming") == 2
    for folder in folders:
        assert json.loads(cli("status", folder.path, "--json").out)["replay_size"] >= steps
    assert "algorithm.averaged_targets = 5" in Path("my sweep/report.html").read_text()
    assert "2 finished already" in cli(*sweep, "--steps", steps).out
    assert "was run with algorithm.n_step = 1" in cli(*sweep, "--set", "algorithm.n_step=2", expect=2).err


@pytest.mark.slow
def test_a_run_that_fails_does_not_end_the_others(cli):
    result = cli(
        *SWEEP, "--vary", "env.id=toy_envs:NanReward-v0,toy_envs:Quiz-v0", "--seeds", 1, "--steps", 2000, expect=1
    )
    assert "non-finite reward" in result.err
    assert RunFolder(Path("my sweep/id=toy_envs-Quiz-v0_seed=0")).status()["state"] == "finished"
    assert Path("my sweep/report.html").exists()


def test_a_sweep_ranks_its_settings_and_names_the_winner(cli):
    options = "--env", "user_envs:InUnits", "--vary", "env.kwargs.prize=1,10", "--seeds", 1, "--steps", 1500
    settings = BRISK | {"evaluation.at_end": True, "metrics.info_keys": ["aim.hit_rate"]}
    assert "winner: env.kwargs.prize = 10\n" in cli(*SWEEP, *options, *assignments(settings)).out
    with Path("my sweep/ranking.csv").open(encoding="utf-8-sig") as file:
        rows = [(r["rank"], r["settings"], float(r["score"]), r["info/aim.hit_rate"]) for r in csv.DictReader(file)]
    assert rows == [("1", "env.kwargs.prize = 10", 50, "1.0"), ("2", "env.kwargs.prize = 1", 5, "1.0")]


def test_a_name_in_the_ranking_is_no_formula(train):
    train("--env", "toy_envs:Quiz-v0", "--steps", 40, out="=1+1")
    write_ranking([Path("=1+1")], Path("ranking.csv"))
    assert Path("ranking.csv").read_text("utf-8-sig").splitlines()[1].startswith("1,'=1+1,1,")


def test_a_run_from_before_a_setting_existed_goes_on_once_its_value_is_repeated(train, cli):
    folder = train(
        "--steps", 40, preset="averaged-dqn", out="my sweep/seed=0", settings={"network.normalise_rewards": False}
    )
    old = (config := folder / "config.toml").read_text().replace("format = 3", "format = 1")
    config.write_text(old.replace("normalise_rewards = false\n", ""))
    assert "network.normalise_rewards = False, not True" in cli(*SWEEP, "--seeds", 1, "--steps", 80, expect=2).err
    cli(*SWEEP, "--seeds", 1, "--steps", 80, "--set", "network.normalise_rewards=false")
    assert (RunFolder(folder).status()["steps"], "normalise_rewards = false" in config.read_text()) == (80, True)


@pytest.mark.parametrize(("count", "visible", "given"), [(1, "", [None] * 3), (2, "", "010"), (2, "5,3", "535")])
def test_local_runs_take_the_gpus_in_turn(monkeypatch, count, visible, given):
    monkeypatch.setattr("torch.cuda.device_count", lambda: count)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [_own_gpu(slot).get("CUDA_VISIBLE_DEVICES") for slot in range(3)] == list(given)
