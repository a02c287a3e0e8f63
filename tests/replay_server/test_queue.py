import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from brickyard.core.blocks import segment_dtype, unpack
from brickyard.core.data import Episodes, Rollouts
from brickyard.core.messages import Dequeued, NotYet, Version
from brickyard.replay_server.queue import Queue
from tests.helpers import block_of, request

FIRST, SECOND, THIRD = (Version(1, update) for update in range(3))
STEP = np.dtype("i4,i4,i4")


def opened(actors, data=Episodes(5), envs=4, batched=False):  # noqa: B008
    queue = Queue(data, envs, batched)
    queue.set_actors(actors)
    queue.sample(request(version=FIRST))
    return queue


def hand_in(queue, actor, ticket=None):
    """Each trajectory is one step, which holds its ticket's update and number, and its row."""
    if ticket:
        steps = np.array([(ticket.version.update, ticket.number, row) for row in range(ticket.rows)], STEP)
        queue.insert(block_of(steps, [1] * ticket.rows, ticket=ticket), actor)
    return queue.permit(actor).ticket


def served(queue, weights=FIRST, next_update=None):
    if isinstance(reply := queue.sample(request(version=weights, next_update=next_update)), Dequeued):
        return [step for message in reply.blocks for step in unpack(message, STEP, segment_dtype(0)).steps.tolist()]
    return None


@pytest.mark.parametrize(("actors", "hands"), [([7], [4]), ([7, 8], [3, 2]), (range(6), [1, 1, 1, 1, 1, 0])])
def test_rows_are_shared_out_within_each_actors_environments(actors, hands):
    queue = opened(actors)
    assert hand_in(queue, 99) is None
    assert [getattr(hand_in(queue, actor), "rows", 0) for actor in actors] == hands


def test_a_batched_simulator_plays_all_its_rows_or_none():
    queue = opened(range(3), Rollouts(4, 2, max_lag=1), batched=True)
    assert [getattr(hand_in(queue, actor), "rows", 0) for actor in range(3)] == [4, 4, 0]


def test_an_update_waits_for_its_slowest_episode_and_is_served_until_the_learner_has_it():
    queue = opened([7, 8])
    quick, slow = hand_in(queue, 7), hand_in(queue, 8)
    assert hand_in(queue, 7, quick) is None  # and not more episodes, which would crowd the long ones out
    assert served(queue) is None
    hand_in(queue, 8, slow)
    assert served(queue) == served(queue) == [(0, 0, 0), (0, 0, 1), (0, 0, 2), (0, 1, 0), (0, 1, 1)]
    assert served(queue, FIRST, SECOND) is None
    assert hand_in(queue, 7) is None
    assert queue.report().update_due
    served(queue, SECOND)
    assert hand_in(queue, 7).version == SECOND
    assert not queue.report().update_due


def test_a_new_learner_voids_the_episodes_under_way_and_the_old_one_gets_nothing():
    queue, successor = opened([7]), Version(9, 0)
    old = hand_in(queue, 7)
    served(queue, successor)
    assert hand_in(queue, 7, old).version == successor
    assert queue.report().size == 0
    for _ in range(2):
        hand_in(queue, 7, hand_in(queue, 7))
    assert isinstance(queue.sample(request(version=THIRD)), NotYet)
    assert len(served(queue, successor)) == 5


def test_with_a_lag_actors_play_while_the_learner_learns_and_a_straggler_holds_nobody_up():
    queue = opened([7, 8], Rollouts(2, 2, max_lag=1), envs=1)
    straggler = hand_in(queue, 8)
    for _ in range(2):
        hand_in(queue, 7, hand_in(queue, 7))
    assert len(served(queue)) == 2
    assert served(queue, FIRST, SECOND) is None  # the learner is at work on those
    assert hand_in(queue, 7, playing := hand_in(queue, 7)) is None
    assert playing.rows == 1
    served(queue, SECOND)
    hand_in(queue, 7, hand_in(queue, 7))
    assert [update for update, _, _ in served(queue, SECOND)] == [0, 1]
    served(queue, THIRD)
    assert hand_in(queue, 8, straggler).version == THIRD
    assert queue.report().size == 0


MISHAPS = ["poll", "finish", "lose the reply", "die", "fetch", "learn"]


@given(st.integers(0, 2), st.lists(st.tuples(st.sampled_from(MISHAPS), st.integers(0, 2)), max_size=150))
def test_whatever_befalls_them_updates_come_with_fresh_trajectories_that_are_used_once(max_lag, mishaps):
    actors, weights, updates = [0, 1, 2], 0, []
    queue, hands = opened(actors, Rollouts(3, 2, max_lag), envs=2), dict.fromkeys(actors)
    calm = [*(("finish", place) for place in range(3)), ("fetch", 0), ("learn", 0)]
    for what, place in [*mishaps, *calm * 12]:
        actor = actors[place]
        if what == "die":
            actors[place] = successor = max(actors) + 1
            queue.set_actors(actors)
            hands[successor] = None
            assert hand_in(queue, actor, hands[actor]) is None  # it may still be talking
        elif what == "lose the reply":
            hand_in(queue, actor, hands[actor])
        elif what == "learn":
            weights = min(weights + 1, len(updates))
        elif what == "fetch":
            updates += filter(None, [served(queue, Version(1, weights), Version(1, len(updates)))])
        else:
            hands[actor] = hand_in(queue, actor, hands[actor] if what == "finish" else None)
        assert queue.report().size <= 3 * (1 + max_lag)
    assert len(updates) >= 3
    assert len({step for steps in updates for step in steps}) == 3 * len(updates)
    for number, steps in enumerate(updates):
        assert all(number - max_lag <= update <= number for update, _, _ in steps)
