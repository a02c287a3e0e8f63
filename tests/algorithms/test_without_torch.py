"""Actors that play in numpy, against their twins in torch."""

import pickle
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch

from brickyard.actors.actor import Actor
from brickyard.algorithms.registry import build_algorithm
from brickyard.algorithms.without_torch import acting_in_numpy
from brickyard.core.errors import NonFinite
from brickyard.core.messages import Ticket, Version
from tests.algorithms.test_every_space import ALGORITHMS, applies
from tests.helpers import BREAKOUT, CLASSICS, segments_of, spec_for, take_step, tiny, unpacked

VERSION, ENVS = Version(1, 0), 3
ACTIONS = ["discrete", "masked", "choices", "box"]
CASES = [(name, kind, {}) for name in ALGORITHMS for kind in ACTIONS if applies(name, kind)]
CASES += [(name, "masked", {}) for name in CLASSICS]
CASES += [("ppo", "box", {"algorithm.shared_torso": True}), ("discrete", "choices", {"network.dueling_streams": True})]
CASES += [("discrete", "discrete", {"network.mlp_activation": name}) for name in ("leaky-relu", "tanh")]
CASES += [("discrete", "discrete", {"network.normalise_observations": False, "network.normalise_rewards": False})]


def cue_spec(algorithm, actions, changes):
    preset, settings = tiny(algorithm)
    return spec_for("toy_envs:Cue", settings | changes | {"env.kwargs.actions": actions, "actors.envs": ENVS}, preset)


def shaken_weights(spec, spread=0.1):
    """With statistics that are far from 0 and 1, too."""
    torch.manual_seed(0)
    tensors = build_algorithm(spec).make_policy().network.state_dict()
    shaken = {
        name: each + spread * (torch.randn_like(each) if "weight" in name else 5 * torch.rand_like(each))
        for name, each in tensors.items()
        if each.is_floating_point()
    }
    return safetensors.torch.save(tensors | shaken)


def play(spec, weights):
    actor = Actor(spec, 3, time.perf_counter)
    actor.load_weights(VERSION, weights)
    actor.hold(Ticket(VERSION, 0, spec.data.most_in_play(ENVS)))
    for _ in range(40):
        if actor.can_play:
            take_step(actor, 0.2)
    actor.flush()
    return segments_of(unpacked(actor.take_message(), spec))


@pytest.mark.parametrize(("algorithm", "actions", "changes"), CASES)
def test_it_sends_the_same_steps_and_priorities(algorithm, actions, changes):
    check_against_torch(cue_spec(algorithm, actions, changes))


@pytest.mark.parametrize("normalised", [True, False])
@pytest.mark.parametrize(
    ("env", "changes"),
    [
        ("Taxi-v4", {}),
        ("Blackjack-v1", {}),
        ("toy_envs:Cue", {"env.kwargs.observations": "dict", "network.image_encoders": False}),
        ("toy_envs:Cue", {"env.kwargs.observations": "image", "network.torso": "mlp", "network.image_encoders": False}),
    ],
)
def test_on_other_observations_too(env, changes, normalised):
    check_against_torch(spec_for(env, changes | {"actors.envs": ENVS, "network.normalise_observations": normalised}))


def check_against_torch(spec):
    weights, recording = shaken_weights(spec), acting_in_numpy(spec)
    assert b"torch" not in recording
    wanted, segments = play(spec, weights), play(replace(spec, acting_in_numpy=recording), weights)
    assert len(segments) == len(wanted) > 0
    for segment, twin in zip(segments, wanted, strict=True):
        for column in spec.step_dtype.names:
            np.testing.assert_allclose(segment.steps[column], twin.steps[column], rtol=1e-3, atol=1e-4)
        for mine, theirs in zip(segment, twin, strict=True):
            if isinstance(mine, np.ndarray) and mine.dtype.kind == "f":
                np.testing.assert_allclose(mine, theirs, rtol=1e-3, atol=1e-3)


def test_damaged_weights_are_named():
    spec = cue_spec("discrete", "discrete", {})
    with pytest.raises(NonFinite, match="weights are damaged"):
        play(replace(spec, acting_in_numpy=acting_in_numpy(spec)), shaken_weights(spec, np.nan))


def test_convolutions_and_a_users_own_code_stay_with_torch():
    assert acting_in_numpy(spec_for(BREAKOUT)) is None
    assert acting_in_numpy(spec_for("CartPole-v1", {"algorithm.name": "brickyard:DQN"})) is None


def test_such_an_actor_never_imports_torch():
    spec = spec_for("CartPole-v1")
    script = (
        "import pickle, sys, time; import brickyard.cluster.hosts; from brickyard.actors.actor import Actor\n"
        "spec, version, weights = pickle.load(sys.stdin.buffer)\n"
        "actor = Actor(spec, 3, time.perf_counter); actor.load_weights(version, weights)\n"
        "for _ in range(100): actor.step()\n"
        "print(actor.outbox_steps > 0, 'torch' in sys.modules)"
    )
    given = replace(spec, acting_in_numpy=acting_in_numpy(spec)), VERSION, shaken_weights(spec)
    assert subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(given)).split() == [
        b"True",
        b"False",
    ]
