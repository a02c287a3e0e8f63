"""The crediting of rewards in games, against results worked by hand."""

import time
from contextlib import closing

import numpy as np
import pytest
import safetensors.torch
import torch

from brickyard.actors.actor import Actor
from brickyard.actors.opening import make_environments
from brickyard.core.messages import Version
from brickyard.core.settings import AtariSettings, EnvSettings
from brickyard.networks.weights import JOINED_AT, OPPONENT, serialise, with_prefix
from tests.helpers import roles_for, spec_for, take_step, unpacked

ONE_COPY = {"actors.envs": 1, "algorithm.n_step": 1, "algorithm.gamma": 0.5, "agents.pool_size": 0}


def played(env, steps, settings=None):
    """Each seat's transitions, as (turn, next turn, reward, discount), and the actor's report."""
    spec = spec_for(env, ONE_COPY | {"network.normalise_rewards": False} | (settings or {}), "discrete")
    actor = roles_for(spec)[2]
    for _ in range(steps):
        take_step(actor, 1)
    actor.flush()
    block, found = unpacked(actor.take_message(), spec), {}
    for row, step in zip(block.segments["row"].repeat(block.lengths).tolist(), block.steps, strict=True):
        found.setdefault(row, []).append((step["frame"][0], step["next_frame"][0], step["reward"], step["discount"]))
    return found, actor.report()


@pytest.mark.parametrize(("time_limit", "last"), [(False, 0), (True, 0.5)])
def test_each_action_gets_the_rewards_up_to_its_agents_next_turn(time_limit, last):
    settings = {"env.kwargs.time_limit": time_limit, "metrics.info_keys": ["seat"]}
    found, report = played("game_envs:Scripted", 10, settings)
    assert found == {
        0: [(0, 4, 1 + 4, 0.5), (4, 5, 32, last)] * 2,
        1: [(1, 2, 2, 0.5), (2, 4, 16, last)] * 2,  # the 0.5 came before its first action
        2: [(3, 5, 64, last)] * 2,  # and so did the 8
    }
    assert report.steps == 10
    assert report.episodes[["score", "length", "truncated"]].tolist() == [((37 + 18.5 + 72) / 3, 5, time_limit)] * 2
    assert report.episodes["info"].tolist() == [[1], [1]]


def test_n_step_returns_span_an_agents_own_turns():
    found, _ = played("game_envs:Scripted", 5, {"algorithm.n_step": 2})
    assert found[0] == [(0, 5, 5 + 32 / 2, 0), (4, 5, 32, 0)]
    assert found[1] == [(1, 4, 2 + 16 / 2, 0), (2, 4, 16, 0)]


def test_a_limit_of_steps_gives_every_waiting_agent_its_reward_so_far():
    found, report = played("game_envs:Scripted", 6, {"env.kwargs.max_episode_steps": 3})
    assert found == {0: [(0, 3, 5, 0.5)] * 2, 1: [(1, 2, 2, 0.5), (2, 3, 0, 0.5)] * 2}
    assert report.episodes[["score", "truncated"]].tolist() == [((5 + 2.5 + 8) / 3, True)] * 2


def test_in_a_parallel_game_an_agent_whose_mask_is_empty_waits_for_its_turn():
    found, _ = played("game_envs:TakingTurns", 4)
    assert {seat: [step[2] for step in steps] for seat, steps in found.items()} == {0: [1 + 2, 3 + 4], 1: [2 + 3, 4]}


def test_a_game_that_is_open_already_is_planned_as_a_game():
    with closing(make_environments(EnvSettings("game_envs:Pennies"), 1, AtariSettings())):
        assert spec_for("game_envs:Pennies", {"actors.envs": 1}, "discrete").has_pool


def test_all_may_wait_at_once_and_a_state_may_go_with_the_last_agent():
    games = make_environments(EnvSettings("game_envs:Resting"), 1, AtariSettings())
    games.arrange("auto", True)
    games.reset(0)
    results = [games.step(np.zeros(2, int)) for _ in range(4)]
    assert [(each.rewards[0], each.frames[0, 0]) for each in results if each.acted[0]] == [(1 + 2, 2), (3, 3), (4, 3)]


@pytest.mark.parametrize(("env", "width"), [("Secret", 3), ("Mirror", 4)])
def test_a_frame_begins_with_the_state_or_else_all_observations(env, width):
    games = make_environments(EnvSettings(f"game_envs:{env}"), 1, AtariSettings())
    games.arrange("separate", True)
    frames, one_hot = games.reset(3), np.eye(2)[games.envs[0].cue].tolist()
    state, own = ([games.envs[0].cue, 7, 7], [1, 0]) if env == "Secret" else (one_hot * 2, one_hot)
    assert games.agents.state_size == width
    assert frames.tolist() == [[*state, *own, 1, 0], [*state, *own, 0, 1]]


def test_an_opponent_plays_whole_games_that_are_not_learnt_from():
    """Weights number N always take action N, and each seat's action is seen to stay the same through a game."""
    settings = {"actors.envs": 8, "agents.pool_size": 5, "agents.pool_share": 1, "network.dueling": False}
    spec = spec_for("game_envs:Scripted", settings, "discrete")
    actor = Actor(spec, 1, time.time)

    def weights(action):
        return actor.policy.network.state_dict() | {"head.bias": 1000.0 * torch.eye(9)[action]}

    moves = [[] for _ in range(8)]
    for env, log in zip(actor._envs.envs, moves, strict=True):
        env.step = lambda action, env=env, log=log: (log.append(action), type(env).step(env, action))
    for step in range(60):
        offered = with_prefix(OPPONENT, weights(number := 1 + step // 2 % 8) | {JOINED_AT: torch.tensor(number)})
        actor.load_weights(Version(1, step), serialise(weights(0) | offered))
        take_step(actor, 0)
    actor.flush()
    games = np.array([[move for move in log if move is not None] for log in moves]).reshape(8, 12, 5)
    assert not games[:, 0].any()  # no opponent had come yet
    by_game = games[:, 1:].swapaxes(0, 1).reshape(-1, 5).tolist()
    assert {tuple(move == 0 for move in game) for game in by_game} == {
        (True, False, False, False, True),
        (False, True, True, False, False),
        (False, False, False, True, False),
    }
    assert all(len(set(game)) == 2 for game in by_game)
    block = unpacked(actor.take_message(), spec)
    assert (len(block.steps), block.steps["action"].any()) == (np.count_nonzero(games == 0), False)
    # Only the third agent earns more than the others' mean.
    assert actor.report().pool_games == [(max(game), float(game[3] == 0)) for game in by_game]
    assert safetensors.torch.load(serialise(actor.policy.network.state_dict()))["head.bias"][0] == 1000
