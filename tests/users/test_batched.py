"""Training on a batched simulator, and all that a user then does with the run."""

import csv
import itertools
import json
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch

import brickyard
from brickyard.core.settings import MetricsSettings
from brickyard.runs.logs import Logs
from brickyard.runs.metrics import MetricsAggregator, Totals
from tests.batched_envs import MODES, Cues
from tests.helpers import BRIEF, hand_in, request, roles_for, slow, spec_for, take_step, tiny

CUES = "batched_envs:Cues"


@pytest.mark.parametrize(
    ("algorithm", "mode", "kwargs"),
    [
        ("ppo", "NextStep", {"actions": "masked"}),
        ("ppo", "SameStep", {"actions": "box", "tensors": True}),
        ("discrete", "SameStep", {"actions": "masked"}),
        ("reinforce", "Disabled", {}),
        slow("recurrent ppo", "NextStep", {}),
        slow("discrete", "NextStep", {"tensors": True}),
        slow("sac", "Disabled", {"actions": "box"}),
        slow("r2d2", "NextStep", {"actions": "masked"}),
        slow("batch-pg", "NextStep", {}),
    ],
)
def test_every_algorithm_learns_on_it(train, algorithm, mode, kwargs):
    preset, settings = tiny(algorithm)
    settings |= {f"env.kwargs.{key}": value for key, value in (kwargs | {"mode": mode}).items()}
    settings |= {"actors.envs": 6, "metrics.info_keys": ["age"], "algorithm.gamma": 0.5}
    folder = train("--env", CUES, "--steps", 4000, preset=preset, settings=BRIEF | settings)
    result = brickyard.evaluate(folder, episodes=30)
    assert sum(result["scores"]) / sum(result["lengths"]) > 0.9
    assert result["info/age"] == pytest.approx(np.mean(result["lengths"]))
    with (folder / "episodes.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == brickyard.TrainedRun(folder).status["episodes"] > 1000
    assert {(row["length"], row["info/age"]) for row in rows} == {("2", "2.0"), ("3", "3.0"), ("4", "4.0")}


@pytest.mark.parametrize(
    ("arguments", "preset", "copies"),
    [
        (["--env", CUES], "ppo-batched", None),
        (["--env", "batched_envs:six_cues"], "ppo-batched", 6),
        (["--env", CUES, "--set", "env.kwargs.num_envs=7"], "ppo-batched", 7),
        (["--env", "CartPole-v1", "--set", "env.batched=true", "--set", "actors.envs=4096"], "ppo-batched", 4096),
        (["--env", CUES, "--set", "algorithm.name=ppo"], "ppo-batched", None),
        (["--env", CUES, "--set", "algorithm.name=dqn", "--set", "actors.envs=9"], "discrete", 9),
    ],
)
def test_the_preset_and_the_size_of_the_batch(cli, arguments, preset, copies):
    out = cli("train", *arguments, "--dry-run").out
    assert f"is `{preset}`" in out
    assert f"one batch of {(envs := tomllib.loads(out)['actors']['envs']):,} copies" in out
    assert envs == (copies or envs)


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        ("Acrobot-v1", {"env.batched": True}, "no batched form"),
        ("toy_envs:Cue", {"env.batched": True}, "makes a single environment"),
        ("CartPole-v1", {"actors.envs": 2000}, "at most 1,024 separate copies"),
        (CUES, {"actors.envs": 65_536, "algorithm.rollout_steps": 10_000}, "a block may have 1.0 GB"),
        (CUES, {"env.wrappers": ["DictInfoToList"]}, "a dict of arrays"),
        ("CartPole-v1", {"env.batched": True, "env.wrappers": ["NormalizeObservation"]}, "keeps statistics"),
        ("batched_envs:normalised_within", {"env.kwargs.wrapper": "NormalizeObservation"}, "keeps statistics"),
        ("batched_envs:normalised_within", {"env.kwargs.wrapper": "NormalizeReward"}, "true scores"),
    ],
)
def test_what_cannot_work_is_refused(train, env, settings, cause):
    train("--env", env, preset="ppo", settings=settings, expect=2)
    assert cause in " ".join(train.result.err.split())


def test_a_run_is_resumed_scored_filmed_exported_and_played(train, cli):
    settings = BRIEF | tiny("ppo")[1] | {"env.kwargs.actions": "masked", "actors.envs": 8}
    folder = train("--env", CUES, "--steps", 1500, preset="ppo", settings=settings)
    cli("resume", folder, "--steps", 3000)
    result = json.loads(cli("eval", folder, "--episodes", 2000, "--json").out)
    assert len(result["scores"]) == 2000
    assert result["scores"] == result["lengths"]
    cli("eval", folder, "--episodes", 3, "--video", "play.gif")
    cli("export", folder, "--out", "policy.onnx")
    policy = brickyard.load_policy(folder)
    observations, info = Cues(500, actions="masked", tensors=True).reset(seed=0)
    assert policy.act_batch(observations, masks=info["action_mask"]).tolist() == observations["lamp"].tolist()
    assert policy.make_env(num_envs=3).num_envs == 3


@pytest.mark.parametrize("mode", MODES)
def test_an_evaluation_plays_whole_episodes_and_cuts_off_long_ones(train, mode):
    settings = {"env.kwargs.mode": mode, "env.kwargs.num_envs": 6}
    folder = train("--env", CUES, "--steps", 10, preset="ppo", settings=settings)
    assert sorted(brickyard.evaluate(folder, episodes=3)["lengths"]) == [2, 3, 4]
    capped = brickyard.evaluate(folder, episodes=50, max_steps=1)
    assert (capped["lengths"], capped["capped"]) == ([1] * 50, [True] * 50)


@pytest.mark.slow
def test_a_simulator_that_runs_once_in_a_process_gets_more_processes(train):
    folder = train("--env", "batched_envs:OnePerProcess", "--steps", 600, "--actors", 2, settings={"actors.envs": 4})
    assert brickyard.TrainedRun(folder).status["steps"] >= 600
    assert not sys.modules["batched_envs"].OnePerProcess.is_open


def test_whole_episodes_of_a_batch_do_not_favour_the_short_ones():
    learner, server, actor = roles_for(
        spec_for(CUES, {"actors.envs": 3, "algorithm.episodes_per_update": 5}, "batch-pg")
    )
    while not server.report().table.update_due:
        take_step(actor, 0)
        hand_in(actor, server)
    data = learner.unpack([server.sample(request())], None).decode(0)
    assert data.lengths.tolist() == [3, 2, 4] * 2
    assert torch.equal(data.ended, data.last)
    assert actor.report().episodes["length"].tolist() == [2, 3, 4] * 2


@pytest.mark.parametrize("preset", ["ppo", "discrete", "r2d2"])
def test_no_python_runs_for_each_row(preset):
    """From the simulator to the gradient and the log, ten times the rows run about as many lines of Python."""

    def lines_run(rows):
        settings = {"actors.envs": rows, "env.kwargs.actions": "masked", "metrics.info_keys": ["age"]}
        settings |= {"algorithm.sequence_steps": 4} if preset == "r2d2" else {}
        if preset == "ppo":
            settings |= {"algorithm.rollout_steps": 8, "algorithm.epochs": 1, "learner.batch_size": 8 * rows}
        else:
            settings |= {
                "learner.batch_size": rows,
                "learner.batches_per_request": 1,
                "actors.chunk_steps": 4,
                "replay.samples_per_step": 9,
            }
        learner, server, actor = roles_for(spec_for(CUES, settings, preset))
        logs, count = Logs(Path(), {}, ("age",)), itertools.count()

        def trace(frame, *_):
            next(count)
            return trace if "brickyard" in frame.f_code.co_filename else None

        sys.settrace(trace)
        try:
            for _ in range(8):
                take_step(actor, 0.5)
                hand_in(actor, server)
            learner.accept(learner.unpack([server.sample(request())], np.random.default_rng(0)))
            while not learner.needs_data:
                learner.step()
            logs.episodes((report := actor.report()).episodes, 0, 0, 0)
            MetricsAggregator(Totals(), MetricsSettings(info_keys=("age",))).add_actor(report)
        finally:
            sys.settrace(None)
        assert len(report.episodes) > rows
        return next(count)

    lines_run(200)  # which imports what the first step needs
    assert lines_run(2000) < lines_run(200) + 900


def test_a_list_of_observations_may_hold_masks_as_tuples(train):
    folder = train("--env", "batched_envs:TupleMasks", "--steps", 10, preset="ppo")
    masks = (np.int8([0, 1]), np.int8([1, 0, 0])), (np.int8([1, 0]), np.int8([0, 0, 1]))
    assert brickyard.load_policy(folder).act_batch([{"action_mask": each} for each in masks]).tolist() == [
        [1, 0],
        [0, 2],
    ]
