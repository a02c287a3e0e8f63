"""Starting and resuming runs. Every check is made before the run's folder is written and training begins."""

import importlib.util
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from brickyard.actors.making import for_another_maker
from brickyard.actors.seeding import seeded_globals
from brickyard.api.start_signals import StartSignals, handling_stop_signals
from brickyard.core.errors import BadInput, RunFailed
from brickyard.core.scratch import clear_abandoned_scratch
from brickyard.core.user_code import code_folder_for, use_modules_in
from brickyard.learner.hardware import check_gpu
from brickyard.reports.display import Display
from brickyard.reports.filming import check_can_film
from brickyard.runs.checkpoints import Checkpoint, latest_checkpoint
from brickyard.runs.config import DEFAULT_PRESET, LIMITS, SCORE_LIMITS, dotted, load_settings, read_config, to_toml
from brickyard.runs.folder import Record, RunFolder
from brickyard.training import loop
from brickyard.training.data_files import named_files, noticed_files
from brickyard.training.ending import Ending, limit_met
from brickyard.training.initial_state import initial_state, starting_weights
from brickyard.training.local import LocalBackend
from brickyard.training.planning import Plan, make_plan, most_actors, replay_ceiling
from brickyard.training.resources import usable_cpus, usable_memory_bytes
from brickyard.training.run import Machine, Run, Setup
from brickyard.training.script_objects import sharing_script_objects
from brickyard.training.stuck import attending_while_stuck

Callback = Callable[[dict[str, Any]], object]
RESUMABLE = (*LIMITS, *SCORE_LIMITS, "actors.count", "learner.device")


@dataclass(frozen=True)
class BackendChoice:
    """Where a run trains: in one process if `local`, or on the Ray cluster at `address`.

    With neither, it uses the Ray that the caller has initialised, or else starts its own.
    """

    local: bool
    address: str | None

    @classmethod
    def chosen(cls, local: bool, address: str | None) -> "BackendChoice":
        """Return the choice that the options make. A missing `address` is taken from `RAY_ADDRESS`."""
        if local and address:
            raise BadInput("--local runs without Ray, so it cannot go with --address")
        address = None if local else address or os.environ.get("RAY_ADDRESS")
        return cls(local, None if address in ("", "local") else address)

    def suited_to(self, plan: Plan) -> "BackendChoice":
        """Return where this run trains. One that only learns from logs has no workers, and so needs no Ray."""
        if plan.spec.is_offline and self.address and self.address != os.environ.get("RAY_ADDRESS"):
            raise BadInput(
                f"{plan.spec.settings.algorithm.name} has no actors, and runs in one process: drop --address"
            )
        return BackendChoice(True, None) if plan.spec.is_offline else self


def dry_run(plan: Plan, backend: BackendChoice) -> str:
    """Make every check that needs no cluster, and return the resolved settings as TOML."""
    starting_weights(plan.spec)
    _check(plan, backend.suited_to(plan))
    named_files(plan.spec.settings.env.files, Path.cwd())
    notes = "".join(f"# {' '.join(notice.message.splitlines())}\n" for notice in plan.notices)
    notes += f"# A full replay takes about {plan.spec.replay_bytes / 1e6:,.0f} MB.\n"
    if plan.sticky_actions is not None:
        notes += f"# Sticky actions, from the environment's id: {plan.sticky_actions:g}.\n"
    return notes + to_toml(plan.spec.settings)


def train(plan: Plan, folder: RunFolder, backend: BackendChoice, callback: Callback | None = None) -> None:
    """Start a new run in `folder`, and drive it until it ends."""
    with Display() as display, ExitStack() as held:

        def claim() -> None:
            held.enter_context(folder.driving())
            folder.check_unused()  # another driver may have used the folder since the first check

        _drive(plan, folder, Path.cwd(), None, backend, display, claim, callback)


def train_again(
    folder: RunFolder,
    source: str | None,
    changes: dict[str, Any],
    address: str | None,
    local: bool,
    callback: Callback | None = None,
) -> None:
    """Resume the run that an earlier `train` with the same arguments began, as `train --resume` does.

    The run keeps its own settings, except those that `resume` can change.
    """
    stored, asked = dotted(load_settings(folder.config, {})), dotted(load_settings(source or DEFAULT_PRESET, changes))
    # What the dataset or the environment chose is not in the command, and so cannot differ from it.
    is_named = {
        "env.id": "env.id" in changes or not asked["data"],
        "algorithm.name": source or not {"env.id", "data"} & changes.keys(),
    }
    for key in is_named:
        if is_named[key] and stored[key] != asked[key]:
            raise BadInput(
                f"{folder.path} holds a run whose {key} is {stored[key]}, not {asked[key]}; choose another --out"
            )
    taken = {key: value for key, value in changes.items() if key in RESUMABLE or key == "env.id"}
    if differing := [key for key in changes if key not in (*taken, "data") and stored.get(key) != asked.get(key)]:
        print(f"warning: the run keeps its own {', '.join(differing)}; `resume --set` changes them", flush=True)
    resume(folder, taken, address, local, callback)


def resume(
    folder: RunFolder,
    changes: dict[str, Any],
    address: str | None,
    local: bool | None,
    callback: Callback | None = None,
) -> None:
    """Continue a run from its newest checkpoint. With `local=None` and no address it keeps its last back end."""
    record = folder.record()
    backend = BackendChoice.chosen(record.local and address is None if local is None else local, address)
    with Display() as display, folder.driving():
        config = read_config(folder.config, changes)
        settings = config[None]
        checkpoint = latest_checkpoint(folder.checkpoints, lambda message: display.say("warning", message))
        if checkpoint is None:
            display.say("warning", "the run has no checkpoint, so it starts again from its first step")
        elif reason := limit_met(settings, checkpoint.totals):
            display.say(
                "end", f"nothing to do ({reason}); a higher --steps, --episodes, --updates or --minutes goes further"
            )
            return
        code_folder = code_folder_for(settings.modules, record.code_folder)
        use_modules_in(code_folder)
        if "env.id" in changes:
            config = {kind: replace(each, env=for_another_maker(each.env)) for kind, each in config.items()}
        plan = make_plan(config, checkpoint.spaces if checkpoint else None)
        if checkpoint:
            checkpoint.check_fits(plan.spec)
            plan = replace(plan, spec=replace(plan.spec, reference=checkpoint.reference()))
        _drive(plan, folder, code_folder, checkpoint, backend, display, lambda: None, callback)


def _drive(
    plan: Plan,
    folder: RunFolder,
    code_folder: Path,
    checkpoint: Checkpoint | None,
    backend: BackendChoice,
    display: Display,
    claim_folder: Callable[[], None],
    callback: Callback | None,
) -> None:
    """Check the plan, set up the back end, and train until the run ends.

    `claim_folder` is called after all the checks have passed, just before the folder is first written to.
    """
    settings, backend, said = plan.spec.settings, backend.suited_to(plan), list[tuple[Any, str]]()
    machine, ceiling = _check(plan, backend)
    files = {*named_files(settings.env.files, code_folder), *noticed_files(plan.paths_read, code_folder)}
    with seeded_globals(settings.seed):
        initial = initial_state(plan.spec, code_folder, checkpoint, partial(_say_and_keep, display, said))
    raised: list[Exception] = []
    clear_abandoned_scratch()
    with StartSignals() as start, handling_stop_signals(start.handle), ExitStack() as stack:
        if stuck := stack.enter_context(sharing_script_objects(settings)):
            problem = f"{stuck[0]} cannot be pickled, or takes over 100 MB, so no other process can have it"
            if not backend.local:
                raise BadInput(f"{problem}; open its files and connections within it, or pass local=True")
            display.say("warning", f"no evaluations during training: {problem}")
            settings = replace(settings, evaluation=replace(settings.evaluation, every_steps=0))
        if backend.local:
            assert ceiling
            stack.enter_context(seeded_globals(settings.seed))  # not with Ray, which draws its ports from them
            setup = Setup("in one process", ceiling, LocalBackend)
        else:
            from brickyard.cluster.ray_setup import ray_setup  # Ray takes a second to import
            from brickyard.cluster.shipping import UsersCode

            code = UsersCode(initial.code_folder, sorted(files))
            setup = stack.enter_context(ray_setup(plan, backend.address, code, ceiling, partial(display.say, "start")))
        start.finish()
        claim_folder()
        folder.write_record(Record(backend.local, str(initial.code_folder), plan.sticky_actions))
        folder.write_config(to_toml(settings))
        spec = replace(plan.spec, settings=settings, replay_bytes=setup.replay_bytes)
        run = Run(folder, spec, initial, display)
        stack.enter_context(_stopping_on_signals(run))
        if start.received:  # while the folder was being written
            run.stop_reason = f"got {start.received.name}"
        run.start(setup.where, None if backend.local else machine)
        for notice in plan.notices:
            run.event(*notice)
        for kind, message in said:
            run.event(kind, message, aloud=False)
        if callback:
            run.on_metrics = partial(_call_back, callback, run, raised)
        try:
            roles = setup.make_backend(run)
            with attending_while_stuck(run, roles) if backend.local else nullcontext():
                ending = loop.train(run, roles)
            run.finish_evaluations()
        except KeyboardInterrupt:
            run.end(Ending("stopped", "interrupted twice, so nothing more was saved"))
            raise
        except Exception as error:
            run.close_metrics()
            run.end(Ending("failed", str(error).strip() or type(error).__name__))
            if isinstance(error, BadInput):  # BadInput would wrongly say that nothing had been started
                raise RunFailed(str(error)) from error
            raise
        run.end(ending)
    if raised:
        raise raised[0]


def _say_and_keep(display: Display, said: list[tuple[Any, str]], kind: str, message: str) -> None:
    """Show a message from before the run has a folder, and keep it for its events."""
    display.say(kind, message)
    said.append((kind, message))


def _call_back(callback: Callback, run: Run, raised: list[Exception], line: dict[str, Any]) -> None:
    """Pass a line of metrics to the user's callback, and stop the run if it returns False or raises.

    An exception is put in `raised`, so that it can be raised again after the run has been saved.
    """
    try:
        if not raised and isinstance(answer := callback(line), bool | np.bool_) and not answer and not run.ending():
            run.stop_reason = "the callback returned False"
    except Exception as error:
        raised.append(error)
        run.stop_reason = f"the callback raised {type(error).__name__}"


def _check(plan: Plan, backend: BackendChoice) -> tuple[Machine | None, int | None]:
    """Refuse a run that cannot work here, and return this machine's limits and the replay's ceiling in bytes.

    Both are None for a run on an existing Ray cluster, which this machine does not limit.
    """
    settings, memory = plan.spec.settings, usable_memory_bytes()
    if settings.metrics.wandb_project and not importlib.util.find_spec("wandb"):
        raise BadInput("metrics.wandb_project needs the `wandb` extra: pip install wandb")
    if settings.evaluation.videos:
        check_can_film(settings.env, settings.atari.preprocess)
    if backend.address or (not backend.local and "ray" in sys.modules and sys.modules["ray"].is_initialized()):
        return None, None
    if settings.learner.device == "cuda":  # `auto` is never refused
        check_gpu()
    machine = Machine(usable_cpus(), most_actors(memory))
    if not backend.local and settings.actors.count > machine.most_actors:
        raise BadInput(f"{settings.actors.count} actors do not fit in this machine's memory: {machine.most_actors} do")
    return machine, replay_ceiling(plan, memory)


@contextmanager
def _stopping_on_signals(run: Run) -> Iterator[None]:
    """Make SIGINT, SIGTERM and SIGHUP checkpoint and stop the run. A second Ctrl-C interrupts it at once."""

    def stop(number: int, _: FrameType | None) -> None:
        if number == signal.SIGINT and run.stop_reason == "got SIGINT":
            raise KeyboardInterrupt
        run.stop_reason = f"got {signal.Signals(number).name}"
        run.cancel_early_stopping()

    with handling_stop_signals(stop):
        yield
