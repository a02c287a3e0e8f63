import json
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import brickyard
from brickyard.algorithms.batch_pg import BatchPG
from brickyard.algorithms.policy_gradient import Steps, rewards_to_go
from brickyard.algorithms.reinforce import Reinforce
from brickyard.core.actions import UNBOUNDED, Bounds
from brickyard.networks.policies import Exploration
from brickyard.runs.logs import read_lines
from tests.helpers import play_an_update, spec_for

LINEAR = {"network.mlp_widths": [], "network.head_scale": 0, "algorithm.entropy_bonus": 0}


def linear(algorithm, env="toy_envs:Endless-v0", **settings):
    changes = LINEAR | {f"algorithm.{key}": value for key, value in settings.items()}
    return algorithm(spec_for(env, changes, "reinforce" if algorithm is Reinforce else "batch-pg"))


def test_rewards_to_go_by_hand():
    returns = rewards_to_go(torch.tensor([1.0, 2, 4, 8]), torch.tensor([False, True, False, False]), 0.5)
    assert returns.tolist() == [2, 2, 8, 8]


def test_centring_by_hand():
    """A reward of 3 for ever is worth 3 / (1 - 0.5) = 6, so a step's share is 3 and a termination forgoes all 6."""
    algorithm = linear(Reinforce)

    def centred(rewards, discounts):
        return algorithm.centred(SimpleNamespace(rewards=torch.tensor(rewards), discounts=torch.tensor(discounts)))

    assert centred([2.0, 4], [0.5, 0.5]).tolist() == [-1, 1]
    assert centred([5.0, 5], [0.5, 0]).tolist() == [2, -1]


def test_standardising_by_hand():
    first, second = torch.tensor([[0.0, 4], [5, 5]], dtype=torch.float64)
    alone, remembering = linear(Reinforce, standardise_decay=0), linear(Reinforce, standardise_decay=0.5)
    assert alone.standardise(first).tolist() == remembering.standardise(first).tolist() == [-1, 1]
    assert alone.standardise(second).tolist() == [0, 0]
    # The mean is (2 / 2 + 5) / 1.5 = 4, and the mean square (8 / 2 + 25) / 1.5.
    assert remembering.standardise(second).tolist() == pytest.approx([1 / math.sqrt(29 / 1.5 - 16)] * 2)


@pytest.mark.parametrize(("algorithm", "baseline_weight"), [(Reinforce, 1), (BatchPG, 0.25)])
def test_the_loss_and_its_gradients_by_hand(algorithm, baseline_weight):
    algorithm = linear(algorithm, entropy_bonus=0.1)
    baseline = getattr(algorithm.baseline, "head", algorithm.baseline)
    baseline.bias.data[:] = 1
    loss = algorithm.loss(Steps(torch.eye(2), torch.tensor([0, 1]), torch.tensor([4.0, 0])))  # advantages 3 and -1
    loss.value.backward()
    logs = {name: value.item() for name, value in loss.logs.items()}
    assert logs == pytest.approx({"policy_loss": 0.9 * math.log(2), "baseline_loss": 5, "entropy": math.log(2)})
    assert algorithm.online.head.weight.grad.T.ravel().tolist() == pytest.approx([-0.75, 0.75, -0.25, 0.25], abs=1e-6)
    assert baseline.weight.grad.tolist() == [[-3 * baseline_weight, baseline_weight]]


@pytest.mark.parametrize("env", ["toy_envs:Endless-v0", "Pendulum-v1"])
def test_actors_draw_from_the_distribution_that_the_learner_differentiates(env):
    policy = linear(Reinforce, env).make_policy()
    network = policy.network
    network.head.bias.data[0] = 0.8
    observations = np.zeros((20_000, network.head.in_features), np.float32)
    actions = policy.step(observations, np.zeros(0), Exploration(0, True, np.random.default_rng(0))).actions
    if env == "Pendulum-v1":
        policy = network.distribution(network.head.bias)
        assert (actions.mean(), actions.std()) == pytest.approx((policy.mean.item(), policy.stddev.item()), abs=0.01)
    else:
        assert np.mean(actions == 0) == pytest.approx(1 / (1 + math.exp(-0.8)), abs=0.01)


def test_continuous_actions_are_scaled_into_their_bounds():
    bounds = Bounds((3,), "float64", (0.1, 5, -UNBOUNDED), (0.3, UNBOUNDED, UNBOUNDED))
    assert bounds.legal(np.float32([0.5, 2, -70])).tolist() == pytest.approx([0.25, 7, -70])
    assert bounds.legal(np.float32([9, -2, 0])).tolist() == [0.3, 5, 0]


def test_an_update_in_small_batches_gives_the_gradient_of_the_whole():
    gradients = []
    for batch_size in (7, 4096):
        spec = spec_for("CartPole-v1", {"learner.batch_size": batch_size}, "batch-pg")
        learner, batches = play_an_update(spec)
        learner.accept(batches)
        while not learner.needs_data:
            learner.step()
        report, data = learner.report(), batches.decode(0)
        assert (report.updates, report.samples, data.ended.sum()) == (1, len(data), 20)
        gradients.append([parameter.grad for parameter in learner.algorithm.parameters()])
    torch.testing.assert_close(*gradients)


@pytest.mark.slow
def test_reinforce_nears_the_optimum_of_a_continuous_task(train, cli):
    folder = train("--env", "benchmarks.tasks:Aim-v0", "--steps", 8000, preset="reinforce", settings={"actors.envs": 1})
    assert json.loads(cli("eval", folder, "--json").out)["mean"] > -1  # the best is 0, and random play gives -10
    policy = brickyard.load_policy(folder)
    assert policy.act([0, 0]) == pytest.approx([3, -1], abs=0.3)
    with pytest.raises(brickyard.BadInput, match="no Q-values"):
        policy.q_values([0, 0])
    last = read_lines(folder / "metrics.jsonl")[-1]
    assert (last["updates"], last["q_mean"]) == (pytest.approx(last["episodes"], abs=1), None)
    assert last["loss"] == pytest.approx(last["policy_loss"] + last["baseline_loss"], abs=1e-4)


def test_an_episode_with_no_end_is_cut_off_at_its_share_of_the_capacity(train):
    folder = train("--env", "toy_envs:Endless-v0", "--steps", 700, preset="batch-pg", settings={"replay.capacity": 300})
    rows = [row.split(",") for row in (folder / "episodes.csv").read_text().splitlines()[1:]]
    assert {(row[2], row[5]) for row in rows} == {("15", "1")}
    last = read_lines(folder / "metrics.jsonl")[-1]
    assert (last["updates"], last["samples"]) == (2, 600)
    assert train.result.out.count("cut off at 15 steps") == 1


def test_the_update_that_meets_the_limit_is_learnt_from(train):
    settings = {"algorithm.episodes_per_update": 4}
    folder = train("--episodes", 4, "--env", "CartPole-v1", preset="batch-pg", settings=settings)
    assert read_lines(folder / "metrics.jsonl")[-1]["updates"] == 1
