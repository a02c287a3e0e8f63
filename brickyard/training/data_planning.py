"""What planning a run with logs adds: the dataset's own environment, and the checks that it can be learnt from."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from brickyard.actors.datasets import Dataset
from brickyard.core.data import Queued, Transitions
from brickyard.core.errors import BadInput
from brickyard.core.settings import NO_SIMULATOR, Settings
from brickyard.core.spec import RunSpec
from brickyard.runs.config import flatten, presets
from brickyard.runs.policy_file import POLICY_FILE, PolicyCard, read_policy
from brickyard.training.notices import Notice
from brickyard.training.resources import usable_memory_bytes

COPIES = 4  # of the logs' steps in memory at once: as read, joined, packed, and in the learner
MOST_SENT_BYTES = 2**32 - 1  # that one message can hold


def is_a_clone(card: PolicyCard) -> bool:
    """Return whether a policy was learnt from logs alone. Any algorithm can go on from such a one."""
    return card.algorithm.name in ("bc", "offline")


def with_the_datasets_env(settings: Settings, source: str | None, changes: Mapping[str, Any]) -> Mapping[str, Any]:
    """Add the dataset's own environment to the `changes`, unless the user has named one."""
    if not settings.data:
        if not settings.env.id:
            raise _needs_data(settings)
        return changes
    if "env.id" in changes or (settings.env.id and source and source not in presets()):
        return changes
    env = Dataset(settings.data).env()
    named = {key: getattr(env, key) for key in ("id", "kwargs", "wrappers", "action_masks")}
    return dict(flatten({"env": named})) | dict(changes)


def with_logs(spec: RunSpec, step_bytes: int, resuming: bool) -> tuple[RunSpec, list[Notice]]:
    """Decide whether the learner draws from logs, and refuse logs that do not fit the run or the memory."""
    settings, name = spec.settings, spec.settings.algorithm.name
    if spec.is_offline and not settings.data:
        raise _needs_data(settings)
    if spec.is_offline and (settings.steps or settings.episodes):
        raise BadInput(f"{name} plays no steps and no episodes, so its limit is --updates or --minutes")
    if settings.env.id == NO_SIMULATOR and not spec.is_offline:
        raise BadInput(f"{name} learns by play, and the dataset names no environment that can be made here; give --env")
    can_draw = isinstance(spec.data, Transitions) and not any(column.is_stored for column in spec.columns)
    if not settings.data:
        start = Path(settings.start_from) if settings.start_from and can_draw else None
        is_gone = resuming and not (start and (start.is_file() or (start / POLICY_FILE).is_file()))
        return _drawing(spec) if start and not is_gone and is_a_clone(read_policy(start)[0]) else spec, []
    if spec.state_size or not (can_draw or isinstance(spec.data, Queued)):
        raise BadInput(f"{name} cannot learn from logs, which hold no memory and no columns of a policy's")
    if resuming and not can_draw:
        return spec, []
    dataset = Dataset(settings.data)
    dataset.check_fits(spec.spaces, settings.env.id)
    size, most = dataset.steps * step_bytes, min(usable_memory_bytes() // COPIES, MOST_SENT_BYTES)
    if size > most:
        raise BadInput(
            f"the dataset is too large for memory: its {dataset.steps:,} steps take about {size / 1e9:,.1f} GB, and "
            f"may take {most / 1e9:,.1f} GB here; make one of at most {most // step_bytes:,} steps"
        )
    spec = replace(spec, settings=replace(settings, data=str(dataset.path)))
    if settings.evaluation.env.get("id", settings.env.id) != NO_SIMULATOR:
        return _drawing(spec) if can_draw else spec, []
    if settings.stop_at_score is not None:
        raise BadInput("stop_at_score needs an environment to score on; give --env")
    evaluation = replace(settings.evaluation, every_steps=0, at_end=False)
    note = Notice("note", "there is no environment to evaluate on; --env names one")
    return _drawing(replace(spec, settings=replace(spec.settings, evaluation=evaluation))), [note]


def _needs_data(settings: Settings) -> BadInput:
    return BadInput(f"{settings.algorithm.name} learns from logs, so it needs --data")


def _drawing(spec: RunSpec) -> RunSpec:
    """Have the learner draw from the logs. Play then begins with a policy, and not with random actions."""
    exploration = replace(
        spec.settings.exploration, epsilon_decay_steps=0, epsilon_decay_updates=0, random_warmup=False
    )
    return replace(spec, settings=replace(spec.settings, exploration=exploration), draws_from_logs=True)
