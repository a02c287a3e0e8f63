"""The driver's background tasks: saving checkpoints, saving the policy file, and evaluating for `stop_at_score`."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from brickyard.core.errors import RunFailed, WorkerLost, WorkerRaised
from brickyard.training.backend import Backend
from brickyard.training.evaluator import Snapshot
from brickyard.training.run import Run

PARTING_SECONDS = 10.0
RETRY_SECONDS = 2.0


class BackgroundTasks:
    """Starts the background tasks when they are due, and collects their results.

    On Ray each task runs on a thread, so it never delays a heartbeat. None needs a deadline: a call to an unresponsive
    worker fails once the fleet declares that worker lost.
    """

    def __init__(self, run: Run, backend: Backend) -> None:
        self._run = run
        self._backend = backend
        self._helpers = {name: backend.helper(name) for name in ("checkpoint", "policy", "evaluation")}
        self._under_way: dict[str, Future] = {}
        self._retry_at = 0.0
        self._is_last = False
        self.solution: Snapshot | None = None

    @property
    def pausing(self) -> bool:
        """Whether new tasks are held back after a task lost a worker, to give the fleet time to notice the loss."""
        return time.monotonic() < self._retry_at

    def start_those_due(self) -> None:
        run, backend = self._run, self._backend
        if self.pausing:
            return
        if "checkpoint" not in self._under_way and run.checkpoint_due and backend.can_checkpoint:
            self.start_checkpoint()
        if backend.learner_incarnation is None or self.solution:
            return
        if "policy" not in self._under_way and run.policy_due:
            self.start_saving_policy()
        if "evaluation" not in self._under_way and (stopping := run.early_stopping) and stopping.is_due():
            latest = self._latest_policy()
            self._start("evaluation", lambda: (snapshot := latest(), stopping.confirm(snapshot)))

    def start_checkpoint(self, last: bool = False) -> Future[None]:
        """Start writing a checkpoint. If it is the `last` of the run, the caller must report any disk error itself."""
        self._is_last = last
        save, state, pages = self._run.begin_checkpoint(), self._backend.ask_state(), self._backend.ask_pages()
        return self._start("checkpoint", lambda: save(state(), pages))

    def start_saving_policy(self) -> None:
        latest = self._latest_policy()
        self._start("policy", lambda: self._run.save_policy(latest()))

    def collect(self) -> bool:
        """Handle the tasks that have finished, and return whether a checkpoint or the policy is still being saved.

        A task that lost a worker, or a checkpoint that met a disk error, is tried again later. Any other error is
        raised, since it would only happen again.
        """
        for name in [name for name, task in self._under_way.items() if task.done()]:
            try:
                result = self._under_way.pop(name).result()
            except WorkerRaised as error:
                raise RunFailed(f"a worker failed when it was asked for the {name}: {error.account}") from None
            except WorkerLost as error:
                self._retry_at = time.monotonic() + RETRY_SECONDS
                if name == "checkpoint":
                    self._run.checkpoint_failed(f"a worker {error}")
            except OSError as error:
                if name != "checkpoint":
                    raise
                if not self._is_last:
                    self._run.checkpoint_failed(error.strerror)
            else:
                if name == "evaluation" and result[1] is not None:
                    self.solution, self._run.totals.solved_score = result
        return bool(self._under_way.keys() - {"evaluation"})

    def close(self) -> None:
        """Cancel any evaluation, and wait up to `PARTING_SECONDS` for the running tasks.

        Call this after the workers have been shut down. An evaluation whose environment hangs is abandoned.
        """
        self._run.cancel_early_stopping()
        wait(self._under_way.values(), PARTING_SECONDS)

    def _start(self, name: str, work: Callable[[], Any]) -> Future:
        self._under_way[name] = self._helpers[name](work)
        return self._under_way[name]

    def _latest_policy(self) -> Callable[[], Snapshot]:
        weights = self._backend.ask_weights()
        return lambda: self._run.snapshot(weights())
