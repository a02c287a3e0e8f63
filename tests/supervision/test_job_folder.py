"""A run whose working folder is one that Ray has unpacked for a job, and will delete."""

import shutil
from pathlib import Path

import pytest

import brickyard
from tests.helpers import QUICK


@pytest.fixture(autouse=True)
def in_a_job(tmp_path, monkeypatch, isolated):
    (folder := tmp_path / "session/runtime_resources/working_dir_files/_ray_pkg_1").mkdir(parents=True)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.mark.parametrize("command", ["train", "sweep"])
def test_a_folder_in_it_is_refused_before_anything_is_written(cli, command):
    assert "which Ray deletes" in cli(command, "cartpole", "--local", "--out", "mine", expect=2).err
    assert list(Path().iterdir()) == []


def test_the_default_folder_is_outside_it_and_a_copy_inside_is_not_resumed(tmp_path, cli):
    run = brickyard.train("cartpole", local=True, steps=10, settings=QUICK)
    assert run.path.parent == tmp_path / "brickyard-runs"
    shutil.copytree(run, "uploaded")
    assert "which Ray deletes" in cli("resume", "uploaded", "--steps", 20, expect=2).err
