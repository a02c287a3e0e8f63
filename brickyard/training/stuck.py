"""Handling an environment that hangs in a single-process run.

There is no worker to replace, so the run reports where the environment is stuck, and can still be stopped.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from brickyard.core import stalls
from brickyard.training.backend import Backend
from brickyard.training.background_tasks import BackgroundTasks
from brickyard.training.ending import Ending
from brickyard.training.run import Run

INTERRUPTS = 10  # how many interrupts, one per poll, native code may ignore before the process is ended


@contextmanager
def attending_while_stuck(run: Run, backend: Backend) -> Iterator[None]:
    """Within this block, keep the run's status current and honour stop requests while the environment hangs.

    The stall watcher's thread does this. It can safely stand in for the loop's thread, which is inside the environment.
    """
    interrupts, lasted, longest = 0, 0.0, 0.0

    def attend(stall: stalls.Stall) -> None:
        nonlocal interrupts, lasted, longest
        if not stall.reports:
            run.warn(f"{stall}\nThe run waits for it; `stop` or Ctrl-C saves the run and ends it")
            interrupts, longest = 0, max(longest, lasted)  # the previous stalled call did return in the end
        lasted = stall.seconds
        run.tick_while_stuck(f"the environment has not returned for {lasted:.0f} s")
        out_of_time = run.settings.minutes and run.totals.seconds >= 60 * run.settings.minutes
        if (run.stop_reason or out_of_time) and lasted > 2 * longest:
            stalls.interrupt(stall)
            interrupts += 1
        if interrupts > INTERRUPTS:
            _save_and_exit(run, backend, stall)

    with stalls.handling(run.settings.cluster.silence_seconds, attend):
        yield


def _save_and_exit(run: Run, backend: Backend, stall: stalls.Stall) -> None:
    tasks = BackgroundTasks(run, backend)
    tasks.start_saving_policy()
    tasks.start_checkpoint()
    run.end(Ending("failed", message := f"{stall}\nIt cannot be interrupted; {run.what_stands}"))
    print(f"error: {message}", file=sys.stderr, flush=True)
    os._exit(1)
