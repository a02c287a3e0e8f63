"""Wraps the few things that the supervisor asks of Ray, so that its logic can be tested without Ray."""

import textwrap
from typing import Any

import ray
from rich.text import Text

from brickyard.core.errors import WorkerLost, WorkerRaised


class RayRuntime:
    """Waits for calls and kills actors, and turns Ray's errors into ours."""

    def finished(self, calls: list[Any]) -> set[Any]:
        """Return the calls that have ended, without waiting."""
        return set(ray.wait(calls, num_returns=len(calls), timeout=0)[0]) if calls else set()

    def result(self, call: Any) -> Any:
        """Wait for a call or a list of them, and return the result. Raise WorkerRaised or WorkerLost if it failed."""
        try:
            return ray.get(call)
        except ray.exceptions.RayTaskError as error:
            raise WorkerRaised(error.cause, Text.from_ansi(str(error)).plain) from None
        except ray.exceptions.ActorUnavailableError:
            raise WorkerLost("died (its node does not answer)") from None
        except ray.exceptions.ActorDiedError:  # Ray's message is a page long, and the same for all three causes
            raise WorkerLost("died (it was killed, crashed, or lost its node)") from None
        except ray.exceptions.RayError as error:
            raise WorkerLost(f"died ({type(error).__name__}: {textwrap.shorten(str(error), 200)})") from None

    def kill(self, handle: Any) -> None:
        ray.kill(handle)
