import shutil
from collections import namedtuple
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from brickyard import EpsilonGreedy
from brickyard.algorithms import ppo, sac
from brickyard.algorithms.registry import build_algorithm
from brickyard.learner import fast_step
from brickyard.networks.tracing import loops, products
from brickyard.networks.tracing.trace import Trace
from brickyard.runs.logs import read_lines
from tests.helpers import BRIEF, spec_for, tiny

Batch = namedtuple("Batch", "values")


def state(folder):
    return safetensors.torch.load_file(max((folder / "checkpoints").iterdir()) / "learner.safetensors")


def count_replays(monkeypatch):
    """Returns a list that grows by True for each replay of a gradient step, and by False for each of an actor's."""
    replays, replay = [], Trace.run
    monkeypatch.setattr(Trace, "run", lambda self: replays.append(hasattr(self.inputs, "actions")) or replay(self))
    return replays


def run(train, algorithm, actions, out, **changes):
    preset, settings = tiny(algorithm)
    settings |= {"env.kwargs.actions": actions, "learner.schedule": "cosine", "learner.batch_size": 25}
    settings["learner.optimizer_epsilon"] = 1e-3  # or Adam makes a full step of a gradient that is only rounding
    settings |= {f"learner.{key}": value for key, value in changes.items()}
    return state(train("--env", "toy_envs:Cue", "--steps", 400, preset=preset, out=out, settings=BRIEF | settings))


@pytest.mark.parametrize(
    ("algorithm", "actions"),
    [
        ("discrete", "masked"),
        ("averaged-dqn", "choices"),
        ("ppo", "masked"),
        ("ppo", "box"),
        ("sac", "box"),
        ("plain-sac", "box"),
    ],
)
def test_a_traced_run_learns_what_an_eager_one_does(train, monkeypatch, algorithm, actions):
    monkeypatch.setattr(fast_step, "EAGER_STEPS", 2)
    monkeypatch.setattr("brickyard.networks.tracing.rows.EAGER_CALLS", 2)
    replays = count_replays(monkeypatch)
    eager = run(train, algorithm, actions, "eager", trace=False)
    assert not replays
    torch.testing.assert_close(run(train, algorithm, actions, "traced"), eager, atol=2e-4, rtol=1e-3)
    assert min(replays.count(True), replays.count(False)) > 20
    assert "cannot be traced" not in train.result.out + train.result.err


WEIGHT, BIAS = torch.linspace(-1, 2, 37), torch.linspace(3, 1, 37)
FUNCTIONS = {
    "arithmetic": lambda x: (2 - x) * x[0] / (1 + x.abs()).sqrt() - torch.add(x, x, alpha=3) + x**2 + (-x).exp(),
    "floors": lambda x: x.div(0.3, rounding_mode="floor") + (x > 0) * x + x.double().pow(3).float(),
    "clamps": lambda x: x.clamp(-0.5, 0.1) + x.clamp(min=0.2) + x.clamp(max=0) + x.T.clamp(0, 1).T + x.minimum(x[1]),
    "sums": lambda x: x.sum() + x.mean() + x.mean(0) + x.sum(1, keepdim=True) + x.mean((0, 1), keepdim=True),
    "joins": lambda x: torch.cat([x, torch.stack([x[:, 0], x[:, 1]], -1)], 1) + torch.stack([x, x]).mean(),
    "activations": lambda x: x.tanh() + x.relu() + (x * 2).relu_() + x.T.relu().T + x.where(x > 1, 0),
    "layer norm": lambda x: functional.layer_norm(x + 5, [37]),
    "affine layer norm": lambda x: functional.layer_norm(x, [37], WEIGHT * x[0], BIAS * x[1]),
    "norms": lambda x: x * x.norm() / sum(torch._foreach_norm([x[0], x[1], x[:, 2]])) + x[0].norm(1),
    "literals": lambda x: torch.tensor([1.0]).add_(x[0, 0]) * x,
    "indices": lambda x: x[torch.arange(len(x)), x.argmax(1)][:, None] * x + x[:, torch.arange(37).flip(0)],
    "others": lambda x: functional.gelu(x) + x.softmax(1).cumsum(0) + x.sort(1).values + x.var(0) + x.roll(1, 1).tril(),
    "products": lambda x: functional.linear(x, x[:5], x[0, :5]) / 37,
}


@pytest.mark.parametrize("rows", [6, 300])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_replay_gives_the_values_and_gradients_that_torch_does(name, rows):
    def step(batch):
        values = batch.values.detach().requires_grad_()
        result = FUNCTIONS[name](values)
        [gradient] = torch.autograd.grad(result.sin().mean(), values)
        return torch.cat([result.detach().flatten(), rows * gradient.flatten()])

    torch.manual_seed(0)
    replay = fast_step.TracedStep(step, pytest.fail)
    for _ in range(fast_step.EAGER_STEPS + 1):
        replay(Batch(torch.randn(rows, 37)))
    for spoilt in (False, True, False):
        batch = Batch(torch.randn(rows, 37))
        if spoilt:  # the learner must get to see it
            batch.values[2, 3] = torch.nan
            assert replay(batch).isnan().any()
        else:
            torch.testing.assert_close(replay(batch), step(batch), atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("look", [lambda x: x * x[0].item(), lambda x: x[x > 0]])
def test_a_step_that_depends_on_its_data_goes_on_eagerly_with_a_warning(monkeypatch, look):
    monkeypatch.setattr(fast_step, "EAGER_STEPS", 1)
    warnings, calls = [], []
    step = fast_step.TracedStep(lambda batch: calls.append(1) or look(batch.values), warnings.append)
    for first in (1.0, 2.0, -3.0, 4.0):
        assert torch.equal(step(Batch(values := torch.tensor([first, 1]))), look(values))
    assert len(calls) == 4
    assert len(warnings) == 1
    assert "cannot be traced" in warnings[0]


@given(st.tuples(*[st.sampled_from([1, 2, 4, 7, 16, 33, 130, 300])] * 3), st.tuples(*[st.booleans()] * 5))
def test_a_product_of_any_shape_and_layout_is_torchs(shape, choices):
    (rows, terms, columns), (turned_left, turned_right, batched, biased, wide) = shape, choices
    torch.manual_seed(0)
    left = torch.randn(2, terms, rows).mT if turned_left else torch.randn(rows, terms + 3)[:, 1:-2].expand(2, -1, -1)
    right = torch.randn(2, columns, terms).mT if turned_right else torch.randn(2, terms, columns)
    left, right, bias = (each if batched else each[1] for each in (left, right, torch.randn(2, 1, columns)))
    wanted = left @ right + bias * biased
    room = torch.full((wanted.numel() + 64,), 7.0)
    with mock.patch.multiple(products, HAS_AVX2=True, HAS_AVX512=wide):
        products.bind_product(room[32:-32].view_as(wanted), left, right, *[bias] * biased)()
    torch.testing.assert_close(room[32:-32].view_as(wanted), wanted, atol=1e-4, rtol=1e-4)
    assert room[:32].tolist() == room[-32:].tolist() == [7] * 32


def test_tanh_is_as_exact_as_float32_allows():
    sizes = np.geomspace(1e-30, 1e30, 100_000, dtype=np.float32)
    values = np.r_[sizes, -sizes, np.linspace(-12, 12, 100_001), np.inf, -np.inf, np.nan].astype(np.float32)
    loops.tanh(values, found := np.empty_like(values))
    np.testing.assert_allclose(found, np.tanh(values.astype(float)), rtol=5e-7)
    assert np.nanmax(abs(found)) == 1


def test_an_actors_trace_follows_new_weights_new_lenses_and_any_number_of_rows():
    algorithm = build_algorithm(spec_for("CartPole-v1", {"network.head_scale": 1})).eval()
    traced, eager, random = algorithm.make_policy(), algorithm.make_policy(), np.random.default_rng(0)
    traced.use_a_trace()
    for rows in [4] * 60 + [2, 9, 1, 0, 3, 9]:
        if not rows:  # a sentinel has come
            seen = torch.randn(500, 4).index_fill_(0, torch.arange(5), 1e9)
            (other := build_algorithm(algorithm.spec).online).observe(seen, torch.ones(9), torch.ones(9))
            algorithm.online.load_state_dict(other.state_dict())
            assert algorithm.online.torso[0].normaliser.extra_steps
            continue
        observations = random.standard_normal((rows, 4), np.float32)
        np.testing.assert_allclose(traced.outputs(observations), eager.outputs(observations), atol=1e-5)


def test_an_actor_gives_up_a_trace_that_has_missed_something():
    class PartlyInNumpy(torch.nn.Linear):
        def forward(self, values):
            return super().forward(torch.from_numpy(np.sin(values.numpy())))

    network, spaces, random = PartlyInNumpy(4, 2), spec_for("CartPole-v1").spaces, np.random.default_rng(0)
    traced, eager = EpsilonGreedy(network, spaces), EpsilonGreedy(network, spaces)
    traced.use_a_trace()
    for observations in random.standard_normal((40, 3, 4), np.float32):
        np.testing.assert_allclose(traced.outputs(observations), eager.outputs(observations), atol=1e-5)


OWN = """
import brickyard, torch

def torso(shape):
    return torch.nn.Sequential(torch.nn.Linear(shape[0], 16), torch.nn.SiLU())

def static_torso(shape):
    return torso(shape)

static_torso.static_step = True

class Plain(brickyard.DQN):
    pass

class Static(brickyard.DQN):
    static_step = True

class Child(Static):
    pass

class Annealed(Static):
    static_step, weight = True, 1.0

    def loss(self, batch):
        loss = super().loss(batch)
        return loss._replace(logs={"weight": loss.value * 0 + self.weight})

    def after_update(self, updates):
        self.weight = 1.0 if updates < 40 else 0.5
"""


@pytest.mark.parametrize(
    ("preset", "settings", "traced"),
    [
        ("ppo", {"algorithm.name": "copied_ppo:PPO"}, True),
        ("sac", {"algorithm.name": "copied_sac:SAC", "env.kwargs.actions": "box"}, True),
        ("ppo", {"network.torso": "own:static_torso"}, True),
        ("ppo", {"network.torso": "own:torso"}, False),
        ("discrete", {"algorithm.name": "own:Static", "network.torso": "own:torso"}, True),
        ("discrete", {"algorithm.name": "own:Plain"}, False),
        ("discrete", {"algorithm.name": "own:Child"}, False),
    ],
)
def test_a_users_code_is_traced_if_it_says_that_it_is_static(train, monkeypatch, preset, settings, traced):
    Path("own.py").write_text(OWN)
    shutil.copy(ppo.__file__, "copied_ppo.py"), shutil.copy(sac.__file__, "copied_sac.py")
    replays = count_replays(monkeypatch)
    train("--env", "toy_envs:Cue", "--steps", 700, preset=preset, settings=tiny(preset)[1] | settings)
    assert set(replays) == ({True, False} if traced else set())
    assert "eagerly" not in train.result.out + train.result.err


def test_a_step_that_is_not_as_static_as_it_says_goes_on_eagerly_with_a_warning(train):
    Path("own.py").write_text(OWN)
    settings = {"algorithm.name": "own:Annealed", "metrics.every_seconds": 0.1}
    folder = train("--env", "toy_envs:Cue", "--steps", 12_000, preset="discrete", settings=settings)
    assert "static_step is set" in train.result.out
    assert read_lines(folder / "metrics.jsonl")[-1]["weight"] == 0.5
