"""Evaluating on another variant of the environment, curricula, and changing settings in a resume."""

import csv
import json
import tomllib
from functools import partial

import pytest

import brickyard
from brickyard.runs.logs import read_evaluations
from tests.goal_envs import Level

LEVEL = "--env", "goal_envs:Level"


def test_a_curriculum_knows_the_progress_from_its_first_episode_and_after_a_resume(train, cli):
    folder = train(*LEVEL, "--steps", 400, preset="discrete")
    cli("resume", folder, "--steps", 800)
    rows = [(int(row["steps"]), float(row["score"])) for row in csv.DictReader((folder / "episodes.csv").open())]
    assert [score for _, score in rows] == pytest.approx(
        [steps / (4 if steps <= 400 else 8) for steps, _ in rows], abs=2.1
    )
    assert min(score for _, score in rows) == 0
    assert brickyard.evaluate(folder)["mean"] == 100


def test_evaluations_use_their_own_variant_and_eval_can_name_another(train, cli):
    settings = {"env.kwargs.prize": 1, "evaluation.env.kwargs.prize": 2, "evaluation.at_end": True}
    folder = train(*LEVEL, "--steps", 300, preset="discrete", settings=settings | {"evaluation.every_steps": 200})
    assert [line["mean"] for line in read_evaluations(folder)] == [102, 102]
    assert brickyard.evaluate(folder)["protocol"]["env_kwargs"] == {"prize": 2}
    assert json.loads(cli("eval", folder, *LEVEL, "--set", "env.kwargs.prize=3", "--json").out)["mean"] == 103
    assert brickyard.evaluate(folder, settings={"env": {"kwargs": {"prize": 4}}, "evaluation.episodes": 1})[
        "scores"
    ] == [104]
    assert "the policy is for" in cli("eval", folder, "--set", "env.kwargs.actions=3", expect=2).err
    assert brickyard.evaluate(folder, env=partial(Level, prize=5))["mean"] == 105
    cli("resume", folder, "--steps", 320, "--set", "evaluation.env.kwargs.prize=-50")
    assert brickyard.load_policy(folder / "best.safetensors").card.steps == 320
    assert "not learner.batch_size" in cli("eval", folder, "--set", "learner.batch_size=2", expect=2).err


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("kwargs.actions=3", "evaluation.env has"),
        ("kwrags.prize=3", "kwrags"),
        ("kwargs.year=3", "year"),
        ("id=No-v0", "No-v0"),
    ],
)
def test_a_variant_that_cannot_work_is_refused_at_the_start(cli, setting, cause):
    assert cause in cli("train", *LEVEL, "--set", f"evaluation.env.{setting}", "--dry-run", expect=2).err


def test_a_resume_takes_any_setting_that_may_change(train, cli):
    folder = train("--steps", 200)
    before = (folder / "config.toml").read_text()
    assert (
        "algorithm.gamma cannot change"
        in cli("resume", folder, "--steps", 300, "--set", "algorithm.gamma=0.5", expect=2).err
    )
    assert (folder / "config.toml").read_text() == before
    cli("resume", folder, "--steps", 300, "--set", "learner.learning_rate=0.123")
    brickyard.resume(folder, steps=400, settings={"learner": {"batch_size": 16}})
    learner = tomllib.loads((folder / "config.toml").read_text())["learner"]
    assert (learner["learning_rate"], learner["batch_size"]) == (0.123, 16)
