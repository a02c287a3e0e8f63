import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from hypothesis import settings

from benchmarks.harness import assignments
from brickyard.cli.app import main
from tests.helpers import QUICK

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


class Result(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has a folder and a list of live runs of its own, and can import `toy_envs`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.syspath_prepend(Path(__file__).parent)


@pytest.fixture
def cli(monkeypatch, capsys):
    """The command line, in this process."""

    def run(*arguments, expect=0):
        monkeypatch.setattr(sys, "argv", ["brickyard", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        result = Result(exit_.value.code, *capsys.readouterr())
        assert result.code == expect, result
        return result

    return run


@pytest.fixture
def train(cli, tmp_path):
    """A quick `--local` run of a preset, by default cartpole. Returns its folder."""

    def run(*arguments, out="run", preset="cartpole", settings=None, expect=0):
        changes = assignments(QUICK | (settings or {}))
        run.result = cli("train", preset, "--local", "--out", out, *changes, *arguments, expect=expect)
        return tmp_path / out

    return run


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
