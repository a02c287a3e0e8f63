"""Simulators, disks and files that misbehave."""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

import pytest
import safetensors
import safetensors.torch

import brickyard
from benchmarks.harness import Driver, assignments
from brickyard.core import stalls
from brickyard.core.errors import EnvironmentLost
from brickyard.core.stalls import calls_the_environment
from brickyard.runs import checkpoints
from brickyard.runs.checkpoints import latest_checkpoint
from brickyard.runs.folder import Request, RunFolder
from tests.helpers import QUICK

TOY = {"env.id": "toy_envs:TimeLimited-v0", "cluster.silence_seconds": 3}


def saved_steps(folder):
    return latest_checkpoint(folder / "checkpoints", print).totals.steps


@pytest.mark.parametrize(
    ("mishap", "message"), [("exits", "sys.exit(0) at " + str(Path(__file__).parents[1])), ("shape", "not (3,)")]
)
def test_an_environment_that_exits_or_changes_shape_fails_the_run_which_is_saved(train, mishap, message):
    folder = train("--steps", 9000, settings=TOY | {"env.kwargs.mishap": mishap}, expect=1)
    assert message in train.result.err
    assert RunFolder(folder).status()["state"] == "failed"
    assert saved_steps(folder) == 4 * 600


@pytest.mark.parametrize("way", ["stop", "signal"])
def test_a_step_that_hangs_is_shown_and_the_run_can_be_stopped_and_is_saved(train, way):
    folder = RunFolder(Path("run"))

    def stop_once_it_says_so():
        while "has not returned" not in (folder.status()["reason"] or ""):
            time.sleep(0.1)
        folder.send(Request(stop=True)) if way == "stop" else os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_once_it_says_so, daemon=True).start()
    train("--steps", 9000, settings=TOY | {"env.kwargs.mishap": "hangs"}, expect=1)
    assert train.result.out.count("time.sleep(1000)") == train.result.err.count("time.sleep(1000)") == 1
    assert saved_steps(folder.path) == 4 * 600


def test_a_step_that_hangs_in_native_code_ends_at_the_runs_time_limit(tmp_path):
    changes = assignments(
        QUICK | TOY | {"env.kwargs.mishap": "hangs in C", "env.kwargs.well_steps": 400, "replay.warmup_steps": 9999}
    )
    with Driver.train(
        tmp_path / "run", "cartpole", "--local", "--minutes", 0.1, *changes, cwd=Path(__file__).parents[1]
    ) as driver:
        end = driver.finish(exit_status=1, seconds=120)
    assert end["state"] == "failed"
    assert "pthread_mutex_lock" in end["reason"]
    assert saved_steps(driver.folder) == 4 * 400


def test_an_environment_that_is_slow_to_close_or_exits_there_takes_nothing_from_a_finished_run(train, monkeypatch):
    closed = []

    def close(self):
        if self.age == 500:
            closed.append(time.sleep(0 if closed else 4))
            sys.exit(3)

    monkeypatch.setattr("toy_envs.Toy.close", close)
    folder = train("--steps", 1000, "--actors", 1, settings=TOY)
    assert (RunFolder(folder).status()["state"], saved_steps(folder), len(closed)) == ("finished", 1000, 2)


def test_an_evaluation_says_where_it_waits_but_not_for_many_quick_steps(train, cli, monkeypatch):
    folder = train("--steps", 4, settings=TOY)
    monkeypatch.setattr(stalls, "STALL_SECONDS", 1.0)
    for seconds, steps in ((0.01, 4), (4, 1)):
        monkeypatch.setattr("toy_envs.Toy.step", lambda *_, s=seconds: time.sleep(s) or ([1, 1], 1, 0, 0, {}))
        said = cli("eval", folder, "--episodes", 50 if steps > 1 else 1, "--max-steps", steps).err
        assert said.count("has not returned") == said.count("time.sleep(s)") == (steps == 1)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_one_warning_and_one_error_that_says_which_checkpoint_stands(train, cli, monkeypatch):
    folder, plain = train("--steps", 200), Path.open

    def on_a_full_disk(path, mode="r", *arguments, **options):
        full = (
            mode in ("wb", "ab")
            and path.is_relative_to(folder)
            and "config" not in path.name
            and "run.json" not in path.name
        )
        return plain(Path("/dev/full") if full else path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", on_a_full_disk)
    result = cli("resume", folder, "--steps", 400, expect=1)
    assert result.out.count("No space left") == 1
    assert result.err == (
        "error: the last checkpoint cannot be written (No space left on device); "
        "checkpoint 000001, at 200 steps, stands\n"
    )
    assert checkpoints.latest_checkpoint(folder / "checkpoints", print).path.name == "000001"


@pytest.mark.parametrize("junk", [bytes(400), b"{}\n", b"[1]\n", b'{"state": "finished"}\n', b"\xff\xfe\xfd\n"])
def test_no_side_file_blocks_a_run(train, cli, junk):
    folder = train("--steps", 40)
    for name in ("status.json", "evaluations.jsonl", "events.jsonl", ".request"):
        (folder / name).write_bytes(junk)
    assert "status.json is damaged" in cli("status", folder).out
    cli("report", folder)
    cli("resume", folder, "--steps", 80)
    assert json.loads(cli("status", folder, "--json").out)["steps"] == 80


@pytest.mark.parametrize("table", ["[env]", "[replay]", "[cluster]"])
def test_a_config_that_is_cut_off_between_tables_is_named(train, cli, table):
    config = train("--steps", 40) / "config.toml"
    config.write_text(config.read_text().partition(table)[0])
    assert "config.toml is cut off" in cli("resume", config.parent, "--steps", 80, expect=2).err


@pytest.mark.filterwarnings("ignore:.*checksum")
@pytest.mark.parametrize(
    ("value", "code", "message"), [(float("nan"), 2, "not finite"), (3e38, 1, "weights are damaged")]
)
def test_damaged_weights_are_named(train, cli, value, code, message):
    path = train("--steps", 40) / "policy.safetensors"
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    tensors = safetensors.torch.load(path.read_bytes())
    tensors["head.weight"][:] = value
    safetensors.torch.save_file(tensors, path, metadata)
    assert message in cli("eval", path, expect=code).err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"network.mlp_widths = {[16_384] * 64}", "16,911,433,728 weights"),
        (f"env.kwargs.a = {'[' * 2000}{']' * 2000}", "more than 32 deep"),
        (f"env.kwargs.a = {'[' * 99}{']' * 99}", "more than 32 deep"),
        (f"[env.kwargs{'.a' * 2000}]", "more than 32 deep"),
        (f"seed = '{'x' * 10**5}'", "valid integer"),
        (f"seed = '{'x' * 5 * 10**6}'", "4 MiB"),
    ],
    ids=lambda text: text[:20],
)
def test_a_config_past_a_limit_gets_a_short_refusal(cli, text, message):
    Path("big.toml").write_text(text)
    said = cli("train", "big.toml", "--dry-run", expect=2).err
    assert message in said
    assert len(said) < 1600


def test_the_same_command_with_resume_begins_continues_and_then_does_nothing(train, cli):
    folder = train("--steps", 200, "--resume")
    assert "from checkpoint" not in train.result.out
    train("--steps", 400, "--resume")
    assert "from checkpoint 000001" in train.result.out
    assert "warning" not in train.result.out
    train("--steps", 400, "--resume", "--seed", 5)
    assert "keeps its own seed" in train.result.out
    assert "nothing to do" in train.result.out
    assert brickyard.train("cartpole", out=folder, steps=600, local=True, resume=True).status["steps"] == 600
    train("--resume", "--env", "Acrobot-v1", expect=2)
    assert "env.id is CartPole-v1, not Acrobot-v1" in train.result.err
    assert "needs --out" in cli("train", "--resume", expect=2).err


def test_an_exit_is_placed_in_the_environment_though_a_library_wraps_it():
    def exit(code):
        sys.exit(code)

    def step():
        exit(3)

    with pytest.raises(EnvironmentLost, match=rf"sys.exit\(3\) at .*:{step.__code__.co_firstlineno + 1}$"):
        calls_the_environment(step)()
