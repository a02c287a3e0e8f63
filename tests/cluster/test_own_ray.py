"""Runs that start a Ray of their own."""

import ipaddress
import os
import signal
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import ray

import brickyard
from benchmarks import harness
from benchmarks.harness import Driver, assignments, role, survivors
from tests.helpers import QUICK, slow

pytestmark = pytest.mark.ray
FORKS = sys.platform == "linux" and ray.__version__ >= "2.61"


@pytest.fixture
def scratch(monkeypatch):
    """Lists the temporary folders of the runs that the test starts. The path is short enough for Ray's sockets."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("TMPDIR", folder)
        yield lambda: list(Path(folder).glob("brickyard-*"))


def listening_addresses(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            for connection in process.net_connections("inet"):
                if connection.status == psutil.CONN_LISTEN:
                    yield ipaddress.ip_address(connection.laddr.ip.removeprefix("::ffff:"))


def test_breakout_trains_on_a_private_ray_and_ctrl_c_saves_and_cleans_up(tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_AUTH_MODE", raising=False)
    settings = {key: value for key, value in QUICK.items() if key != "learner.threads"}
    with Driver.train(tmp_path / "run", "breakout", *assignments(settings)) as driver:
        driver.until_learning(actors=2)
        status = driver.until(lambda status: status["dashboard_url"])
        family = driver.descendants()
        assert status["dashboard_url"].startswith("http://127.0.0.1:")
        assert status["dashboard_url"] in driver.output
        with pytest.raises(urllib.error.HTTPError, match="401"):  # without the token
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{status['dashboard_url']}/api/jobs/")
        assert not any("log_monitor.py" in part for process in family for part in process.cmdline()[:3])
        addresses = set(listening_addresses(family))
        assert addresses
        assert all(address.is_loopback for address in addresses)
        # By its script alone: on Python 3.13 its children repeat its arguments after their own.
        [head] = [p.environ() for p in family if any(part.endswith("dashboard.py") for part in p.cmdline()[:2])]
        assert head["RAY_USAGE_STATS_ENABLED"] == "0"
        assert head["HOME"] != os.environ["HOME"]
        assert Path(head["HOME"], "ray_bootstrap_config.yaml").exists()  # so it asks no cloud where it is

        os.killpg(driver.process.pid, signal.SIGINT)  # as a terminal does
        end = driver.finish()
    assert survivors(family, seconds=0) == []
    assert (end["state"], end["replay_size"]) == ("stopped", end["steps"])
    assert "the learner runs on" in driver.output
    assert "Traceback" not in driver.output
    policy = brickyard.load_policy(driver.folder)
    assert policy.card.steps == end["steps"]
    assert policy.act(np.zeros((4, 84, 84))) in range(4)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_more_actors_than_allotted_cpus_work_and_a_killed_driver_takes_ray_with_it(users_folder, scratch):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])  # as `taskset` does
    try:
        changes = assignments(QUICK | {"cluster.dashboard": False})
        driver = Driver.train(users_folder / "run", "cartpole", "--env", "mine:Quiz-v0", "--minutes", 5, *changes)
    finally:
        os.sched_setaffinity(0, allowed)
    with driver:
        status = driver.until_learning(actors=2)
        family = driver.descendants()
        assert "2 actors share 1 CPU" in driver.output
        assert status["hardware"].startswith(("cpu (1 thread)", "cuda"))
        [raylet] = [process for process in family if process.name() == "raylet"]
        assert "CPU,1" in " ".join(raylet.cmdline())
        actor = psutil.Process(role(status, "actor")[0]["pid"])
        assert Path(actor.cwd()) == users_folder
        assert ("brickyard.cluster.fork_server" in actor.parent().cmdline()) == FORKS
        # Ray's two agents spend another minute trying to report the death, and then go too.
        family = [process for process in family if not process.name().endswith("Agent")]
    assert survivors(family, seconds=60) == []
    assert driver.status()["state"] == "lost"
    assert len(scratch()) == 1 + FORKS
    harness.brickyard("train", "cartpole", "--local", "--steps", 10, *changes)
    assert scratch() == []


@pytest.mark.parametrize("daemon", ["gcs_server", "raylet"])
def test_sigterm_while_ray_starts_exits_with_143_and_leaves_nothing(tmp_path, scratch, daemon):
    with Driver.train(tmp_path / "run", "cartpole") as driver:
        family, started = set(), False
        while driver.process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family.update(driver.descendants())
                if started or (started := any(process.name() == daemon for process in driver.descendants())):
                    driver.process.terminate()  # again and again, which must not break off the cleaning up
            time.sleep(0.02)
    assert driver.process.returncode in (143, -signal.SIGTERM)  # the second, if one came after the cleaning up
    assert driver.output == "starting Ray\n"
    assert (survivors(list(family), seconds=0), scratch(), driver.folder.exists()) == ([], [], False)


def test_sigterm_is_still_ours_once_ray_has_started():
    """Ray's handlers would print a stack and abort the driver 3 s later."""
    script = """if True:
        import os, signal, time
        from brickyard.api.start_signals import StartSignals
        from brickyard.cluster.connection import own_ray

        with StartSignals() as start:
            signal.signal(signal.SIGTERM, start.handle)
            with own_ray(1, 0, dashboard=False):
                try:
                    os.kill(os.getpid(), signal.SIGTERM)
                    time.sleep(60)
                except KeyboardInterrupt:
                    print("swallowed")
                start.finish()
    """
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout, ended.stderr) == (143, "swallowed\n", "")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere Ray must share the group")
def test_python_may_have_a_space_in_its_path_the_fork_server_may_die_and_sigterm_checkpoints(tmp_path, monkeypatch):
    (tmp_path / "my é").symlink_to(sys.prefix)
    python = tmp_path / "my é" / Path(sys.executable).relative_to(sys.prefix)
    monkeypatch.setattr(harness, "LAUNCH", [str(python), *harness.LAUNCH[1:]])
    changes = assignments(QUICK | {"cluster.dashboard": False})
    with Driver.train(tmp_path / "run", "cartpole", "--actors", 1, "--minutes", 5, *changes) as driver:
        actor = psutil.Process(role(driver.until_learning(actors=1), "actor")[0]["pid"])
        if FORKS:
            actor.parent().kill()  # the fork server, so Ray must start the replacement itself
        actor.kill()
        status = driver.until(lambda status: any(worker["restarts"] for worker in role(status, "actor")))
        assert psutil.Process(role(status, "actor")[0]["pid"]).parent().name() == "raylet"
        os.killpg(driver.process.pid, signal.SIGTERM)  # as `timeout` does
        end = driver.finish()
    assert (end["state"], end["restarts"]) == ("stopped", 1)
    assert ("the fork server has ended" in driver.output) == FORKS
    assert driver.events("checkpoint")[-1]["steps"] == end["steps"]


WITH_A_GPU = """
import os, pathlib, sys, gymnasium, torch, brickyard

def note(who):
    if os.getpid() != DRIVER:
        pathlib.Path(f"{who} sees {os.environ.get('CUDA_VISIBLE_DEVICES')}.").touch()

def make():
    note("evaluation" if "eval" in sys.argv else "actor")
    return gymnasium.make("CartPole-v1")

def torso(shape):
    if "Learner" in " ".join(__import__("psutil").Process().cmdline()):
        note("learner")
    return torch.nn.Linear(*shape, 8)

DRIVER = int(os.environ.setdefault("DRIVER", str(os.getpid())))
if __name__ == "__main__":
    torch.cuda.device_count = lambda: 1
    brickyard.train("cartpole", env="script:make", actors=1, steps=500, device=sys.argv[1], settings=eval(sys.argv[2]))
    print(os.environ["CUDA_VISIBLE_DEVICES"])
"""


@pytest.mark.parametrize(
    ("device", "hide", "learner", "others"),
    [("auto", True, "7", ""), slow("cpu", True, "", ""), slow("cpu", False, "7", "7")],
)
def test_only_a_worker_that_holds_a_gpu_sees_one(monkeypatch, device, hide, learner, others):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")  # a make-believe one
    Path("script.py").write_text(WITH_A_GPU)
    evaluation = {"evaluation.every_steps": 400, "evaluation.periodic_episodes": 1}
    changes = (
        QUICK | evaluation | {"network.torso": "script:torso", "cluster.dashboard": False, "cluster.hide_gpus": hide}
    )
    said = subprocess.check_output([sys.executable, "script.py", device, repr(changes)], text=True)
    seen = {path.name for path in Path().glob("* sees *")}
    assert seen == {f"learner sees {learner}.", f"actor sees {others}.", f"evaluation sees {others}."}
    assert said.splitlines()[-1] == "7"  # the script keeps it


def test_sigterm_before_ray_starts_leaves_no_fork_server(tmp_path, scratch):
    (tmp_path / "slow.py").write_text("import pathlib, time\npathlib.Path('begun').touch()\ntime.sleep(60)\n")
    with Driver.train(tmp_path / "run", "cartpole", "--env", "slow:Env", cwd=tmp_path) as driver:
        while not (tmp_path / "begun").exists():
            assert driver.process.poll() is None
            time.sleep(0.05)
        family = driver.descendants()
        driver.process.terminate()
        assert driver.process.wait(30) == 143
    assert (survivors(family, seconds=0), scratch()) == ([], [])
