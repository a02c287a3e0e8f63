"""The driver's main loop, which is the same for every back end."""

import time
from collections.abc import Callable

from brickyard.core.errors import NonFinite, RunFailed, WorkerLost
from brickyard.training.backend import Backend
from brickyard.training.background_tasks import BackgroundTasks
from brickyard.training.ending import Ending
from brickyard.training.run import Run

REPLACEMENT_SECONDS = 60.0


def train(run: Run, backend: Backend) -> Ending:
    """Advance the back end until the run ends, then save the policy and a last checkpoint, and close the back end."""
    tasks = BackgroundTasks(run, backend)
    try:
        while not (ending := run.ending()):
            try:
                backend.advance(run.settings.actors.count)
            except Exception as error:
                _save_what_is_well(run, backend, tasks, error)
                raise
            run.tick(backend.workers)
            tasks.start_those_due()
            tasks.collect()
        if run.has_played:
            learner = backend.learner_incarnation
            _finish_learning(run, backend)
            _save_everything(run, backend, tasks, learner)
        return ending
    finally:
        backend.close()
        tasks.close()


def _finish_learning(run: Run, backend: Backend) -> None:
    """Drain the actors, and run any on-policy update whose trajectories the last steps completed."""
    run.cancel_early_stopping()
    backend.drain()
    if run.update_due and not run.stop_reason:
        while run.update_due and not run.stop_reason and backend.can_checkpoint:
            backend.advance(0)
        backend.drain()
    run.close_metrics()


def _save_what_is_well(run: Run, backend: Backend, tasks: BackgroundTasks, error: Exception) -> None:
    """Try to save the policy and a checkpoint of a run that is failing with `error`.

    Nothing is saved after a non-finite value: the learner may have gone wrong before that value appeared, so the
    previous checkpoint is kept.
    """
    if run.totals.updates and backend.can_checkpoint and not isinstance(error, NonFinite):
        try:
            _save_everything(run, backend, tasks, backend.learner_incarnation)
        except Exception as second:
            run.warn(f"the failing run could not be saved: {second}")


def _save_everything(run: Run, backend: Backend, tasks: BackgroundTasks, learner: int | None) -> None:
    """Save the policy and the last checkpoint, retrying until a deadline if a worker is lost.

    A lost learner or shard is still replaced at this stage, so that the state of the others is not lost with it.
    `learner` is the incarnation that did the training.
    """
    deadline = time.monotonic() + run.settings.cluster.silence_seconds + REPLACEMENT_SECONDS

    def idle_until(done: Callable[[], bool]) -> None:
        while tasks.collect() or not done():
            backend.idle()

    while True:
        idle_until(lambda: (backend.can_checkpoint and not tasks.pausing) or time.monotonic() > deadline)
        if not backend.can_checkpoint:
            raise RunFailed("the learner or a replay shard is missing, so there is no last checkpoint")
        if tasks.solution:
            run.save_policy(tasks.solution)
        elif backend.learner_incarnation == learner:  # a replacement learner's weights are older than the saved policy
            tasks.start_saving_policy()
        last = tasks.start_checkpoint(last=True)
        idle_until(last.done)
        if isinstance(error := last.exception(), OSError):
            raise RunFailed(f"the last checkpoint cannot be written ({error.strerror}); {run.what_stands}") from error
        if not isinstance(error, WorkerLost):
            return last.result()
        if time.monotonic() > deadline:
            raise RunFailed(f"there is no last checkpoint: a worker {last.exception()}")
