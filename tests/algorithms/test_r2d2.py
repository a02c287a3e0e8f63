import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import brickyard
from brickyard.algorithms.r2d2 import rescale, sequence_errors, unscale
from tests.helpers import BRIEF, hand_in, request, roles_for, spec_for, take_step, tiny


def test_rescaling_by_hand():
    assert rescale(torch.tensor([0.0, 3, -99])).tolist() == pytest.approx([0, 1.003, -9.099])


@given(st.floats(-1e9, 1e9, width=32, allow_subnormal=False))
def test_unscale_undoes_it_to_the_precision_of_float32(value):
    assert unscale(rescale(torch.tensor(value))).item() == pytest.approx(value, rel=2e-6, abs=1e-30)


def test_a_sequences_error_mixes_its_largest_and_its_mean():
    errors, learns = torch.tensor([[0.0, -4, 2], [1, 0, 0]]), torch.tensor([[False, True, True], [True, False, False]])
    assert sequence_errors(errors, learns, 0.75).tolist() == [3 + 3 / 4, 1]


def test_the_loss_by_hand_with_decoys_in_the_burn_in_and_the_padding():
    """The rescaled Q-values are the observations themselves, and twice them in the target network."""
    plain = {"network.mlp_widths": [], "network.dueling": False, "network.normalise_observations": False}
    r2d2 = roles_for(spec_for("toy_envs:Endless-v0", plain, "r2d2"))[0].algorithm
    with torch.no_grad():
        r2d2.online.head.weight.zero_()[:, :2] = torch.eye(2)
        r2d2.target.head.weight.zero_()[:, :2] = torch.tensor([[2.0, 0], [0, -2]])
    observations = torch.tensor([[[9.0, 9], [0.5, 7], [7, 0.25], [0.5015, -5], [9, 9]]])
    columns = [[0, 0, 1, 0], [99.0, 6.5, 3, 99], [1.0, 0.5, 0, 1], [2, 3, 3, 0], [False, True, True, False]]
    batch = brickyard.SequenceBatch(
        observations, torch.zeros(1, r2d2.online.state_size), *(torch.tensor([c]) for c in columns), torch.tensor([2.0])
    )
    # The online network picks action 0, which the target scores 1.003: that is 3. And h(6.5 + 3 / 2) is 2.008.
    first, second = 2.008 - 0.5, 1.003 - 0.25
    loss = r2d2.loss(batch)
    assert loss.value.item() == pytest.approx(2 * (first**2 + second**2) / 2, rel=1e-5)
    assert loss.errors.item() == pytest.approx(0.9 * first + 0.1 * (first + second) / 2, rel=1e-5)


def test_from_the_stored_state_the_learner_finds_the_q_values_that_the_actor_acted_on():
    settings = {"algorithm.sequence_steps": 5, "algorithm.burn_in_steps": 2, "actors.envs": 1, "network.head_scale": 9}
    learner, server, actor = roles_for(spec_for("toy_envs:NoiseVector-v0", settings, "r2d2"))
    seen, advance = {}, actor.policy.advance

    def noting(observations, state):
        q, after = advance(observations, state)
        seen[observations.tobytes()] = q[0]
        return q, after

    actor.policy.advance = noting
    for _ in range(100):
        take_step(actor, 1)
    hand_in(actor, server)
    sample = server.sample(request())
    batch, r2d2 = learner.unpack([sample], np.random.default_rng(0)).decode(0), learner.algorithm
    q = unscale(r2d2._unroll(r2d2.online, batch))[:, :-1, 0][batch.learns].detach()
    assert batch.states.any()
    acted_on = [seen[each.numpy().tobytes()] for each in batch.observations[:, :-1][batch.learns]]
    np.testing.assert_allclose(q, acted_on, atol=1e-4, rtol=1e-4)


def test_q_values_reach_the_true_ones_through_time_limits_and_in_the_rewards_units(train):
    settings = BRIEF | tiny("r2d2")[1] | {"algorithm.gamma": 0.8}
    folder = train("--env", "toy_envs:TimeLimited-v0", "--steps", 3000, preset="r2d2", settings=settings)
    assert brickyard.load_policy(folder).q_values(np.ones(2)) == pytest.approx([5, 5], abs=0.15)
