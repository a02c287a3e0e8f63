"""Planning a sweep's runs. Each combination of values and seed is an ordinary run in a subfolder of the sweep."""

import itertools
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from brickyard.api.launcher import RESUMABLE, BackendChoice, dry_run
from brickyard.core.errors import BadInput
from brickyard.core.settings import Settings
from brickyard.core.spec import RunSpec
from brickyard.runs.config import (
    dotted,
    has_a_say,
    load_settings,
    parse_assignment,
)
from brickyard.runs.folder import RunFolder
from brickyard.training.commands import Command
from brickyard.training.planning import ACTOR_PROCESS_BYTES, REPLAY_SHARE_OF_MEMORY, plan_new_run
from brickyard.training.resources import usable_cpus, usable_memory_bytes

MAX_RUNS = 1000


@dataclass
class Trial:
    """One run of a sweep."""

    folder: RunFolder
    settings: Settings
    replay_bytes: int  # an estimate
    command: Command | None = None

    @property
    def name(self) -> str:
        return self.folder.path.name

    @property
    def log(self) -> Path:
        return self.folder.path.parent / "logs" / f"{self.name}.log"


def parse_values(text: str) -> tuple[str, list[Any]]:
    """Parse a `--vary` argument, `key=a,b,c`, into its key and values. A value that is not TOML is a string."""
    key, _, listed = (part.strip() for part in text.partition("="))
    if not key or not listed:
        raise BadInput(f"--vary takes key=value,value,..., not {text!r}")
    values = parse_assignment(f"{key}=[{listed}]")[1]
    if not isinstance(values, list):
        values = [parse_assignment(f"{key}={value}")[1] for value in listed.split(",") if value.strip()]
    if not values or any(value in values[:place] for place, value in enumerate(values)):
        raise BadInput(f"--vary {key} needs values that differ, not {listed!r}")
    return key, values


def plan_trials(
    source: str | None, changes: dict[str, Any], varied: list[str], seeds: int, out: Path, backend: BackendChoice
) -> list[Trial]:
    """Return a sweep's runs in the order in which to start them, after checking every combination of values.

    Seeds are the outer loop, so that a sweep which is cut short has still tried every value.
    """
    axes = dict(map(parse_values, varied))
    if "seed" in axes or len(axes) < len(varied):
        raise BadInput("--vary takes each setting once, and not seed: --seed is the first, and --seeds how many")
    combinations = list(itertools.islice(itertools.product(*axes.values()), MAX_RUNS + 1))
    if not 1 <= seeds * len(combinations) <= MAX_RUNS:
        raise BadInput(f"a sweep has from 1 to {MAX_RUNS:,} runs; change --seeds or --vary")
    if out.is_file() or RunFolder(out).holds_a_run:
        raise BadInput(f"{out} is a file or a single run; choose another --out")
    resolved: dict[str, RunSpec] = {}
    for values in combinations:
        chosen = dict(zip(axes, values, strict=True))
        dry_run(plan := plan_new_run(source, changes | chosen), backend)
        name = "".join(f"{key.rpartition('.')[2]}={_slug(value)}_" for key, value in chosen.items())
        resolved[f"{name}{len(resolved)}_" if name in resolved else name] = plan.spec
    trials = []
    for offset, (name, spec) in itertools.product(range(seeds), resolved.items()):
        settings = replace(spec.settings, seed=spec.settings.seed + offset)
        trials.append(Trial(RunFolder(out / f"{name}seed={settings.seed}"), settings, spec.replay_bytes))
    for trial in trials:
        _check_folder(trial)
    return trials


def slots(trials: list[Trial], backend: BackendChoice) -> int:
    """Return how many runs fit at a time, allowing a CPU for each actor and each of the learner's threads.

    On this machine memory limits the number too. On a cluster, memory is left to Ray.
    """
    everyone = [trial.settings for trial in trials]
    cpus_each = max((s.learner.threads or 1) + (0 if backend.local else s.actors.count) for s in everyone)
    if backend.address is None:
        processes = 1 if backend.local else 5 + max(settings.actors.count for settings in everyone)  # with Ray's own
        bytes_each = (
            max(trial.replay_bytes for trial in trials) / REPLAY_SHARE_OF_MEMORY + processes * ACTOR_PROCESS_BYTES
        )
        return max(1, min(usable_cpus() // cpus_each, int(usable_memory_bytes() / bytes_each)))
    from brickyard.cluster.connection import cluster_size  # Ray takes a second to import

    cpus, gpus = cluster_size(backend.address)
    on_gpus = any(settings.learner.device == "cuda" for settings in everyone)
    return max(1, min(cpus // cpus_each, gpus if on_gpus else cpus))


def _slug(value: Any) -> str:
    return re.sub(r"[^\w.+-]+", "-", str(value)).removeprefix("-" * isinstance(value, list)).rstrip("-")[:40]


def _check_folder(trial: Trial) -> None:
    """Refuse a trial's folder unless it is unused, or holds a run that can be resumed with the trial's settings."""
    if not trial.folder.holds_a_run:
        trial.folder.check_unused()
    elif trial.folder.config.exists():
        was, now = dotted(load_settings(trial.folder.config, {})), dotted(trial.settings)
        keys = sorted(key for key in (was.keys() | now.keys()) - set(RESUMABLE) if was.get(key) != now.get(key))
        if changed := [key for key in keys if has_a_say(was, key) and has_a_say(now, key)]:
            listed = "; ".join(f"{key} = {was.get(key)!r}, not {now.get(key)!r}" for key in changed)
            raise BadInput(
                f"{trial.folder.path} was run with {listed}; repeat that with --set, or choose another --out"
            )
