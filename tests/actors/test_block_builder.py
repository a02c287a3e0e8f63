from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from brickyard.actors.block_builder import BlockBuilder, n_step_returns
from brickyard.actors.time_step import TimeStep
from brickyard.algorithms.registry import build_algorithm
from brickyard.core.data import Transitions
from brickyard.core.settings import ActorSettings, NetworkSettings, Settings
from brickyard.core.spaces import Spaces
from brickyard.core.spec import RunSpec
from brickyard.networks.policies import Step
from tests.helpers import segments_of, spec_for


def add(builder, row, action=0, reward=0, **columns):
    no, frames, rewards = np.zeros(1, bool), np.zeros((1, 4), np.float32), np.array([reward])
    result = TimeStep(frames, frames, rewards, rewards, no, no, no, ~no, None)
    step = Step(np.array([action]), {name: np.array([value]) for name, value in columns.items()})
    builder.add(np.array([row]), frames, np.empty((1, 0)), step, result)
    return segments_of(builder.cut())


def test_returns_by_hand():
    rewards, terminal, left = (
        np.array([1.0, 2, 4, 8, 16, 32]),
        np.array([0, 1, 0, 0, 0, 0]),
        np.array([5, 4, 3, 2, 1, 1]),
    )
    sums, discounts, ahead = n_step_returns(rewards, terminal, left, 2, 0.5)
    assert sums.tolist() == [2, 2, 8, 16, 16, 32]
    assert discounts.tolist() == [0, 0, 0.25, 0.25, 0.5, 0.5]
    assert ahead.tolist() == [2, 2, 2, 2, 1, 1]


def test_first_priorities_by_hand():
    settings = {"algorithm.n_step": 2, "algorithm.gamma": 0.5, "algorithm.gap_increase": 0.25}
    spec = spec_for("CartPole-v1", settings | {"actors.chunk_steps": 2, "replay.priority_exponent": 1})
    builder = BlockBuilder(spec, 1, estimate=build_algorithm(spec).make_error_estimator())
    moves = [(1, 3, 7), (2, 20, 20), (4, 0, 8), (0, 0, 40)]
    [segment] = [s for reward, q, best in moves for s in add(builder, 0, 0, reward, _q_taken=q, _q_best=best)]
    np.testing.assert_allclose(segment.priorities, [(2 + 8 / 4) - 4 / 4 - 3 + 0.001, 20 - (4 + 40 / 4) + 0.001])
    assert segment.steps.itemsize == 12 + 2 * 16  # the Q-values stay behind


def test_only_the_first_segments_are_staggered():
    spec = spec_for("CartPole-v1", {"algorithm.n_step": 2, "actors.chunk_steps": 4})
    builder = BlockBuilder(replace(spec, columns=()), 4)
    segments = [segment for action in range(11) for segment in add(builder, 3, action)]
    assert [segment.steps["action"].tolist() for segment in segments] == [[0], [1, 2, 3, 4], [5, 6, 7, 8]]


@given(st.integers(1, 5), st.integers(1, 6), st.sampled_from([0.05, 0.5]), st.integers(0, 2**32))
def test_rows_that_play_at_their_own_pace_give_each_transition_once(n, chunk_steps, ending, seed):
    """A row's observation counts up, so it names its step. Some steps only reset their row."""
    rows, random = np.array([0, 1, 2, 65_535]), np.random.default_rng(seed)
    settings = Settings(actors=ActorSettings(chunk_steps=chunk_steps), network=NetworkSettings(normalise_rewards=False))
    spec = RunSpec(settings, Spaces((1,), 1, "float32", 2), np.zeros(1, np.float32), data=Transitions(n), gamma=0.5)
    builder, blocks = BlockBuilder(spec, 2**16), []
    seen, resetting, episodes = np.float32([[0], [1000], [2000], [3000]]), np.zeros(4, bool), [[[]] for _ in rows]
    for _ in range(40):
        who = np.flatnonzero(random.random(4) < 0.8)
        acted, rewards = ~resetting[who], random.integers(9, size=len(who)).astype(float)
        ended = acted & (random.random(len(who)) < ending)
        terminal, frames = ended & (random.random(len(who)) < 0.5), seen[who] + 1
        resetting[who] = ended & (who % 2 == 0)
        result = TimeStep(
            frames + (ended & ~resetting[who])[:, None], frames, rewards, rewards, terminal, ended, ended, acted, None
        )
        builder.add(rows[who], seen[who], np.empty((len(who), 0)), Step(np.zeros(len(who))), result)
        for place in np.flatnonzero(acted):
            episodes[who[place]][-1].append((seen[who[place], 0], rewards[place], terminal[place]))
            episodes[who[place]] += [[]] * int(ended[place])
        seen[who] = result.observations
        blocks += [builder.cut()] if random.random() < 0.3 else []
    blocks = list(filter(None, [*blocks, builder.cut(everything=True)]))

    expected = []
    for episode in (episode for each in episodes for episode in each):
        for start in range(len(episode)):
            span = episode[start : start + n]
            total = sum(reward / 2**ahead for ahead, (_, reward, _) in enumerate(span))
            expected.append((span[0][0], total, (not span[-1][2]) / 2 ** len(span), span[-1][0] + 1))
    steps = [step for block in blocks for step in block.steps]
    assert sorted((s["frame"][0], s["reward"], s["discount"], s["next_frame"][0]) for s in steps) == sorted(expected)
    assert max(block.lengths.max() for block in blocks) <= chunk_steps + n
