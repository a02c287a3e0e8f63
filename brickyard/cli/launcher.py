"""Starting and resuming runs: every check first, then the folder, then training."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import Any

from brickyard.cli.display import Display
from brickyard.core.errors import BadInput
from brickyard.core.user_code import code_folder_for, use_modules_in
from brickyard.reports.evaluation import play
from brickyard.training.allocation import usable_cpus, usable_memory_bytes
from brickyard.training.checkpoints import Checkpoint, latest_checkpoint
from brickyard.training.config import load_settings, to_toml
from brickyard.training.folder import Record, RunFolder
from brickyard.training.local import LocalRunner
from brickyard.training.origin import first_state
from brickyard.training.planning import Plan, make_plan, most_actors, replay_ceiling
from brickyard.training.run import Ending, Machine, Run, Runner, limit_met
from learner.hardware import choose_hardware


def dry_run(plan: Plan, address: str | None, local: bool) -> str:
    """The resolved settings as TOML, after every check that needs no cluster."""
    first_state(plan.blueprint)
    if _cluster_address(address, local) is None:
        _fit_this_machine(plan, local)
    notes = f"# A full replay takes about {plan.blueprint.replay_bytes / 1e6:,.0f} MB.\n"
    if plan.sticky_actions is not None:
        notes += f"# Sticky actions, from the environment's id: {plan.sticky_actions:g}.\n"
    return notes + to_toml(plan.blueprint.settings)


def train(plan: Plan, folder: RunFolder, address: str | None, local: bool) -> None:
    with Display() as display, ExitStack() as held:

        def claim() -> None:
            held.enter_context(folder.driving())
            folder.check_unused()  # again: another driver may have come and gone meanwhile

        _drive(plan, folder, None, Path.cwd(), address, local, display, claim)


def resume(folder: RunFolder, changes: dict[str, Any], address: str | None, local: bool | None) -> None:
    record = folder.record()
    with Display() as display, folder.driving():
        settings = load_settings(folder.config, changes)
        checkpoint = latest_checkpoint(folder.checkpoints, lambda message: display.say("warning", message))
        if checkpoint is None:
            display.say("warning", "the run has no checkpoint, so it starts again from its first step")
        elif reason := limit_met(settings, checkpoint.totals):
            display.say("end", f"nothing to do ({reason}); a higher --steps, --episodes or --minutes goes further")
            return
        code_folder = code_folder_for(settings.modules, record.code_folder)
        use_modules_in(code_folder)
        plan = make_plan(folder.config, changes)
        if checkpoint:
            checkpoint.check_fits(plan.blueprint)
            plan = replace(plan, blueprint=replace(plan.blueprint, reference=checkpoint.reference()))
        if local is None:
            local = record.local and address is None
        _drive(plan, folder, checkpoint, code_folder, address, local, display, lambda: None)


def _drive(
    plan: Plan,
    folder: RunFolder,
    checkpoint: Checkpoint | None,
    code_folder: Path,
    address: str | None,
    local: bool,
    display: Display,
    claim_folder: Callable[[], None],
) -> None:
    settings, address = plan.blueprint.settings, _cluster_address(address, local)
    machine, ceiling = _fit_this_machine(plan, local) if address is None else (None, None)
    state = None if checkpoint else first_state(plan.blueprint)
    with ExitStack() as stack:
        if local:
            assert ceiling
            runner = Runner("in one process", ceiling, lambda run: LocalRunner(run).train())
        else:
            from brickyard.cluster.runner import ray_runner  # Ray takes a second to import

            display.say("start", "starting Ray" if address is None else f"joining Ray at {address}")
            runner = stack.enter_context(ray_runner(plan, address, code_folder, ceiling))
        claim_folder()
        blueprint = replace(plan.blueprint, replay_bytes=runner.replay_bytes)
        run = Run(folder, blueprint, checkpoint, display, lambda policy, seed: play(policy, settings.evaluation, seed))
        run.first_state = state
        folder.write_record(Record(local, str(code_folder), plan.sticky_actions))
        stack.enter_context(_stopping_on_signals(run))  # after Ray has started, for it sets a handler of its own
        run.start(runner.where, None if local else machine)
        try:
            ending = runner.train(run)
        except KeyboardInterrupt:
            run.end(Ending("stopped", "interrupted twice, so nothing more was saved"))
            raise
        except Exception as error:
            run.close_metrics()
            run.end(Ending("failed", str(error).strip() or type(error).__name__))
            raise
        run.end(ending)


def _cluster_address(address: str | None, local: bool) -> str | None:
    if local and address:
        raise BadInput("--local runs without Ray, so it cannot go with --address")
    address = None if local else address or os.environ.get("RAY_ADDRESS")
    return None if address in ("", "local") else address


def _fit_this_machine(plan: Plan, local: bool) -> tuple[Machine, int]:
    """This machine's limits and the replay's ceiling in bytes, or BadInput if the run does not fit."""
    settings, memory = plan.blueprint.settings, usable_memory_bytes()
    choose_hardware(settings)
    machine = Machine(usable_cpus(), most_actors(memory))
    if not local and settings.actors.count > machine.most_actors:
        raise BadInput(f"{settings.actors.count} actors do not fit in this machine's memory: {machine.most_actors} do")
    return machine, replay_ceiling(plan, memory)


@contextmanager
def _stopping_on_signals(run: Run) -> Iterator[None]:
    """SIGINT, SIGTERM and SIGHUP ask for a checkpoint and a stop. A second Ctrl-C does not wait for it."""

    def stop(number: int, _: FrameType | None) -> None:
        if number == signal.SIGINT and run.stop_reason == "got SIGINT":
            raise KeyboardInterrupt
        run.stop_reason = f"got {signal.Signals(number).name}"
        if run.judge:
            run.judge.dismissed = True

    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]  # as under `nohup`
    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM, *hangup)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
