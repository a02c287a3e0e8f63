import subprocess
import sys

import pytest

from brickyard.cluster import connection
from brickyard.core.errors import RunFailed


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
