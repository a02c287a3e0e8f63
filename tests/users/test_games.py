"""Several agents, as a user trains, scores and exports them."""

import json
import tomllib
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import safetensors.numpy

import brickyard
from benchmarks.games import exploitability, four_plies, perfect_tictactoe, win_or_block
from brickyard.runs.logs import read_evaluations
from tests import game_envs
from tests.helpers import BRIEF, QUICK, slow, tiny

TICTACTOE = "pettingzoo.classic.tictactoe_v3:env"


def learn(env, algorithm="ppo", steps=1500, settings=None, out="run"):
    preset, own = tiny(algorithm)
    own |= {"algorithm.target_period_updates": 10} if preset == "discrete" else {}
    changes = QUICK | BRIEF | own | (settings or {})
    return brickyard.train(preset, env=env, steps=steps, local=True, out=out, settings=changes)


@pytest.mark.parametrize(
    ("algorithm", "env"),
    [
        ("ppo", "Unlike"),
        ("discrete", "Unlike"),
        ("ppo", "Sliders"),
        slow("sac", "Sliders"),
        slow("ppo", "Switches"),
        slow("r2d2", "Unlike"),
        slow("recurrent ppo", "Unlike"),
    ],
)
def test_agents_learn_in_their_own_spaces_and_each_is_exported(cli, algorithm, env):
    run = learn(f"game_envs:{env}", algorithm, settings={"agents.central_critic": algorithm == "ppo"})
    result = brickyard.evaluate(run, episodes=10)
    assert (result["mean"], result["by_agent"], "won" in result) == (4, {"left": 4, "right": 4}, False)
    policy, game = run.policy, getattr(game_envs, env)()
    seen, _ = game.reset(seed=1)
    assert game.step({agent: policy.act(seen[agent], agent=agent) for agent in seen})[1] == {"left": 1, "right": 1}
    if algorithm in ("ppo", "discrete"):
        policy.reset()
        assert len(policy.act_batch([seen["right"]] * 3, sample=True, agent="right")) == 3
        assert "on 1,000 of 1,000" in cli("export", run.path, "--agent", "right", "--out", "right.onnx").out
    if env == "Unlike" and algorithm == "discrete":
        assert [len(policy.q_values(seen[agent], agent=agent)) for agent in seen] == [2, 5]
        inputs = {"observations": np.float32([[0, 1, 1, 1, 1, 1, 0]]), "action_mask": np.array([[1, 1, 1, 1, 0]], bool)}
        assert onnxruntime.InferenceSession("right.onnx").run(None, inputs)[0].tolist() == [4]
        assert "say which agent acts: one of left, right" in cli("export", run.path, "--out", "x.onnx", expect=2).err


@pytest.mark.parametrize(
    ("algorithm", "policies", "mean"),
    [("ppo", "auto", 2), ("ppo", {"left": "one", "right": "two"}, 4), ("discrete", "separate", 4)],
)
def test_only_separate_policies_can_answer_one_cue_in_opposite_ways(algorithm, policies, mean):
    run = learn("game_envs:Mirror", algorithm, settings={"agents.policies": policies})
    assert brickyard.evaluate(run)["mean"] == mean
    brickyard.resume(run, steps=1600)
    assert brickyard.evaluate(run)["mean"] == mean


@pytest.mark.slow
def test_agents_learn_from_pixels(cli):
    run = learn(
        "game_envs:Pictures", steps=600, settings={"agents.policies": "separate", "learner.learning_rate": 1e-3}
    )
    assert (run.policy.card.network.torso, brickyard.evaluate(run, episodes=5)["mean"]) == ("small-cnn", 4)


@pytest.mark.parametrize(("central", "unexplained"), [(True, 0), (False, 1)])
def test_a_central_critic_knows_what_no_agent_sees(central, unexplained):
    run = learn("game_envs:Secret", settings={"agents.central_critic": central, "algorithm.gamma": 0})
    assert run.metrics[-1]["value_loss"] == pytest.approx(unexplained, abs=0.2)


def test_an_evaluation_takes_each_seat_in_turn_against_any_kind_of_opponent(cli):
    run = learn("game_envs:Mirror", settings={"agents.policies": "separate"})
    result = json.loads(cli("eval", run.path, "--against", "random", "--episodes", 200, "--json").out.splitlines()[-1])
    assert (result["mean"], result["lost"], result["protocol"]["against"]) == (4, 0, "random")
    assert result["won"] == 200 - result["drawn"] == pytest.approx(200 * 15 / 16, abs=10)
    for opponent in (
        run,
        run.path / "policy.safetensors",
        game_envs.names_the_cue,
        lambda seen, agent: seen ^ (agent == "right"),
    ):
        result = brickyard.evaluate(run, against=opponent, episodes=4)
        assert (result["drawn"], result["by_agent"]) == (4, {"left": 4, "right": 4})
    assert (
        "won 0, drawn 2, lost 0"
        in cli("eval", run.path, "--against", run.path, "--episodes", 2, "--video", "a.gif").out
    )
    assert Path("a.gif").stat().st_size
    assert (
        "chose 7 for right, which is not a legal"
        in cli("eval", run.path, "--against", "game_envs:cheats", expect=2).err
    )
    assert "should be `random`, a run" in cli("eval", run.path, "--against", "nobody", expect=2).err
    other = learn("game_envs:Unlike", steps=1, out="other")
    assert "cannot be the opponent" in cli("eval", run.path, "--against", other.path, expect=2).err


@pytest.mark.parametrize("algorithm", ["ppo", slow("discrete")])
def test_self_play_grows_a_bounded_pool_that_survives_a_resume_and_repeats(cli, algorithm):
    settings = {"agents.pool_size": 3, "agents.pool_every_steps": 1000, "actors.envs": 16, "algorithm.gamma": 0.9}
    settings |= {"learner.batch_size": 64, "evaluation.at_end": True, "evaluation.episodes": 100}
    run, again = (learn(TICTACTOE, algorithm, 8000, settings, out) for out in ("run", "again"))

    def pool(run):
        saved = safetensors.numpy.load_file(max((run.path / "checkpoints").iterdir()) / "learner.safetensors")
        assert len([name for name in saved if name.startswith("pool:") and name.endswith(":head.weight")]) == 3
        return saved["pool:table"].tolist()

    before, final = pool(run), read_evaluations(run.path)[-1]
    assert before == pool(again)
    assert final["won"] > 65  # random play wins 44%
    assert final["rating"] > 50
    assert "rating" in cli("status", run.path).out
    brickyard.resume(run, steps=8300)
    assert {each[0] for each in pool(run)} & {each[0] for each in before}
    assert run.policy.act({"observation": np.zeros((3, 3, 2)), "action_mask": np.eye(9)[7]}) == 7
    cli("report", run.path)
    assert all(title in (run.path / "report.html").read_text() for title in ("Rating against", "games won"))


def test_it_stops_at_a_score_against_a_fixed_opponent():
    settings = {"stop_at_score": 3.9, "evaluation.against": "random", "agents.policies": "separate"}
    run = learn("game_envs:Mirror", steps=20_000, settings=settings | {"evaluation.episodes": 10})
    assert (run.status["solved"], read_evaluations(run.path)[-1]["lost"]) == (True, 0)


@pytest.mark.parametrize(
    ("env", "preset", "pool_size"),
    [(TICTACTOE, "self-play", 20), ("game_envs:Pennies", "multi-agent", 20), ("game_envs:Secret", "multi-agent", 0)],
)
def test_the_game_chooses_the_preset_and_whether_there_is_a_pool(cli, env, preset, pool_size):
    text = cli("train", "--env", env, "--dry-run").out
    assert f"is `{preset}`" in text
    assert tomllib.loads(text)["agents"]["pool_size"] == pool_size


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--env game_envs:Mixed", "must all be Discrete, all be continuous"),
        ("--env game_envs:Unlike --set agents.policies=shared", "left and right cannot share a policy"),
        ("--env game_envs:Mirror --set agents.policies.left=one", "names no policy for right"),
        ("--env game_envs:Mirror --set agents.policies.lfet=one", "lfet"),
        ("--env game_envs:Mirror --set agents.policies=some", "agents.policies"),
        ("--env game_envs:Growing", "had 1 numbers and now has 2"),
        ("reinforce --env game_envs:Mirror", "reinforce cannot train several agents"),
        ("--env game_envs:Mirror --set evaluation.against=nobody", "'nobody' should be"),
        ("--env CartPole-v1 --set evaluation.against=random", "needs a PettingZoo environment"),
    ],
)
def test_what_cannot_work_is_refused_by_name(cli, arguments, cause):
    assert cause in cli("train", *arguments.split(), "--dry-run", expect=2).err


def test_the_benchmarks_judges_are_right():
    assert exploitability(lambda card, history: 0.5) == pytest.approx(11 / 24)
    equilibrium = {"": (0, 0, 0), "p": (1 / 3, 0, 1), "b": (0, 1 / 3, 1), "pb": (0, 1 / 3, 1)}
    assert exploitability(lambda card, history: equilibrium[history][card]) == pytest.approx(0, abs=1e-12)
    corner = np.zeros((3, 3, 2))
    corner[0, 0, 1] = 1
    assert {perfect_tictactoe({"observation": corner}) for _ in range(20)} == {4}
    board = np.zeros((6, 7, 2))
    board[5, 2:4, 1] = board[4, 2, 0] = 1  # two in an open row, which must be stopped now
    assert {four_plies({"observation": board}) for _ in range(30)} == {1, 4}
    board[5, 1, 1] = board[5, 0, 0] = 1
    assert {win_or_block({"observation": board}) for _ in range(20)} == {4}
