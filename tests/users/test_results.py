"""What a run tells its user: the preset, their own numbers, the last evaluation."""

import csv
import json
import tomllib

import pytest

import brickyard
from brickyard.reports.records import read_runs
from brickyard.runs.logs import read_lines
from brickyard.training import evaluator
from brickyard.training.planning import plan_new_run

KEYS = ["aim.hit_rate", "rounds, all"]


@pytest.mark.parametrize(
    ("env", "preset", "algorithm"),
    [("user_envs:Lamps", "discrete", "dqn"), ("Pendulum-v1", "sac", "xqc"), ("ALE/Pong-v5", "atari", "dqn")],
)
def test_the_spaces_choose_the_preset(cli, env, preset, algorithm):
    out = cli("train", "--env", env, "--dry-run").out
    assert f"is `{preset}`, as" in out
    assert tomllib.loads(out) == tomllib.loads(cli("train", preset, "--env", env, "--dry-run").out)
    assert tomllib.loads(out)["algorithm"]["name"] == algorithm


def test_numbers_from_info_reach_every_record(learn, cli):
    folder = learn("Lamps", settings={"metrics.info_keys": KEYS, "evaluation.at_end": True})
    with (folder / "episodes.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {(5 * float(row["info/aim.hit_rate"]) - float(row["score"]), row["info/rounds, all"]) for row in rows} == {
        (0, "5.0")
    }
    last = read_lines(folder / "metrics.jsonl")[-1]
    assert 5 * last["info/aim.hit_rate"] == pytest.approx(last["score"])
    for result in (json.loads(cli("eval", folder, "--json").out), read_lines(folder / "evaluations.jsonl")[-1]):
        assert (result["mean"], result["info/aim.hit_rate"], result["info/rounds, all"]) == (5, 1, 5)
    cli("report", folder)
    assert "info/aim.hit_rate" in (folder / "report.html").read_text()


def test_the_start_offers_the_keys_and_warns_of_a_wrong_one(learn, cli):
    learn("Lamps", steps=40, out="a")
    assert f"metrics.info_keys={json.dumps(KEYS)}" in learn.out
    folder = learn("Lamps", "--set", "metrics.info_keys=[hit_rate,name]", steps=40)
    assert "has 'hit_rate', and a short trial saw only" in learn.out
    assert brickyard.evaluate(folder, episodes=1)["info/name"] is None


def test_a_run_ends_with_an_evaluation_of_its_last_policy(learn):
    folder = learn("Lamps", steps=1500, settings={"evaluation.at_end": True, "evaluation.every_steps": 1500})
    (line,) = read_lines(folder / "evaluations.jsonl")
    assert (line["steps"], line["final"], line["scores"]) == (1500, True, [5] * 100)
    assert brickyard.TrainedRun(folder).status["evaluation"] == 5


@pytest.mark.parametrize(("env", "lines"), [("Slow-v0", 1), ("Endless-v0", 0)])
def test_a_slow_last_evaluation_is_cut_short_or_given_up(train, monkeypatch, env, lines):
    monkeypatch.setattr(evaluator, "FINAL_SECONDS", 0.7)
    monkeypatch.setattr(evaluator, "PATIENCE_SECONDS", 2)
    settings = {"evaluation.at_end": True, "evaluation.episodes": 10**6, "evaluation.max_steps": 10**8}
    folder = train("--env", f"toy_envs:{env}", "--steps", 8, settings=settings)
    assert [set(line["scores"]) for line in read_lines(folder / "evaluations.jsonl")] == [{20}] * lines
    assert ("no final evaluation" in train.result.out) == (not lines)


def test_the_score_is_of_recent_episodes_only(learn):
    folder = learn("Lamps", steps=2000, settings={"metrics.score_games": 10_000})
    with (folder / "episodes.csv").open() as file:
        recent = [float(r["score"]) for r in csv.DictReader(file) if r["headline"] == "1" and int(r["steps"]) >= 1800]
    last = read_lines(folder / "metrics.jsonl")[-1]
    assert (last["score_games"], last["score"]) == (len(recent), pytest.approx(sum(recent) / len(recent)))
    assert read_runs([folder])[0].curve("score", "steps").y[-1] == pytest.approx(last["score"], abs=0.05)


def test_an_evaluation_says_how_many_episodes_it_cut_off(learn):
    folder = learn("Lamps", steps=8, settings={"evaluation.at_end": True, "evaluation.max_steps": 4})
    assert (read_lines(folder / "evaluations.jsonl")[0]["capped"], "100 cut off" in learn.out) == (100, True)


def test_atari_with_no_preset_goes_without_quantiles_where_they_would_not_fit():
    assert plan_new_run(None, {"env.id": "ALE/Pong-v5", "algorithm.loss": "mse"}).preset == "breakout"
