"""`status`, `scale` and `stop` on a real file system that has no block left."""

import json
import subprocess
import time
from contextlib import suppress

import pytest

from benchmarks.harness import Driver, assignments, role
from brickyard.runs.folder import Request, RunFolder
from tests.helpers import QUICK

RUNNING = {"state": "running", "solved": False, "reason": None, "name": "run", "steps": 1, "limits": {}, "workers": []}


@pytest.fixture
def disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk]
    with suppress(FileNotFoundError):
        subprocess.run(command, capture_output=True)
    if not disk.is_mount():
        pytest.skip("needs to mount a tmpfs, as root on Linux")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill(disk):
    with suppress(OSError), (disk / "filler").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def test_a_run_on_a_full_disk_scales_stops_and_says_how_it_ended(disk, tmp_path, cli):
    folder = RunFolder(disk / "run")

    def until(condition):
        deadline = time.monotonic() + 100
        while not condition(status := folder.status()):
            assert time.monotonic() < deadline and driver.process.poll() is None, driver.output
            if status.get("updates"):
                fill(disk)  # again, as the run frees a block now and then
            time.sleep(0.02)
        return status

    arguments = ["cartpole", "--local", "--actors", 1, "--minutes", 5, "--out", folder.path, *assignments(QUICK)]
    with Driver(tmp_path / "driver", "train", *arguments) as driver:
        before = until(lambda _: "No space left" in driver.output)
        fill(disk)
        assert "going to 3 actors" in cli("scale", 3, folder.path).out
        last = until(lambda status: len(role(status, "actor")) == 3 and status["steps"] > before["steps"])
        fill(disk)
        assert "the last checkpoint cannot be written" in cli("stop", folder.path, expect=1).err
        assert driver.process.wait(60) == 1
    end = json.loads(cli("status", folder.path, "--json").out)
    assert end["state"] == "failed"
    assert "No space left" in end["reason"]
    assert end["steps"] >= last["steps"]


def test_the_status_stays_true_as_the_disk_fills_and_empties(disk):
    folder = RunFolder(disk / "run")
    with folder.driving():
        fill(disk)  # even before the first status
        assert folder.status()["reason"] == "starting"
        for steps in (1000, 2, 3):
            folder.write_status(RUNNING | {"steps": steps})
            assert folder.status()["steps"] == steps
            (disk / "filler").unlink(missing_ok=True) if steps == 2 else fill(disk)
        folder.write_status(RUNNING | {"steps": 4, "workers": [{"epsilons": [0.5] * 100}] * 4000})
        assert (folder.status()["steps"], len(folder.status()["workers"])) == (4, 500)
        fill(disk)
        folder.write_status(RUNNING | {"state": "stopped", "reason": "x" * 9000})
    assert folder.status()["state"] == "stopped"
    assert sorted(path.name for path in folder.path.iterdir()) == [".lock", ".request", "status.json"]


def test_requests_that_wait_together_all_count_and_none_reaches_a_later_driver(tmp_path):
    folder = RunFolder(tmp_path / "run")
    with folder.driving():
        for request in (Request(actors=100), Request(stop=True), Request(actors=3)):
            folder.send(request)
        assert folder.take_requests() == [Request(actors=3, stop=True)]
        assert folder.take_requests() == []
        folder.send(Request(stop=True))
    with folder.driving():
        assert folder.take_requests() == []
