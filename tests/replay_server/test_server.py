import numpy as np
import pytest

from brickyard.core.blocks import pack
from brickyard.core.messages import NotYet, PriorityUpdate, Version
from tests.helpers import block_of, request, server_for, spec_for

NOTHING = b""


def steps(count):
    return pack(block_of(np.zeros(count, spec_for("CartPole-v1").step_dtype), [count], np.ones(count)))


@pytest.fixture
def server():
    settings = {"replay.warmup_steps": 10, "replay.samples_per_step": 1, "actors.envs": 1, "actors.chunk_steps": 4}
    return server_for(spec_for("CartPole-v1", settings | {"learner.batch_size": 4, "learner.batches_per_request": 1}))


def test_it_warms_up_then_serves_and_pauses_actors_that_run_ahead(server):
    server.insert(steps(9), None)
    assert server.sample(request()) == NotYet(worth_waiting=False)
    server.insert(steps(4), None)
    assert server.sample(request()) == NotYet(worth_waiting=True)
    assert not server.insert(steps(8), None).permit.pause
    assert server.insert(steps(1), None).permit.pause  # two requests and an actor's segment ahead
    assert len(server.sample(request()).keys) == 4
    assert not server.insert(NOTHING, None).permit.pause


def test_weights_go_to_those_behind_and_a_dead_learners_are_ignored(server):
    server.sample(request(version=Version(7, 30)))
    server.sample(request(version=Version(1, 900)))
    assert server.insert(NOTHING, Version(7, 30)).weights is None
    for behind in (None, Version(1, 900), Version(7, 20)):
        assert server.insert(steps(3), behind).weights.version == Version(7, 30)
    report = server.report()
    assert (report.inserted_steps, report.lag_sum) == (3, 30)


def test_priorities_for_another_incarnation_are_dropped_and_counted(server):
    server.insert(steps(20), None)
    ours, theirs = (PriorityUpdate(shard, np.array([key]), np.array([1e9])) for shard, key in ((1, 5), (2, 6)))
    assert server.sample(request([ours, theirs])).keys.tolist() == [5] * 4
    assert server.report().table.stale_priorities == 1
