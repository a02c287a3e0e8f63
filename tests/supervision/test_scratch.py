import os
import subprocess
import sys
import tempfile

import pytest

from brickyard.core.scratch import clear_abandoned_scratch, scratch_folder

ABANDON = "import os, brickyard.core.scratch as s\nwith s.scratch_folder() as f: print(f.name, flush=True); os._exit(0)"


@pytest.fixture
def abandoned(tmp_path, monkeypatch):
    """A folder whose owner died without removing it."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return tmp_path / subprocess.check_output([sys.executable, "-c", ABANDON], text=True).strip()


def test_only_the_folders_of_dead_runs_are_cleared(tmp_path, abandoned):
    (users_own := tmp_path / "brickyard-results").mkdir()
    with scratch_folder() as live:
        assert abandoned.is_dir()
        clear_abandoned_scratch()
        assert set(tmp_path.glob("brickyard-*")) == {live, users_own}
    assert not live.exists()


@pytest.mark.parametrize(("name", "value"), [("os.getuid", os.getuid() + 1), ("socket.gethostname", "elsewhere")])
def test_the_folders_of_other_users_and_other_machines_stay(abandoned, monkeypatch, name, value):
    monkeypatch.setattr(name, lambda: value)
    clear_abandoned_scratch()
    assert abandoned.is_dir()
