"""Trying the environment out, and checking that a run fits, before anything is started or written."""

import time
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from brickyard.actors.checked import CheckedEnvironments
from brickyard.actors.games import Games
from brickyard.actors.hindsight import Hindsight, space_with_goals
from brickyard.actors.making import atari_rules, find_spec, is_library_task, takes_a_size
from brickyard.actors.opening import make_environments
from brickyard.actors.seeding import seeded_globals
from brickyard.actors.time_step import Environments
from brickyard.algorithms.inspection import complete
from brickyard.algorithms.registry import find_algorithm
from brickyard.core.blocks import Block, concatenate
from brickyard.core.data import Episodes, Queued, Rollouts, Sequences, Transitions
from brickyard.core.errors import BadInput
from brickyard.core.ragged import sizes
from brickyard.core.settings import TORSOS, Settings
from brickyard.core.spaces import Spaces
from brickyard.core.spec import RunSpec
from brickyard.replay_server.ring import SEGMENT_OVERHEAD_BYTES, index_bytes
from brickyard.replay_server.sequence_ring import START_OVERHEAD_BYTES
from brickyard.runs.config import DEFAULT_PRESET, Config, read_config, with_algorithm_defaults
from brickyard.runs.policy_file import read_policy
from brickyard.training import diagnosis, notices
from brickyard.training.calibration import calibrated
from brickyard.training.data_files import noticing_reads
from brickyard.training.data_planning import is_a_clone, with_logs, with_the_datasets_env
from brickyard.training.game_planning import arrange_agents, fit_to_game, with_its_opponent
from brickyard.training.notices import Notice
from brickyard.training.preset_choice import choose_preset
from brickyard.training.resources import can_fork_workers
from brickyard.training.trial import play_at_random

REPLAY_SHARE_OF_MEMORY = 0.7
FOR_FEW_CORES = ("atari", "breakout")
MOST_SINGLE_COPIES, MOST_BLOCK_BYTES = 1024, 10**9
ACTOR_PROCESS_BYTES = 120_000_000 if can_fork_workers() else 400_000_000  # a forked one shares its imports
TAKEN_WITH_WEIGHTS = (
    "layer_norm",
    "normalise_observations",
    "normalise_rewards",
    "image_encoders",
    "pool_images",
    "dueling_streams",
)


@dataclass(frozen=True)
class Plan:
    """A run that has been checked against its environment, and is ready to start."""

    spec: RunSpec  # its `replay_bytes` is the estimate for a full replay
    sticky_actions: float | None  # None unless the environment is an Atari game
    notices: tuple[Notice, ...] = ()  # for the start of the run
    paths_read: frozenset[str] = frozenset()  # the files that the environment read during its trial
    preset: str | None = None  # if it was chosen for the environment


def plan_new_run(source: str | None, changes: Mapping[str, Any]) -> Plan:
    """Plan a run of a preset or config file, with `changes` applied.

    With no `source`, the preset is chosen to suit the algorithm or the environment that the changes name.
    """
    config = read_config(source or DEFAULT_PRESET, changes)
    if config[None].data or not config[None].env.id:
        if not (source or {"env.id", "algorithm.name"} & changes.keys()):
            plan = plan_new_run("offline", changes)
            chosen = Notice("note", "the preset is `offline`, as there are logs and no --env")
            return replace(plan, notices=(chosen, *plan.notices), preset="offline")
        changes = with_the_datasets_env(config[None], source, changes)
        config = read_config(source or DEFAULT_PRESET, changes)
    if source or not {"env.id", "algorithm.name"} & changes.keys():
        plan = make_plan(config)
    else:
        with noticing_reads() as read, seeded_globals(config[None].seed):
            preset, why = choose_preset(config, changes)
        plan = make_plan(read_config(preset, {"env.id": config[None].env.id, **changes}))
        chosen = Notice("note", f"the preset for {plan.spec.settings.env.id} is `{preset}`, as {why}")
        plan = replace(plan, notices=(chosen, *plan.notices), paths_read=plan.paths_read | read, preset=preset)
    advice = notices.on_a_gpu(plan.spec) if (plan.preset or source or DEFAULT_PRESET) in FOR_FEW_CORES else ()
    return replace(plan, notices=(*plan.notices, *notices.on_unused(plan.spec, changes), *advice))


def make_plan(config: Config, stored: Spaces | None = None) -> Plan:
    """Fit the settings to their environment, and play a little at random to learn what a step costs to store.

    A run that resumes gives the spaces that are `stored` in its checkpoint, and keeps their observation origin and
    action scale. It is not refused for anything that it began with.
    """
    resuming = stored is not None
    general = config[None]
    # Check the settings for both kinds of observation, so that a mistake shows even in the table that does not apply.
    pixels, vectors = map(with_algorithm_defaults, (config["pixels"], config["vectors"]))
    with noticing_reads() as read, seeded_globals(general.seed):
        atari = replace(general.atari, start="fire")  # for the reference frame: Pong's very first has other colours
        began = time.monotonic()
        alone, batch = general.actors.envs == 1, min(pixels.actors.envs, vectors.actors.envs)
        with closing(make_environments(general.env, 1, atari, alone=alone, batch=batch)) as envs:
            observations, spaces = envs.reset(0), envs.spaces
            took = time.monotonic() - began
            settings = pixels if spaces.has_pixels else vectors
            if isinstance(envs, Games):
                observations, spaces = arrange_agents(envs, settings), envs.spaces
            if (settings.env, settings.atari.preprocess) != (general.env, general.atari.preprocess):
                raise BadInput("for_pixels and for_vectors cannot change the environment, which chooses between them")
            if isinstance(envs, CheckedEnvironments) and not resuming:
                diagnosis.check_wrappers(envs, general.env)
            reference = observations[0].reshape(spaces.stack, *spaces.frame_shape)[-1, ...].copy()
            settings = _fit(_with_its_rows(settings, envs), spaces, resuming)
            alone = settings.actors.envs == 1 and not spaces.agents
            spec = RunSpec(settings, spaces, reference, build_seconds=took, batched=envs.batched, env_runs_alone=alone)
            spec, said = _in_whole_batches(_with_weight_decay(complete(spec)))
            play = play_at_random(envs, observations, replace(spec, columns=()))
            if isinstance(envs, Games):
                spec, notes = fit_to_game(spec, envs)
                said += notes
            else:
                spec = calibrated(spec, envs, play.exact_observations, stored)
            spec = _with_hindsight(envs, with_its_opponent(spec), said)
            said += [notices.on_spaces(spec), *notices.on_info(spec, play.info_keys), *notices.on_first_update(spec)]
            said += notices.on_time_limit(spec, play)
            if isinstance(envs, CheckedEnvironments) and not spec.is_offline:
                spec = _with_copies_apart(envs, spec, said)
        if settings.evaluation.env:
            diagnosis.check_variant(spec)
        if spaces.wrappers and not resuming:
            diagnosis.check_wrappers_forget(general.env, batch)
    block = concatenate(play.blocks)
    starts = (4 * spec.state_size + START_OVERHEAD_BYTES) * isinstance(spec.data, Sequences)
    held = (sizes(block.patches) + SEGMENT_OVERHEAD_BYTES + starts).sum() * spec.compressed
    step_bytes = int(held) // len(block.steps) + index_bytes(spec.step_dtype)
    _check_block_fits(spec, step_bytes)
    spec, notes = with_logs(spec, step_bytes, resuming)
    said += [*notes, *([] if resuming else notices.on_start_from(spec))]
    rules = atari_rules(settings.env, settings.atari.preprocess)
    spec = replace(spec, replay_bytes=step_bytes * _expected_steps(spec, block))
    return Plan(spec, float(rules["repeat_action_probability"]) if rules else None, tuple(said), frozenset(read))


def replay_ceiling(plan: Plan, memory_bytes: int) -> int:
    """Return the bytes that the replay may take on a node with this much memory. Refuse one that will not fit."""
    replay, estimate = plan.spec.settings.replay, plan.spec.replay_bytes
    ceiling = int(REPLAY_SHARE_OF_MEMORY * memory_bytes)
    if isinstance(plan.spec.data, Queued):
        if estimate > ceiling:
            raise BadInput(
                f"{plan.spec.data} needs about {_size(estimate)}, and {_size(memory_bytes)} of memory is free"
            )
        return ceiling
    if replay.max_bytes is None:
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
    """Return how many actor processes fit in this much memory."""
    return max(1, memory_bytes // ACTOR_PROCESS_BYTES)


def _expected_steps(spec: RunSpec, block: Block) -> int:
    """Return how many steps the replay server will hold.

    Whole episodes are assumed to grow ten times as long as those of the random trial.
    """
    if spec.is_offline:
        return 0
    most = spec.data.most_steps_held(spec.settings) * (spec.rows_per_copy if isinstance(spec.data, Queued) else 1)
    if isinstance(spec.data, Episodes) and (ended := int(block.segments["ended"].sum())):
        return min(most, 10 * spec.data.count * len(block.steps) // ended)
    return most


def _fit(settings: Settings, spaces: Spaces, resuming: bool) -> Settings:
    """Return the settings adapted to the environment, and to the weights that `start_from` names."""
    network = settings.network
    if network.torso in TORSOS and not spaces.has_pixels:
        network = replace(network, torso="mlp")
    if spaces.stack > 1:  # an Atari game that we preprocess, whose units are known
        rewards = network.normalise_rewards and not settings.atari.clip_rewards
        network = replace(network, normalise_observations=False, normalise_rewards=rewards)
    if settings.start_from:
        settings = replace(settings, start_from=str(path := Path(settings.start_from).expanduser().absolute()))
        if not resuming:  # the weights mean nothing without the layers that they were learnt with
            card = read_policy(path)[0]
            taken = TAKEN_WITH_WEIGHTS + ("mlp_widths", "mlp_activation") * is_a_clone(card)
            learns_from_its_play = is_a_clone(card) and find_algorithm(settings.algorithm.name).pretraining_updates
            if not learns_from_its_play:
                network = replace(network, **{name: getattr(card.network, name) for name in taken})
    if settings.stop_when_solved and settings.stop_at_score is None and (known := find_spec(settings.env.id)):
        settings = replace(settings, stop_at_score=known.reward_threshold)
    return replace(settings, network=network)


def _with_weight_decay(spec: RunSpec) -> RunSpec:
    """Settle `learner.weight_decay`. An algorithm may ask for some where it sees a small image."""
    settings, network = spec.settings, spec.settings.network
    if settings.learner.weight_decay is not None:
        return spec
    has_images = any(own.images for own in (spec.spaces.agents.spaces if spec.spaces.agents else [spec.spaces]))
    is_pooled = has_images and network.torso == "mlp" and network.image_encoders and network.pool_images
    decay = find_algorithm(settings.algorithm.name).small_image_decay * is_pooled
    return replace(spec, settings=replace(settings, learner=replace(settings.learner, weight_decay=decay)))


def _with_its_rows(settings: Settings, envs: Environments) -> Settings:
    """Set `actors.envs` to the size of a batched simulator that has a size of its own."""
    is_simulator = envs.batched and not envs.spaces.agents
    if not is_simulator and settings.actors.envs > MOST_SINGLE_COPIES:
        raise BadInput(
            f"actors.envs is {settings.actors.envs:,}, and an actor steps at most {MOST_SINGLE_COPIES:,} separate "
            "copies; more need a batched simulator, such as a VectorEnv or env.batched = true"
        )
    if is_simulator and not takes_a_size(settings.env):
        return replace(settings, actors=replace(settings.actors, envs=envs.rows))
    return settings


def _in_whole_batches(spec: RunSpec) -> tuple[RunSpec, list[Notice]]:
    """Round an update's trajectories up to whole batches of a simulator, whose copies can only play together."""
    data, rows = spec.data, spec.settings.actors.envs
    if not spec.batched:
        return spec, []
    said = f"each actor steps {'' if spec.spaces.agents else 'one batch of '}{rows:,} copies"
    if isinstance(data, Rollouts | Episodes) and data.count % rows:
        data = replace(data, count=data.count - data.count % rows + rows)
        data.check(spec.settings)
        said += f", so an update takes {data.count:,} {type(data).__name__.lower()}"
    return replace(spec, data=data), [Notice("note", said)]


def _check_block_fits(spec: RunSpec, step_bytes: int) -> None:
    """Refuse a batched simulator whose steps between two messages would not fit in one."""
    rows, data = spec.settings.actors.envs * spec.rows_per_copy, spec.data
    steps = data.steps if isinstance(data, Rollouts) else spec.longest_segment_steps
    if spec.batched and (size := rows * steps * max(step_bytes, spec.spaces.frame_bytes)) > MOST_BLOCK_BYTES:
        raise BadInput(
            f"{rows:,} copies for {steps:,} steps make a block of {_size(size)}, and a block may have "
            f"{_size(MOST_BLOCK_BYTES)}; lower actors.envs, and add actors instead"
        )


def _with_copies_apart(envs: CheckedEnvironments, spec: RunSpec, said: list[Notice]) -> RunSpec:
    """Give each copy of the environment its own process if two cannot share one, and add that to what is `said`."""
    settings = spec.settings
    if is_library_task(settings.env.id):
        return spec
    if spec.env_runs_alone or not (trouble := diagnosis.sharing_trouble(envs, settings.env)):
        return spec
    with suppress(Exception):  # the second copy may have closed the simulator under it
        envs.close()
    if spec.spaces.agents:
        raise BadInput(f"{trouble}, and an actor plays many games at once; keep a game's state in its own object")
    if spec.batched:  # an actor has one batch anyway
        return replace(spec, env_runs_alone=True)
    said.append(Notice("warning", f"{trouble}, so each gets a process: actors.envs is 1, and --actors adds copies"))
    return replace(spec, settings=replace(settings, actors=replace(settings.actors, envs=1)), env_runs_alone=True)


def _with_hindsight(envs: Any, spec: RunSpec, said: list[Notice]) -> RunSpec:
    """Have goals relabelled if the environment has any and the algorithm can use that, and say which it is."""
    goals = spec.settings.replay.hindsight_goals
    if not goals or spec.is_offline or not spec.spaces.parts or envs.ask(space_with_goals) is None:
        return spec
    if not isinstance(spec.data, Transitions) or spec.batched:
        why = "a batched simulator" if spec.batched else spec.settings.algorithm.name
        said.append(Notice("note", f"its goals are not relabelled in hindsight, which does not work with {why}"))
        return spec
    Hindsight(spec := replace(spec, relabels_goals=True), envs, spec.random(0))  # which checks the goals' spaces
    said.append(Notice("note", f"each step is also stored with {goals} goals that its episode reached (hindsight)"))
    return spec


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"
