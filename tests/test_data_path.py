"""From an environment's step to a decoded batch, against a naive account that keeps every observation whole."""

import time
from functools import partial

import ale_py
import gymnasium
import numpy as np
import pytest
import torch

from brickyard.actors import actor as actor_module
from brickyard.actors import atari
from brickyard.actors.making import find_spec
from brickyard.actors.opening import make_environments
from brickyard.core.messages import Sample, SequenceSample
from brickyard.learner.batches import SampledBatches, SampledSequences
from tests.helpers import BREAKOUT, CPU, play_an_update, request, server_for, spec_for, take_step

ENVS, GAMMA, MAX_FRAMES = 2, 0.5, 640


class Spy:
    def __init__(self, envs):
        self.envs, self.actions, self.batched = envs, [], False

    def reset(self, seed):
        self.seed = seed
        return self.envs.reset(seed)

    def step(self, actions, which):
        self.actions.append(actions)
        return self.envs.step(actions, which)


def atari_games(seed, actions, seen):
    """Each game as its observations and its moves (action, reward, terminal), from a bare emulator."""
    env = ale_py.AtariVectorEnv("breakout", 1, max_num_frames_per_episode=MAX_FRAMES, noop_max=1)
    stacks, info = env.reset(seed=seed)
    frames, moves = [stacks[0, -1].copy()] * 4, []
    for action in actions:
        lives = info["lives"][0]
        stacks, reward, terminated, truncated, info = env.step(np.array([action]))
        lost = info["lives"][0] < lives
        frames.append(stacks[0, -1].copy())
        moves.append((action, reward[0], terminated[0] or lost))
        seen |= {name for name, it in [("life", lost), ("end", terminated[0]), ("cut", truncated[0])] if it}
        if terminated[0] or truncated[0]:
            yield [np.stack(frames[t : t + 4]) for t in range(len(moves) + 1)], moves
            stacks, _, _, _, info = env.step(np.array([0]))  # in this mode, the step after an end is the reset
            frames, moves = [stacks[0, -1].copy()] * 4, []
    yield [np.stack(frames[t : t + 4]) for t in range(len(moves) + 1)], moves


def toy_games(env_id, dtype, seed, actions, seen):
    env = gymnasium.make(find_spec(env_id))
    observations, moves = [env.reset(seed=seed)[0].astype(dtype)], []
    for action in actions:
        observation, reward, terminated, truncated, _ = env.step(action - 1)
        observations.append(observation.astype(dtype))
        moves.append((action, reward, terminated))
        seen |= {name for name, it in [("end", terminated), ("cut", truncated)] if it}
        if terminated or truncated:
            yield observations, moves
            observations, moves = [env.reset()[0].astype(dtype)], []
    yield observations, moves


def fingerprint(observation, action, reward, discount, following):
    return hash((observation.tobytes(), int(action), np.float32(reward), np.float32(discount), following.tobytes()))


def naive_transitions(observations, moves, n):
    for t, (action, _, _) in enumerate(moves):
        total, discount = 0.0, 1.0
        for _, reward, terminal in moves[t : t + n]:
            total += discount * reward
            discount *= 0 if terminal else GAMMA
        yield fingerprint(observations[t], action, total, discount, observations[min(t + n, len(moves))])


@pytest.mark.parametrize(
    ("env_id", "n", "chunk_steps", "steps"),
    [
        (BREAKOUT, 3, 32, 450),
        (BREAKOUT, 6, 5, 450),
        ("toy_envs:NoiseVector-v0", 1, 1, 300),
        ("toy_envs:NoiseVector-v0", 5, 8, 300),
        ("toy_envs:NoiseBytes-v0", 30, 4, 300),
        ("toy_envs:NoiseImage-v0", 3, 8, 300),
        ("toy_envs:NoiseLarge-v0", 2, 16, 130),
    ],
)
def test_decoded_samples_equal_the_naive_account(monkeypatch, env_id, n, chunk_steps, steps):
    monkeypatch.setattr(atari, "MAX_NOOPS", 1)  # the twin draws their number differently
    settings = {"algorithm.n_step": n, "algorithm.gamma": GAMMA, "actors.chunk_steps": chunk_steps}
    settings |= {"actors.envs": ENVS, "atari.max_frames": MAX_FRAMES, "replay.capacity": 150}
    settings |= {"replay.priority_exponent": 0, "learner.batch_size": 16, "learner.batches_per_request": 4}
    spec = spec_for(env_id, settings | {"replay.samples_per_step": 4 if env_id == BREAKOUT else 2})
    spy = Spy(make_environments(spec.settings.env, ENVS, spec.settings.atari))
    monkeypatch.setattr("brickyard.actors.opening.make_environments", lambda *_: spy)
    random = np.random.default_rng(0)
    actor, server = actor_module.Actor(spec, 0, time.perf_counter), server_for(spec)

    decoded = set()
    for step in range(steps):
        take_step(actor, 1)
        if step == steps - 1:
            actor.flush()
        server.insert(actor.take_message(), None)
        while isinstance(sample := server.sample(request()), Sample):
            batches = SampledBatches([sample], spec, CPU, random)
            for batch in map(batches.decode, range(len(batches))):
                columns = (batch.observations, batch.actions, batch.rewards, batch.discounts, batch.next_observations)
                decoded |= set(map(fingerprint, *(column.numpy() for column in columns)))

    expected, seen = set(), set()
    for env, actions in enumerate(np.array(spy.actions).T):
        if env_id == BREAKOUT:
            games = atari_games(spy.seed + env, actions, seen)
        else:
            games = toy_games(env_id, spec.spaces.dtype, spy.seed + env, actions, seen)
        for observations, moves in games:
            expected |= set(naive_transitions(observations, moves, n))
    assert seen >= ({"life", "end", "cut"} if env_id == BREAKOUT else {"end", "cut"})
    assert decoded <= expected
    assert len(decoded) > 0.65 * len(expected)
    assert server.report().table.size <= 150 < steps * ENVS


@pytest.mark.parametrize("env_id", [BREAKOUT, "toy_envs:NoiseVector-v0"])
@pytest.mark.parametrize("decoded_at_once", [True, False])
def test_rollouts_equal_the_naive_account_row_for_row(monkeypatch, env_id, decoded_at_once):
    monkeypatch.setattr(atari, "MAX_NOOPS", 1)
    monkeypatch.setattr("brickyard.learner.batches.SMALL_TRAJECTORIES_BYTES", 2**30 * decoded_at_once)
    settings = {"algorithm.rollout_steps": 75, "algorithm.rollouts_per_update": 3, "algorithm.gamma": GAMMA}
    spec = spec_for(env_id, settings | {"actors.envs": 1, "atari.max_frames": MAX_FRAMES}, "ppo")
    spy = Spy(make_environments(spec.settings.env, 1, spec.settings.atari))
    monkeypatch.setattr("brickyard.actors.opening.make_environments", lambda *_: spy)
    data, rows = play_an_update(spec)[1].decode(0), torch.arange(225)
    columns = data.observations(rows), data.actions, data.rewards, data.discounts, data.next_observations(rows)

    twin = atari_games if env_id == BREAKOUT else partial(toy_games, env_id, spec.spaces.dtype)
    episodes = list(twin(spy.seed, np.ravel(spy.actions), set()))
    expected = [step for observations, moves in episodes for step in naive_transitions(observations, moves, 1)]
    assert list(map(fingerprint, *(column.numpy() for column in columns))) == expected
    ends = np.cumsum([len(moves) for _, moves in episodes[:-1]]) - 1
    assert rows[data.ended].tolist() == ends.tolist() != []
    assert rows[data.last].tolist() == sorted({*ends, 74, 149, 224})


@pytest.mark.parametrize(
    ("env_id", "length", "burn_in", "n"),
    [(BREAKOUT, 16, 4, 3), ("toy_envs:NoiseVector-v0", 2, 5, 6), ("toy_envs:NoiseImage-v0", 7, 0, 1)],
)
def test_sequences_equal_stretches_of_the_naive_account(monkeypatch, env_id, length, burn_in, n):
    monkeypatch.setattr(atari, "MAX_NOOPS", 1)
    settings = {"algorithm.sequence_steps": length, "algorithm.burn_in_steps": burn_in, "algorithm.n_step": n}
    settings |= {"algorithm.gamma": GAMMA, "actors.envs": 1, "atari.max_frames": MAX_FRAMES}
    spec = spec_for(env_id, settings | {"replay.samples_per_step": 20, "learner.batch_size": 4}, "r2d2")
    spy = Spy(make_environments(spec.settings.env, 1, spec.settings.atari))
    monkeypatch.setattr("brickyard.actors.opening.make_environments", lambda *_: spy)
    actor, server = actor_module.Actor(spec, 0, time.perf_counter), server_for(spec)
    for _ in range(300):
        take_step(actor, 1)
    actor.flush()
    server.insert(actor.take_message(), None)

    twin = atari_games if env_id == BREAKOUT else partial(toy_games, env_id, spec.spaces.dtype)
    episodes = [list(naive_transitions(*episode, n)) for episode in twin(spy.seed, np.ravel(spy.actions), set())]
    learnt = set()
    while isinstance(sample := server.sample(request()), SequenceSample):
        batches = SampledSequences([sample], spec, CPU, np.random.default_rng(0))
        for batch in map(batches.decode, range(len(batches))):
            for seen, _, actions, rewards, discounts, following, learns, _ in zip(*(c.numpy() for c in batch)):  # noqa: B905
                first, end = np.flatnonzero(learns)[[0, -1]] + [0, 1]
                steps = list(map(fingerprint, seen[:end], actions, rewards, discounts, seen[following]))
                places = [t for each in episodes for t in range(len(each)) if each[t : t + end] == steps]
                assert first == burn_in or 0 in places, "only an episode's start has less burn-in"
                assert places
                learnt |= set(steps[first:])
    assert learnt == {step for each in episodes for step in each}
