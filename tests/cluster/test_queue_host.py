"""Without Ray: its methods are plain coroutines."""

import asyncio

import pytest

from brickyard.cluster import queue_host
from brickyard.cluster.queue_host import ReplayServer
from brickyard.core.messages import Dequeued, NotYet, Version, Weights
from tests.helpers import request, roles_for, spec_for, take_step

FIRST, SECOND = Version(1, 0), Version(1, 1)


@pytest.fixture
def roles():
    settings = {"algorithm.rollouts_per_update": 2, "algorithm.rollout_steps": 1, "algorithm.max_lag": 0}
    _, server, actor = roles_for(spec_for("CartPole-v1", settings | {"actors.envs": 2}, "ppo"))
    take_step(actor, 0)
    host = ReplayServer("replay-0", None, gpus=None)
    host.server = server
    return host, actor.take_message()


async def is_held(call):
    return bool((await asyncio.wait([call], timeout=0.01))[1])


def test_each_side_is_answered_by_the_others_news_and_not_by_the_clock(roles, monkeypatch):
    monkeypatch.setattr(queue_host, "HOLD_SECONDS", 600)
    host, rollouts = roles

    async def update():
        sample = asyncio.create_task(host.sample(request()))
        assert await is_held(sample)
        insert = asyncio.create_task(host.insert(rollouts, FIRST, 0))
        assert isinstance(await sample, Dequeued)
        sample = asyncio.create_task(host.sample(request(next_update=SECOND)))
        await host.publish(Weights(Version(7, 5), b"another learner's"))
        assert await is_held(insert)
        await host.publish(Weights(SECOND, b"new"))
        reply = await insert
        assert reply.weights == Weights(SECOND, b"new")
        assert (reply.permit.ticket.version, reply.permit.ticket.rows) == (SECOND, 2)
        assert await is_held(sample)

    asyncio.run(asyncio.wait_for(update(), 30))


def test_with_no_news_each_side_still_hears_from_the_shard(roles):
    host, _ = roles

    async def ask():
        return await asyncio.gather(host.sample(request()), host.insert(b"", FIRST, 99))

    refusal, reply = asyncio.run(asyncio.wait_for(ask(), 30))
    assert (refusal, reply.permit.pause) == (NotYet(worth_waiting=True), True)
