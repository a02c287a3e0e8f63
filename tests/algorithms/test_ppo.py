import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from brickyard.algorithms.ppo import Minibatch, clipped_objective, common_error, gae, sequences
from brickyard.runs.logs import read_lines
from tests.helpers import play_an_update, roles_for, spec_for

SHORT = {"algorithm.rollout_steps": 16, "algorithm.rollouts_per_update": 8, "learner.batch_size": 64}


def test_gae_by_hand():
    """Step 1 meets a time limit, where it bootstraps; step 3 terminates; the rollout ends at step 4."""
    rewards, discounts = torch.tensor([1.0, 2, 3, 4, 5]), torch.tensor([0.5, 0.5, 0.5, 0, 0.5])
    values, next_values = torch.tensor([1.0, 4, 2, 6, 8]), torch.tensor([4.0, 20, 6, 999, 10])
    last = torch.tensor([False, True, False, True, True])
    assert gae(rewards, discounts, values, next_values, last, 0.5).tolist() == [2 + 8 / 4, 8, 4 - 2 / 4, -2, 2]


@given(st.integers(0, 2**32))
def test_gae_runs_from_the_one_step_error_to_the_whole_return(seed):
    rewards, values = torch.tensor(np.random.default_rng(seed).normal(size=(2, 9)))
    arguments = rewards[:8], torch.full((8,), 0.9).double(), values[:8], values[1:], torch.arange(8) == 7
    torch.testing.assert_close(gae(*arguments, 0), rewards[:8] + 0.9 * values[1:] - values[:8], atol=1e-6, rtol=0)
    whole = sum(0.9**t * rewards[t] for t in range(8)) + 0.9**8 * values[8]
    assert gae(*arguments, 1)[0].item() == pytest.approx((whole - values[0]).item(), abs=1e-5)


def test_the_clip_stops_only_what_would_go_further_in_the_direction_that_pays():
    ratios = torch.tensor([2.0, 2.0, 0.5, 0.5, 1.125], requires_grad=True)
    objective = clipped_objective(ratios, torch.tensor([1.0, -1, 1, -1, 2]), 0.25)
    objective.sum().backward()
    assert (objective.tolist(), ratios.grad.tolist()) == ([1.25, -2, 0.5, -0.75, 2.25], [0, -1, 1, 0, 2])


def test_the_loss_by_hand():
    settings = {"network.mlp_widths": [], "network.head_scale": 0, "algorithm.entropy_bonus": 0.1}
    ppo = roles_for(spec_for("toy_envs:Endless-v0", settings, "ppo"))[0].algorithm
    before = torch.tensor([0.25, 0.5]).log()  # the ratios are 2 and 1
    loss = ppo.loss(
        Minibatch(torch.eye(2), torch.tensor([0, 1]), before, torch.tensor([1.0, -3]), torch.tensor([2.0, 0]))
    )
    logs = {
        "policy_loss": 0.9,
        "value_loss": 2,
        "entropy": math.log(2),
        "approx_kl": (1 - math.log(2)) / 2,
        "clip_fraction": 0.5,
    }
    assert {name: value.item() for name, value in loss.logs.items()} == pytest.approx(logs)
    assert loss.value.item() == pytest.approx(0.9 + 0.5 * 2 - 0.1 * math.log(2))


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_each_epoch_has_every_step_once_with_the_probability_that_the_actor_saw(env):
    settings = SHORT | {"algorithm.epochs": 2, "learner.batch_size": 50, "network.head_scale": 3}
    learner, batches = play_an_update(spec_for(env, settings, "ppo"))
    data = batches.decode(0)
    minibatches = list(learner.algorithm.minibatches(data))
    assert [len(batch.actions) for batch in minibatches] == [43, 43, 42] * 2
    first, second = (torch.cat([batch.log_probs for batch in minibatches[i : i + 3]]) for i in (0, 3))
    assert not torch.equal(first, second)
    for epoch in (first, second):
        torch.testing.assert_close(epoch.sort().values, data.columns["log_prob"].sort().values, atol=1e-5, rtol=0)


def test_a_step_that_older_weights_favoured_more_counts_for_less():
    learner, batches = play_an_update(spec_for("CartPole-v1", SHORT, "ppo"))
    data, ppo = batches.decode(0), learner.algorithm
    fresh = ppo.targets(data, *ppo.review(data)[:3])[0]
    ppo.moments.zero_()
    data.columns["log_prob"][:2] += torch.tensor([4.0, 0.01]).log()
    assert (ppo.targets(data, *ppo.review(data)[:3])[0] / fresh)[:3].tolist() == pytest.approx([0.25, 2, 1], rel=1e-4)


def test_a_time_limit_is_not_learnt_as_an_ending(train):
    settings = SHORT | {"algorithm.gamma": 0.8, "learner.learning_rate": 0.01}
    folder = train("--env", "toy_envs:TimeLimited-v0", "--steps", 8000, preset="ppo", settings=settings)
    learner = roles_for(spec_for("toy_envs:TimeLimited-v0", {"network.mlp_widths": [32]}, "ppo"))[0]
    learner.restore((folder / "checkpoints/000001/learner.safetensors").read_bytes())
    mean, spread = learner.algorithm.scale()
    # Taken for an ending, the limit of 4 steps would give about 2.
    assert (mean + spread * learner.algorithm.evaluate(torch.ones(1, 2))[1]).item() == pytest.approx(5, abs=0.1)


@pytest.mark.parametrize("max_lag", [0, 1])
def test_it_nears_the_optimum_of_a_continuous_task(train, cli, max_lag):
    settings = SHORT | {"algorithm.max_lag": max_lag, "algorithm.gamma": 0, "learner.learning_rate": 0.003}
    folder = train("--env", "benchmarks.tasks:Aim-v0", "--steps", 6400, preset="ppo", settings=settings)
    assert json.loads(cli("eval", folder, "--json").out)["mean"] > -0.2  # the best is 0, and random play gives -10
    last = read_lines(folder / "metrics.jsonl")[-1]
    assert (last["updates"], last["samples"]) == (50, 6400 * 10)


def test_sequences_stop_at_each_last_step_and_at_their_longest():
    starts, lengths = sequences(torch.tensor([0, 1, 1, 0, 0, 0, 0, 1]).bool(), 3)
    assert (starts.tolist(), lengths.tolist()) == ([0, 2, 3, 6], [2, 1, 3, 2])


def test_with_a_memory_the_learner_finds_the_probabilities_that_the_actor_saw():
    """Three rollouts of each environment, so most begin in the middle of an episode."""
    settings = SHORT | {"algorithm.memory_size": 8, "algorithm.sequence_steps": 5, "network.head_scale": 9}
    learner, batches = play_an_update(spec_for("CartPole-v1", settings | {"actors.envs": 3}, "ppo"))
    data, ppo = batches.decode(0), learner.algorithm
    assert data.states.any()
    assert data.ended.any()
    torch.testing.assert_close(ppo.review(data)[0], data.columns["log_prob"], atol=1e-5, rtol=0)
    minibatches = list(ppo.minibatches(data))
    assert sum(len(batch.actions) for batch in minibatches) == ppo.settings.epochs * len(data)
    assert max(ppo.loss(batch).logs["approx_kl"].item() for batch in minibatches) < 1e-7


def test_with_a_memory_a_rollouts_end_bootstraps_from_the_state_that_the_next_begins_with():
    settings = SHORT | {"algorithm.memory_size": 8, "network.head_scale": 9, "actors.envs": 1}
    learner, batches = play_an_update(spec_for("Pendulum-v1", settings, "ppo"))
    _, values, next_values, _ = learner.algorithm.review(batches.decode(0))
    torch.testing.assert_close(next_values[:-1], values[1:])


def test_only_an_error_that_all_steps_share_lifts_the_values():
    """Rewards of 100 and 102 at a discount of 0.5 are worth 202. Their variation holds back 9 / 101 ** 2 of it."""
    zeros, halves = torch.zeros(2), torch.full((2,), 0.5)
    lift = common_error(torch.tensor([100.0, 102]), halves, zeros, zeros)
    assert lift.item() == pytest.approx(202 * (1 - 9 / 101**2))
    assert common_error(torch.tensor([0.0, 2]), halves, zeros, zeros) == 0
    assert common_error(torch.tensor([100.0, 102]), torch.ones(2), zeros, zeros) == 0  # no value fits gamma = 1


def test_a_share_of_the_entropy_bonus_falls_and_the_kl_term_is_added_by_hand():
    settings = {"algorithm.entropy_bonus": 0.5, "algorithm.entropy_fall": 0.8, "algorithm.kl_weight": 3}
    learner = roles_for(spec_for("CartPole-v1", settings | {"network.head_scale": 0}, "ppo"))[0]
    learner.set_progress(0.25)
    zero, was = torch.zeros(1), torch.tensor([0.25]).log()
    loss = learner.algorithm.loss(Minibatch(torch.zeros(1, 4), zero.long(), was, zero, zero))
    assert loss.value.item() == pytest.approx(3 * (2 - 1 - math.log(2)) - 0.4 * math.log(2))
