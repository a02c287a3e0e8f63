"""Reaches a run from another terminal, through its folder or by its name on a cluster."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from brickyard.core.errors import BadInput, RunFailed
from brickyard.core.settings import MAX_ACTORS
from brickyard.runs.folder import Request, RunFolder, Status, the_live_run

SCALE_PATIENCE_SECONDS = 60
STOP_PATIENCE_SECONDS = 600


class Reachable(Protocol):
    """A run that can be asked for its status and sent requests."""

    def status(self) -> Status: ...
    def is_live(self) -> bool: ...
    def send(self, request: Request) -> None: ...


@contextmanager
def reach(run: str | None, address: str | None) -> Iterator[Reachable]:
    """Yield the run that the command line names. With no name, that is the one live run."""
    if address is None:
        yield the_live_run() if run is None else RunFolder.existing(Path(run))
        return
    from brickyard.cluster.connection import joined_ray  # Ray takes a second to import
    from brickyard.cluster.control_actor import RemoteRun

    with joined_ray(address, None):
        yield RemoteRun(Path(run).name if run else None)


def scale(run: Reachable, actors: int) -> str:
    """Ask the run for this many actors, wait until it has taken the request, and return a line to print."""
    status = run.status()
    if not 1 <= actors <= MAX_ACTORS:
        raise BadInput(f"a run has from 1 to {MAX_ACTORS:,} actors, not {actors}")
    if status.get("actors_wanted") == 0:
        raise BadInput(f"{status['name']} learns from logs alone, and has no actors")
    if (most := status.get("most_actors")) and actors > most:
        raise BadInput(f"{actors} actors do not fit in the memory of the run's machine: {most} do")
    run.send(Request(actors=actors))
    _wait(lambda: run.status().get("actors_wanted") == actors or not run.is_live(), SCALE_PATIENCE_SECONDS)
    if not run.is_live():
        raise RunFailed(f"{status['name']} ended meanwhile")
    return f"{status['name']} is going to {actors} actor{'s' * (actors > 1)}; `status` shows them"


def stop(run: Reachable, say: Callable[[str], None]) -> None:
    """Ask the run to stop and wait for its end. Raise RunFailed if it ended without its last checkpoint."""
    run.send(Request(stop=True))
    say(f"waiting for {run.status()['name']} to write its checkpoint")
    _wait(lambda: not run.is_live(), STOP_PATIENCE_SECONDS)
    status = run.status()
    if status["state"] in ("failed", "lost"):
        raise RunFailed(f"{status['name']} did not stop cleanly: {status.get('reason')}")
    say(f"{status['name']} has stopped; `resume` continues it")


def _wait(done: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            raise RunFailed(f"the run's driver has not answered in {seconds} s; the request still stands")
        time.sleep(0.2)
