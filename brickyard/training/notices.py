"""What a run says early of its environment and its settings."""

import json
import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from brickyard.core.data import Episodes, Queued, Replayed, Rollouts, Sequences
from brickyard.core.settings import TORSOS
from brickyard.core.spaces import Part
from brickyard.core.spec import RunSpec

MOST_LISTED = 8
LATE_STEPS = 250_000  # for a first update
LONG_EPISODE_STEPS = 5000
MASK_SOURCES = {"info": 'info["action_mask"]', "method": "action_masks()", "key": "the key action_mask"}


class Notice(NamedTuple):
    kind: Literal["note", "warning"]
    message: str


NORMALISES_ITSELF = (
    "NormalizeObservation keeps statistics that no policy file holds, so the policy would fail outside its training; "
    "take it off: network.normalise_observations does the same inside the policy, and the presets have it on"
)
WRAPPERS_REMEMBER = Notice(
    "warning",
    "with env.wrappers one seed gives other observations each time. If a wrapper keeps statistics, no policy file "
    "will hold them: use network.normalise_observations instead",
)
UNUSED_MASKS = Notice(
    "warning",
    "the environment has action masks that are not used, so illegal actions will reach it: that needs "
    "env.action_masks = true, as in every preset, and no wrapper that flattens or drops the key action_mask",
)
LOST_IN_FLOAT32 = Notice(
    "warning", "an observation has a number that varies by less than float32 can show at its size; subtract its offset"
)


def on_spaces(spec: RunSpec) -> Notice:
    spaces, network, plain = spec.spaces, spec.settings.network, spec.spaces.unmasked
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
    return Notice("note", f"it sees {shown}{normalised}, for {network.torso}; it has {spaces.actions_in_words}{masks}")


def on_info(spec: RunSpec, keys: list[str]) -> Iterator[Notice]:
    """`keys` are those of the numbers that the environment's `info` was seen to have."""
    wanted, listed = spec.settings.metrics.info_keys, json.dumps(keys[:MOST_LISTED], ensure_ascii=False)
    if keys and not wanted:
        yield Notice("note", f"to chart the numbers in its info, add --set 'metrics.info_keys={listed}'")
    elif missing := [key for key in wanted if key not in keys]:
        yield Notice("warning", f"metrics.info_keys has {missing[0]!r}, and a short trial saw only {listed} in info")


def on_first_update(spec: RunSpec) -> Iterator[Notice]:
    settings, replay = spec.settings, spec.settings.replay
    if isinstance(spec.data, Replayed):
        earning = settings.request_samples * replay.shards / replay.samples_per_step
        earning *= spec.data.steps if isinstance(spec.data, Sequences) else 1
        steps = replay.warmup_steps + earning
        cause = f"replay.warmup_steps is {replay.warmup_steps:,}"
        if earning > replay.warmup_steps:
            cause = f"replay.samples_per_step is only {replay.samples_per_step:g}"
    elif isinstance(spec.data, Rollouts):
        steps, cause = spec.data.count * spec.data.steps, f"it takes {spec.data.count} rollouts of {spec.data.steps:,}"
    else:
        return
    if settings.steps and steps > settings.steps:
        limit = f"the run ends at {settings.steps:,}"
        yield Notice(
            "warning", f"nothing will be learnt: the first update needs {steps:,.0f} steps, as {cause}, and {limit}"
        )
    elif steps > LATE_STEPS:
        yield Notice("warning", f"nothing will be learnt for {steps:,.0f} steps, as {cause}")


def on_actors(spec: RunSpec, cpus: int | None) -> Iterator[str]:
    """`cpus` are those of the one machine that holds all the workers."""
    count, data = spec.settings.actors.count, spec.data
    if cpus and count > cpus:
        yield f"{count} actors share {cpus} CPU(s) with the learner: that is faster only if the environment waits"
    if isinstance(data, Queued) and count > data.count:
        kind = "episodes" if isinstance(data, Episodes) else "rollouts"
        yield f"some of {count} actors will idle, as an update takes {data.count} {kind} (algorithm.{kind}_per_update)"


def on_endless_episodes(spec: RunSpec, steps: int) -> str | None:
    """For a run in which no episode has ended after so many steps."""
    settings, remedy = spec.settings, "env.kwargs.max_episode_steps limits them"
    long = LONG_EPISODE_STEPS * spec.data.most_in_play(settings.actors.count * settings.actors.envs)
    if isinstance(spec.data, Episodes) and steps >= min(long, (settings.steps or math.inf) / 2):
        return f"nothing is being learnt: {settings.algorithm.name} needs whole episodes, and none has ended; {remedy}"
    return f"there is no score, as no episode has ended; {remedy}" if steps >= long else None
