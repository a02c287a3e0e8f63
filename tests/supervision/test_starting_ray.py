import re
import subprocess
import sys
import tomllib
from dataclasses import fields
from pathlib import Path

import pytest
import ray

from brickyard.cluster import connection, ray_internals
from brickyard.core.errors import RunFailed

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("failures", [2, 9])
def test_a_start_that_times_out_is_cleared_away_and_tried_again_a_few_times(monkeypatch, failures):
    daemons, said = [], []

    def start():
        if len(daemons) == failures:
            return "started"
        daemons.append(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"]))
        raise Exception("The current node timed out during startup. This could happen because...")

    monkeypatch.setattr(connection, "_init", start)
    if failures == 2:
        assert connection._init_patiently(said.append) == "started"
    else:
        with pytest.raises(RunFailed, match=r"in 4 tries \(The current node timed out during startup\)"):
            connection._init_patiently(said.append)
    assert len(said) == min(failures, 3)
    assert {daemon.wait(10) for daemon in daemons} == {-9}


def test_a_dashboard_that_cannot_start_is_explained_by_the_end_of_its_log(monkeypatch):
    def start():
        log = ["  importlib.import_module(name)\n"] * 19 + ["ModuleNotFoundError: No module named 'six'\n"]
        raise Exception("\nThe last 20 lines of dashboard.log: \n" + "\n".join(log))

    monkeypatch.setattr(connection, "_init", start)
    with pytest.raises(RunFailed, match=r"in 4 tries \(ModuleNotFoundError: No module named 'six'\)"):
        connection._init_patiently(print)


def test_a_private_name_that_ray_has_dropped_is_an_error(monkeypatch):
    monkeypatch.delattr(ray._private.worker, "print_to_stdstream")
    with (
        pytest.raises(RunFailed, match=r"has no ray._private.worker.print_to_stdstream"),
        ray_internals.without_messages_on_lost_workers(),
    ):
        pass


def test_the_autoscalers_status_has_what_we_read():
    from ray.autoscaler.v2.sdk import ClusterStatus

    assert {"pending_launches", "pending_nodes"} <= {field.name for field in fields(ClusterStatus)}


def test_the_oldest_ray_that_is_allowed_is_the_one_that_make_tests():
    [oldest] = re.findall(r"OLDEST_RAY := (.*)\.0", (ROOT / "Makefile").read_text())
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert any(need.startswith(f"ray[default]>={oldest},") for need in needs)
