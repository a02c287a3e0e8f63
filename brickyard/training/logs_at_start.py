"""What a run makes of its logs before it starts: a block of their steps, and a policy or a learner that knows them."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from brickyard.actors.block_builder import BlockBuilder, Outcomes
from brickyard.actors.datasets import Dataset, Episode
from brickyard.actors.opening import make_environments
from brickyard.algorithms.inspection import complete
from brickyard.core.blocks import Block, concatenate, pack
from brickyard.core.settings import NO_SIMULATOR
from brickyard.core.spec import RunSpec
from brickyard.learner.hardware import Hardware, without_denormals
from brickyard.learner.learner import Learner
from brickyard.networks.policies import Exploration, Policy, Step
from brickyard.runs.config import load_settings, with_algorithm_defaults
from brickyard.runs.trained_policy import open_policy

HELD_OUT_SHARE, MOST_HELD_OUT_STEPS = 0.1, 20_000
CLONE_STEPS = 30_000  # that a clone plays, for an algorithm that cannot take its weights
Say = Callable[[str, str], None]  # takes a kind of event and a message


class HeldOut(NamedTuple):
    """Logged steps that are not learnt from."""

    observations: np.ndarray
    actions: np.ndarray

    def error(self, policy: Policy) -> float:
        """Return the share of choices that the policy makes otherwise, or the root mean square of its distance.

        Distances are in half-ranges. If an action has both kinds, it is the mean of the two.
        """
        how, spaces = Exploration(0.0, False, np.random.default_rng(0)), policy.spaces
        parts = np.array_split(self.observations, -(-len(self.actions) // 256))
        chosen = np.concatenate([policy.step(part, np.zeros((len(part), 0), "f4"), how).actions for part in parts])
        gaps = (spaces.as_actions(spaces.nest(spaces.legal(chosen)), len(chosen)) - self.actions).reshape(
            len(chosen), -1
        )
        choices, numbers = np.split(gaps, [gaps.shape[1] - len(spaces.bounds.low if spaces.bounds else ())], 1)
        errors = [np.mean(choices != 0)] if choices.size else []
        return float(np.mean(errors + ([np.sqrt(np.mean(numbers**2))] if numbers.size else [])))


def read_logs(spec: RunSpec, say: Say) -> tuple[bytes, HeldOut | None]:
    """Return the packed block of all the steps that the run is to learn from, and those that it holds out."""
    settings, builder = spec.settings, BlockBuilder(spec, 1)
    if not settings.data:
        return pack(concatenate([_block(builder, each, spec) for each in _played_by_clone(spec)])), None
    dataset, blocks, held = Dataset(settings.data), list[Block](), list[HeldOut]()
    room = min(int(HELD_OUT_SHARE * dataset.steps), MOST_HELD_OUT_STEPS) * (settings.env.id == NO_SIMULATOR)
    is_held = np.random.default_rng(0).permutation(dataset.episodes) < HELD_OUT_SHARE * dataset.episodes
    for episode, hold in zip(dataset.read(spec.spaces), is_held, strict=False):
        observations, actions, rewards, _ = episode
        kept = max(0, len(rewards) - room * hold)  # of a long episode, only the end is held out
        if kept < len(rewards):
            held.append(HeldOut(observations[kept:-1], actions[kept:]))
            episode, room = (
                Episode(observations[: kept + 1], actions[:kept], rewards[:kept], False),
                room - len(actions[kept:]),
            )
        blocks += [_block(builder, episode, spec)] if kept else []
    block, held_out = concatenate(blocks), HeldOut(*map(np.concatenate, zip(*held, strict=True))) if held else None
    others = f"; {len(held_out.actions):,} more steps are held out" if held_out else ""
    say("note", f"the logs give {len(block.steps):,} steps in {len(blocks):,} episodes{others}")
    for what, steps in dataset.remarks.items():
        say("warning", f"{steps:,} logged steps {what}")
    return pack(block), held_out


def _block(builder: BlockBuilder, episode: Episode, spec: RunSpec) -> Block:
    observations, actions, rewards, terminated = episode
    frames, terminal = observations[1:], np.append(np.zeros(len(rewards) - 1, bool), terminated)
    if spec.spaces.stack > 1:  # an Atari game, of whose stacks only the newest frame is stored
        frames, rewards = frames[:, -1], rewards.clip(-1, 1) if spec.settings.atari.clip_rewards else rewards
    step = Step(actions, {column.name: np.zeros((len(rewards), *column.shape)) for column in spec.columns})
    return builder.of_runs(observations[:1], np.array([len(rewards)]), step, Outcomes(frames, rewards, terminal))


def _played_by_clone(spec: RunSpec) -> Iterator[Episode]:
    """Yield the episodes that the policy in `start_from` plays in `CLONE_STEPS`, with its best actions."""
    settings, how = spec.settings, Exploration(0.0, False, spec.random(0))
    clone = open_policy(Path(str(settings.start_from)), trust=True)
    clone.policy.use_a_trace()
    with closing(make_environments(settings.env, 1, settings.atari, (), spec.env_runs_alone, spec.spaces, 1)) as envs:
        observations = envs.reset(int(how.random.integers(2**30)))
        replace(clone.card, env=settings.env).check_fits(envs.spaces)
        seen, steps, states = [observations[0]], [], np.zeros((envs.rows, 0), np.float32)
        for step in range(1, CLONE_STEPS + 1):
            result = envs.step(actions := clone.policy.step(observations, states, how).actions)
            if result.acted[0]:
                seen.append(
                    np.concatenate([seen[-1][1:], result.frames[:1]]) if spec.spaces.stack > 1 else result.frames[0]
                )
                steps.append((actions[0], result.rewards[0]))
            if steps and (result.ended[0] or result.terminal[0] or step == CLONE_STEPS):
                chosen, rewards = map(np.array, zip(*steps, strict=True))
                yield Episode(np.array(seen), chosen, rewards, bool(result.terminal[0]))
                steps = []
            observations = result.observations
            seen = seen if steps else [observations[0]]


def pretrained(spec: RunSpec, weights: bytes | None, logs: bytes, updates: int, say: Say) -> Learner:
    """Return a learner that has made this many updates on the logs alone, here on the CPU, and counts none of them."""
    say("note", f"learning from the logs alone for {updates:,} updates, before any play")
    learner, random = Learner(spec, Hardware(torch.device("cpu"), False), 0, time.perf_counter), spec.random(0)
    learner.begin(None, weights, logs)
    threads = torch.get_num_threads()
    learner.use_cpus(threads)
    with without_denormals():
        while learner.version.update < updates:
            learner.set_progress(learner.version.update / updates * spec.is_offline)
            learner.accept(learner.unpack([], random, updates - learner.version.update))
            while not learner.needs_data:
                learner.step()
    torch.set_num_threads(threads)
    learner.version = learner.version._replace(update=0)
    return learner


def cloned_weights(spec: RunSpec, weights: bytes | None, say: Say) -> bytes:
    """Return the weights that the preset `bc` learns from the run's logs, in the run's own network."""
    bc = with_algorithm_defaults(load_settings("bc", {}, "pixels" if spec.spaces.has_pixels else "vectors"))
    settings = replace(spec.settings, algorithm=bc.algorithm, learner=bc.learner, replay=bc.replay)
    spec, updates = complete(replace(spec, settings=settings, draws_from_logs=True)), bc.updates or 0
    logs = read_logs(spec, say)[0]
    updates = min(updates, 1000 + len(logs) // spec.step_dtype.itemsize)
    return pretrained(spec, weights, logs, updates, say).weights()
