"""The notes and warnings about its environment and settings that a run gives at or soon after its start."""

import json
import math
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np
import torch

from brickyard.algorithms.registry import find_algorithm
from brickyard.core.data import Episodes, Queued, Replayed, Rollouts, Sequences
from brickyard.core.settings import TORSOS, NetworkSettings
from brickyard.core.spaces import Part, Spaces
from brickyard.core.spec import RunSpec
from brickyard.networks.value_scale import OFFSET_FROM
from brickyard.runs.metrics import Totals
from brickyard.training.trial import RandomPlay

MOST_LISTED = 8
LATE_STEPS = 250_000  # a first update later than this gets a warning
PACE_SECONDS = 3.0  # after which a run's pace is known
LONG_EPISODE_STEPS = 5000
REPLAY_KEYS = tuple(
    f"replay.{key}" for key in ("warmup_steps", "samples_per_step", "pause_actors", "priority_exponent", "importance_")
)
MASK_SOURCES = {"info": 'info["action_mask"]', "method": "action_masks()", "key": "the key action_mask"}


class Notice(NamedTuple):
    kind: Literal["note", "warning"]
    message: str


def on_spaces(spec: RunSpec) -> Notice:
    """Return a note on how the network will read the observations, and on what the actions are."""
    if not (agents := spec.spaces.agents):
        return Notice("note", f"it sees {_in_words(spec.spaces, spec.settings.network)}")
    lines = [f"the agents {'take turns' if agents.take_turns else 'act at once'}"]
    for index, own in enumerate(agents.spaces[:MOST_LISTED]):
        names = [name for name, policy in zip(agents.names, agents.policy_of, strict=True) if policy == index]
        whose = ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)
        lines.append(f"the policy of {whose} sees {_in_words(own, spec.settings.network)}")
    return Notice("note", "; ".join(lines))


def _in_words(spaces: Spaces, network: NetworkSettings) -> str:
    plain = spaces.unmasked
    encoded = {image.start: image.shape for image in spaces.images if network.image_encoders and network.torso == "mlp"}

    def in_words(part: Part, start: int) -> str:
        name = ".".join(map(str, part.path)) + ": " * bool(part.path)
        if image := encoded.get(start):
            channels = image.planes * image.colours
            return f"{name}an image of {image.height} x {image.width} x {channels} through convolutions"
        return f"{name}{part.size:,} {'one-hot' if part.classes else 'number' + 's' * (part.size > 1)}"

    if network.torso == "mlp":
        parts = plain.parts or (Part((), math.prod(plain.observation_shape)),)
        seen = [
            in_words(part, sum(each.size for each in parts[:index])) for index, part in enumerate(parts[:MOST_LISTED])
        ]
        shown = ", ".join(seen) + f" and {len(parts) - MOST_LISTED} more" * (len(parts) > MOST_LISTED)
    else:
        shown = f"{plain.dtype} shaped {plain.observation_shape}"
    normalised = ", normalised" * (network.normalise_observations and network.torso in TORSOS)
    masks = f" from {MASK_SOURCES[spaces.masks.source]}" if spaces.masks else ""
    scale = spaces.bounds and spaces.bounds.scale
    masks += f", of a typical size of {scale:.3g} (env.action_scale)" if scale else ""
    return f"{shown}{normalised}, for {network.torso}; it has {spaces.actions_in_words}{masks}"


def on_info(spec: RunSpec, keys: list[str]) -> Iterator[Notice]:
    """Suggest `metrics.info_keys` if it is unset, or warn if it names a key that the environment did not give.

    `keys` are the keys of the numbers that were seen in the environment's `info`.
    """
    wanted, listed = spec.settings.metrics.info_keys, json.dumps(keys[:MOST_LISTED], ensure_ascii=False)
    if keys and not wanted:
        yield Notice("note", f"to chart the numbers in its info, add --set 'metrics.info_keys={listed}'")
    elif missing := [key for key in wanted if key not in keys]:
        yield Notice("warning", f"metrics.info_keys has {missing[0]!r}, and a short trial saw only {listed} in info")


def on_time_limit(spec: RunSpec, play: RandomPlay) -> Iterator[Notice]:
    """Warn of a time limit that is reported as a termination, where the rewards have an offset."""
    lengths, rewards = np.diff(play.terminated_at, prepend=0), np.array(play.rewards)
    if (
        len(lengths) >= 3
        and lengths.min() == lengths.max() > 1
        and 0 < OFFSET_FROM * rewards.std() < abs(rewards.mean())
    ):
        yield Notice(
            "warning",
            f"every episode terminates after {lengths[0]} steps, and the rewards are all near {rewards.mean():.3g}, "
            "which will drown their differences; if that end is a time limit, return it as `truncated`",
        )


def on_start_from(spec: RunSpec) -> Iterator[Notice]:
    if spec.has_new_critic and (updates := find_algorithm(spec.settings.algorithm.name).critic_warmup_updates):
        yield Notice("note", f"the policy stays as it is for the first {updates:,} updates, while a new critic learns")


def on_a_gpu(spec: RunSpec) -> Iterator[Notice]:
    """Point to `atari-gpu`, if this is an Atari game and the machine has a GPU that the run may use."""
    if spec.spaces.stack > 1 and spec.settings.learner.device != "cpu" and torch.cuda.device_count():
        yield Notice("note", "this machine has a GPU; the preset `atari-gpu` is made for one, with about 16 cores")


def on_unused(spec: RunSpec, changed: Iterable[str]) -> Iterator[Notice]:
    """Warn of those among the `changed` settings that this run will not read."""
    unused = (*REPLAY_KEYS, "learner.average_updates") if isinstance(spec.data, Queued) else ()
    if spec.policy_is_stochastic and not spec.settings.learning_modules:
        unused += ("exploration.", "network.dueling")
    if not spec.spaces.agents:
        unused += ("agents.",)
    elif spec.settings.agents.central_critic and not spec.spaces.agents.state_size:
        unused += ("agents.central_critic",)
    if spec.spaces.stack == 1:
        unused += ("atari.clip_rewards", "atari.terminal_on_life_loss", "atari.max_frames", "atari.start")
        unused += ("algorithm.shift_pixels",)
    if keys := [key for key in changed if key.startswith(unused)]:
        settings = spec.settings
        yield Notice("warning", f"{settings.algorithm.name} on {settings.env.id} has no use for {', '.join(keys)}")


def first_update(spec: RunSpec) -> tuple[float, str] | None:
    """Return the steps needed before the first update and the reason, or None if that depends on episode lengths."""
    settings, replay = spec.settings, spec.settings.replay
    if isinstance(spec.data, Replayed) and not spec.is_offline:
        earning = settings.request_samples * replay.shards / replay.samples_per_step
        earning *= spec.data.steps if isinstance(spec.data, Sequences) else 1
        if earning > replay.warmup_steps:
            return replay.warmup_steps + earning, f"replay.samples_per_step is only {replay.samples_per_step:g}"
        return replay.warmup_steps + earning, f"replay.warmup_steps is {replay.warmup_steps:,}"
    if isinstance(spec.data, Rollouts):
        return spec.data.count * spec.data.steps, f"it takes {spec.data.count:,} rollouts of {spec.data.steps:,}"
    return None


def on_first_update(spec: RunSpec) -> Iterator[Notice]:
    """Warn if the first update will come very late, or only after the run's step limit."""
    steps, cause = first_update(spec) or (0, "")
    if (limit := spec.settings.steps) and steps > limit:
        yield Notice("warning", _too_late(steps, cause, f"the run ends at {limit:,}"))
    elif steps > LATE_STEPS:
        yield Notice("warning", f"nothing will be learnt for {steps:,.0f} steps, as {cause}")


def on_pace(spec: RunSpec, totals: Totals) -> str | None:
    """Return a warning if, at its pace so far, the run will meet its limit of minutes or episodes before it learns."""
    settings, (steps, cause) = spec.settings, first_update(spec) or (0, "")
    if totals.updates or totals.seconds < PACE_SECONDS or not totals.steps:
        return None
    for unit, limit, done in (
        ("minutes", settings.minutes, totals.seconds / 60),
        ("episodes", settings.episodes, totals.episodes),
    ):
        if limit and done and (expected := totals.steps * limit / done) < steps:
            return _too_late(steps, cause, f"at this pace its {limit:g} {unit} end at about {expected:,.0f}")
    return None


def _too_late(steps: float, cause: str, ending: str) -> str:
    return f"nothing will be learnt: the first update needs {steps:,.0f} steps, as {cause}, and {ending}"


def on_actors(spec: RunSpec, cpus: int | None) -> Iterator[str]:
    """Warn if the actors outnumber the CPUs, or if actors or environments will stand idle.

    `cpus` is the machine's number of CPUs if all the workers share one machine, and else None.
    """
    count, data = spec.settings.actors.count, spec.data
    if cpus and count > cpus:
        yield f"{count} actors share {cpus} CPU(s) with the learner: that is faster only if the environment waits"
    if isinstance(data, Queued):
        kind, envs = "episodes" if isinstance(data, Episodes) else "rollouts", count * spec.settings.actors.envs
        why = f"an update takes {data.count} {kind} (algorithm.{kind}_per_update)"
        if spec.batched:
            if count > (batches := data.most_in_play(envs) // spec.settings.actors.envs):
                yield f"only {batches} of {count} actors will play at a time, as {why}"
        elif count > data.count:
            yield f"some of {count} actors will idle, as {why}"
        elif (playing := data.most_in_play(envs)) <= min(envs / 2, spec.settings.actors.envs):
            yield f"only {playing:,} of {envs:,} environments will play at a time, as {why}"


def on_endless_episodes(spec: RunSpec, steps: int) -> str | None:
    """Return a warning if `steps` is suspiciously many for a run in which no episode has ended yet."""
    settings, remedy = spec.settings, "env.kwargs.max_episode_steps limits them"
    long = LONG_EPISODE_STEPS * spec.data.most_in_play(settings.actors.count * settings.actors.envs)
    if isinstance(spec.data, Episodes) and steps >= min(long, (settings.steps or math.inf) / 2):
        return f"nothing is being learnt: {settings.algorithm.name} needs whole episodes, and none has ended; {remedy}"
    return f"there is no score, as no episode has ended; {remedy}" if steps >= long else None
