"""Trying the environment out, and checking that a run fits, before anything is started or written."""

import sys
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from brickyard.actors.environments import GymnasiumEnvironments, make_environments, numbers_in
from brickyard.actors.making import atari_rules, comes_with_gymnasium, find_spec
from brickyard.actors.seeding import seeded_globals
from brickyard.actors.segment_builder import SegmentBuilder
from brickyard.actors.time_step import Environments
from brickyard.algorithms.inspection import complete
from brickyard.core.data import Sequences
from brickyard.core.errors import BadInput
from brickyard.core.segments import Segment
from brickyard.core.settings import TORSOS, Settings
from brickyard.core.spaces import Spaces
from brickyard.core.spec import RunSpec
from brickyard.networks.policies import Step
from brickyard.replay_server.ring import SEGMENT_OVERHEAD_BYTES, index_bytes
from brickyard.replay_server.sequence_ring import START_OVERHEAD_BYTES
from brickyard.runs.config import DEFAULT_PRESET, Config, read_config, with_algorithm_defaults
from brickyard.runs.policy_file import read_policy
from brickyard.training import diagnosis, notices
from brickyard.training.data_files import noticing_reads
from brickyard.training.notices import Notice

PROBE_STEPS = 256
PROBE_SECONDS = 2.0
REPLAY_SHARE_OF_MEMORY = 0.7
ACTOR_PROCESS_BYTES = 120_000_000 if sys.platform == "linux" else 300_000_000  # a forked one shares its imports
TAKEN_WITH_WEIGHTS = ("layer_norm", "normalise_observations", "normalise_rewards", "image_encoders", "dueling_streams")


@dataclass(frozen=True)
class Plan:
    spec: RunSpec  # its `replay_bytes` is the estimate for a full replay
    sticky_actions: float | None  # None unless the environment is an Atari game
    notices: tuple[Notice, ...] = ()  # for the start of the run
    paths_read: frozenset[str] = frozenset()  # while the environment was tried
    preset: str | None = None  # if it was chosen for the environment


def plan_new_run(source: str | None, changes: Mapping[str, Any]) -> Plan:
    """With an environment and no preset, its spaces choose one."""
    config = read_config(source or DEFAULT_PRESET, changes)
    if source or "env.id" not in changes or config[None].algorithm.name != "dqn":
        return make_plan(config)
    env, atari = config[None].env, config[None].atari
    with noticing_reads() as read, seeded_globals(config[None].seed):
        if atari_rules(env, atari.preprocess):
            start, loss = config["pixels"].start_from, changes.get("algorithm.loss", "huber")
            if loss != "huber" or (start and not read_policy(Path(start).expanduser())[0].algorithm.get("quantiles")):
                preset, why = DEFAULT_PRESET, "it is an Atari game, to be learnt with no quantiles"
            else:
                preset, why = "atari", "it is an Atari game"
        else:
            with closing(make_environments(env, 1, atari)) as envs:
                bounds = envs.spaces.bounds
            if bounds is None:
                preset, why = "discrete", "its actions are discrete"
            elif bounds.finite:
                preset, why = "sac", "its actions are continuous"
            else:
                preset, why = "ppo", "its actions are continuous and have no bounds"
    plan = make_plan(read_config(preset, changes))
    chosen = Notice("note", f"the preset for {env.id} is `{preset}`, as {why}")
    return replace(plan, notices=(chosen, *plan.notices), paths_read=plan.paths_read | read, preset=preset)


def make_plan(config: Config, resuming: bool = False) -> Plan:
    """Fit the settings to their environment, and play a little at random to learn what a step costs to store."""
    general = config[None]
    # For both kinds, so that a slip shows at once, and not on the day that its table applies.
    pixels, vectors = map(with_algorithm_defaults, (config["pixels"], config["vectors"]))
    with noticing_reads() as read, seeded_globals(general.seed):
        atari = replace(general.atari, start="fire")  # for the reference frame: Pong's very first has other colours
        began = time.monotonic()
        with closing(make_environments(general.env, 1, atari, alone=general.actors.envs == 1)) as envs:
            observation, spaces = envs.reset(0)[0], envs.spaces
            took = time.monotonic() - began
            settings = pixels if spaces.unmasked.image else vectors
            if (settings.env, settings.atari.preprocess) != (general.env, general.atari.preprocess):
                raise BadInput("for_pixels and for_vectors cannot change the environment, which chooses between them")
            reference = observation.reshape(spaces.stack, *spaces.frame_shape)[-1, ...].copy()
            spec = complete(RunSpec(_fit(settings, spaces, resuming), spaces, reference, build_seconds=took))
            segments, last_info = _random_play(envs, observation, replace(spec, columns=()))
            said = [notices.on_spaces(spec), *notices.on_info(spec, last_info), *notices.on_first_update(spec)]
            if isinstance(envs, GymnasiumEnvironments):
                spec = _diagnose(envs, spec, resuming, said)
        if general.env.wrappers and diagnosis.wrappers_remember(general.env):
            said.append(notices.WRAPPERS_REMEMBER)
    starts = (4 * spec.state_size + START_OVERHEAD_BYTES) * isinstance(spec.data, Sequences)
    stored = sum(len(segment.patches) + SEGMENT_OVERHEAD_BYTES + starts for segment in segments)
    step_bytes = stored // sum(len(segment.steps) for segment in segments) + index_bytes(spec.step_dtype)
    rules = atari_rules(settings.env, settings.atari.preprocess)
    spec = replace(spec, replay_bytes=step_bytes * settings.replay.capacity)
    return Plan(spec, float(rules["repeat_action_probability"]) if rules else None, tuple(said), frozenset(read))


def replay_ceiling(plan: Plan, memory_bytes: int) -> int:
    """The bytes that the replay may take on a node with this much memory. Refuses a replay that will not fit."""
    replay, estimate = plan.spec.settings.replay, plan.spec.replay_bytes
    if replay.max_bytes is None:
        ceiling = int(REPLAY_SHARE_OF_MEMORY * memory_bytes)
        shrinks = replay.shrink_to_fit and replay.capacity * index_bytes(plan.spec.step_dtype) < ceiling / 2
        if estimate > ceiling and not shrinks:
            step_bytes = estimate // replay.capacity
            raise BadInput(
                f"a replay of {replay.capacity:,} steps needs about {_size(estimate)} ({step_bytes:,} bytes a step), "
                f"and may take {_size(ceiling)} of the {_size(memory_bytes)} of memory that is free; "
                f"lower replay.capacity to {ceiling // step_bytes:,} or less"
            )
        return ceiling
    if replay.max_bytes > memory_bytes:
        raise BadInput(f"replay.max_bytes is {_size(replay.max_bytes)}, but {_size(memory_bytes)} of memory is free")
    if (index := replay.capacity * index_bytes(plan.spec.step_dtype)) >= replay.max_bytes:
        raise BadInput(f"the replay's index alone takes {index:,} bytes, past replay.max_bytes; lower replay.capacity")
    return replay.max_bytes


def most_actors(memory_bytes: int) -> int:
    """How many actor processes one machine can hold."""
    return max(1, memory_bytes // ACTOR_PROCESS_BYTES)


def _fit(settings: Settings, spaces: Spaces, resuming: bool) -> Settings:
    network = settings.network
    if network.torso in TORSOS and not spaces.unmasked.image:
        network = replace(network, torso="mlp")
    if spaces.stack > 1:  # an Atari game that we preprocess, whose units are known
        rewards = network.normalise_rewards and not settings.atari.clip_rewards
        network = replace(network, normalise_observations=False, normalise_rewards=rewards)
    if settings.start_from:
        settings = replace(settings, start_from=str(path := Path(settings.start_from).expanduser().absolute()))
        if not resuming:  # the weights mean nothing without the layers that they were learnt with
            theirs = read_policy(path)[0].network
            network = replace(network, **{name: getattr(theirs, name) for name in TAKEN_WITH_WEIGHTS})
    if settings.stop_when_solved and settings.stop_at_score is None and (known := find_spec(settings.env.id)):
        settings = replace(settings, stop_at_score=known.reward_threshold)
    return replace(settings, network=network)


def _diagnose(envs: GymnasiumEnvironments, spec: RunSpec, resuming: bool, said: list[Notice]) -> RunSpec:
    settings = spec.settings
    if diagnosis.normalises_itself(envs):
        if not resuming:
            raise BadInput(notices.NORMALISES_ITSELF)
        said.append(Notice("warning", notices.NORMALISES_ITSELF))
    if diagnosis.has_unused_masks(envs):
        said.append(notices.UNUSED_MASKS)
    if comes_with_gymnasium(settings.env.id):
        return spec
    if diagnosis.lost_in_float32(envs):
        said.append(notices.LOST_IN_FLOAT32)
    if settings.actors.envs == 1 or not (trouble := diagnosis.sharing_trouble(envs, settings.env)):
        return spec
    with suppress(Exception):  # the second copy may have closed the simulator under it
        envs.close()
    said.append(Notice("warning", f"{trouble}, so each gets a process: actors.envs is 1, and --actors adds copies"))
    return replace(spec, settings=replace(settings, actors=replace(settings.actors, envs=1)))


def _random_play(envs: Environments, observation: np.ndarray, spec: RunSpec) -> tuple[list[Segment], list[str]]:
    """Also gives the keys of the numbers in the `info` of an episode's last step, or else of the last of all."""
    keys: list[str] = []
    random, spaces, only = np.random.default_rng(0), envs.spaces, np.arange(1)
    builder = SegmentBuilder(spec, 1)
    builder.begin(0, observation)
    segments: list[Segment] = []
    deadline = time.monotonic() + PROBE_SECONDS
    for steps in range(1, PROBE_STEPS + 1):
        actions = spaces.random_actions(observation[None], random)
        time_step = envs.step(actions)
        observation = time_step.observations[0]
        full = builder.add(only, np.empty(0), Step(actions), time_step)[0]
        last = steps == PROBE_STEPS or time.monotonic() > deadline
        if isinstance(envs, GymnasiumEnvironments) and (time_step.ended[0] or (last and not keys)):
            keys = list(numbers_in(envs.last_infos[0]))
        if full or last or time_step.ended[0]:
            segments.append(builder.cut(0, everything=last or time_step.ended[0]))
        if last:
            break
        if time_step.ended[0]:
            builder.begin(0, time_step.observations[0])
    return segments, keys


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"
