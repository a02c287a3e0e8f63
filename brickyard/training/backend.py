"""The interface between the driver's loop and a back end, which runs the roles in one process or on Ray."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, Protocol

from brickyard.runs.folder import Status

Submit = Callable[[Callable[[], Any]], Future]


class Backend(Protocol):
    """Runs the actors, the replay shards and the learner, and passes their reports to the run.

    The `ask_` methods return functions or iterables that fetch the data. Using those may raise `WorkerLost`.
    """

    def advance(self, actors: int) -> None:
        """Let the roles work for a short while, with this many actors."""

    def drain(self) -> None:
        """Make the actors send the data that they hold and exit, and collect every outstanding report."""

    def idle(self) -> None:
        """Keep the learner and the shards alive for a short while, without learning."""

    def workers(self) -> list[Status]: ...

    @property
    def learner_incarnation(self) -> int | None:
        """The incarnation of the current learner, or None while no learner is available."""

    @property
    def can_checkpoint(self) -> bool: ...

    def ask_weights(self) -> Callable[[], bytes]: ...
    def ask_state(self) -> Callable[[], bytes]: ...
    def ask_pages(self) -> list[Iterable[bytes]]: ...

    def helper(self, name: str) -> Submit:
        """Return a function that submits slow work, such as waiting on the disk, the network or an environment."""

    def close(self) -> None: ...
