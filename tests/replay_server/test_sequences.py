import numpy as np
import pytest

from brickyard.core.blocks import concatenate
from brickyard.core.messages import PriorityUpdate, SequenceSample
from brickyard.replay_server.pages import pages
from brickyard.runs.config import read_config
from brickyard.training.planning import make_plan
from tests.helpers import hand_in, request, roles_for, server_for, spec_for, take_step, unpacked

SETTINGS = {"algorithm.sequence_steps": 6, "algorithm.burn_in_steps": 3, "algorithm.n_step": 2, "actors.envs": 2}
SETTINGS |= {"learner.batch_size": 4, "learner.batches_per_request": 2, "replay.samples_per_step": 5}


def played(steps, changes=None, **replay):
    changes = SETTINGS | (changes or {}) | {f"replay.{key}": value for key, value in replay.items()}
    spec = spec_for("toy_envs:NoiseVector-v0", changes, "r2d2")
    _, server, actor = roles_for(spec)
    for _ in range(steps):
        take_step(actor, 1)
        hand_in(actor, server)
    actor.flush()
    hand_in(actor, server)
    return spec, server, actor


def contents(server, spec):
    return concatenate([unpacked(page, spec) for page in pages(server.page)])


def test_each_step_is_new_once_and_is_drawn_as_often_as_the_replay_ratio_says():
    spec, server, actor = played(500)
    actor.flush()
    assert actor.outbox_steps == 0
    assert contents(server, spec).new_steps == actor.sent_steps == 1000
    drawn = 0
    while isinstance(sample := server.sample(request()), SequenceSample):
        drawn += unpacked(sample.block, spec).new_steps
    assert drawn == pytest.approx(5 * 1000, rel=0.05)


def test_a_sequence_is_drawn_by_its_priority_after_evictions_and_from_a_checkpoint():
    spec, server, _ = played(500, capacity=100)
    keys = np.unique(server.sample(request()).keys)[:1]
    favoured = server.sample(request([PriorityUpdate(2, keys, np.array([1e9]))]))
    assert set(favoured.keys) == set(keys)

    restored = server_for(spec)
    for page in pages(server.page):
        restored.restore(page)
    assert list(pages(restored.page)) == list(pages(server.page))
    assert restored.report().table.bytes == server.report().table.bytes
    assert any(segment["burn_in"] == 3 and any(segment["state"]) for segment in contents(restored, spec).segments)


def test_the_plan_counts_the_stored_states():
    changes = {"algorithm.memory_size": 256, "replay.capacity": 500, "replay.warmup_steps": 0}
    estimate = make_plan(
        read_config("r2d2", SETTINGS | changes | {"env.id": "toy_envs:NoiseVector-v0"})
    ).spec.replay_bytes
    assert played(500, changes)[1].report().table.bytes == pytest.approx(estimate, rel=0.15)
