"""Brickyard's exceptions. `BadInput` and `RunFailed` end a command with a message and no traceback."""

import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

LONGEST_MESSAGE = 1500  # characters


class BadInput(ValueError):
    """Raised when a setting, a file or an environment cannot be used as asked. A command exits with status 2."""

    def __str__(self) -> str:
        """Return the message, without its middle if it is very long, as when it quotes a huge value."""
        message, half = super().__str__(), LONGEST_MESSAGE // 2
        return message if len(message) <= LONGEST_MESSAGE else f"{message[:half]} ... {message[-half:]}"


class RunFailed(RuntimeError):
    """Raised when a run breaks after it has started. A command exits with status 1."""


class NonFinite(RunFailed):
    """Raised on a NaN or an infinity. The worker is not restarted, as it would only meet the same value again."""


class EnvironmentLost(RunFailed):
    """The environment hung or called `sys.exit`. Through Ray that counts as its actor's death."""


class WorkerLost(Exception):
    """Raised when a call gets no result because its worker is gone.

    The message says what happened to the worker, and is worded to follow the worker's name.
    """


class WorkerRaised(Exception):
    """A call raised `cause` in its worker."""

    def __init__(self, cause: BaseException, traceback: str) -> None:
        super().__init__(f"raised {type(cause).__name__}: {cause}")
        self.cause = cause
        self.is_final = isinstance(cause, NonFinite | BadInput)  # a restart would meet it again
        self.account = str(cause) if self.is_final else traceback


def unknown(kind: str, name: str, known: Iterable[str]) -> BadInput:
    """Return the error for a name that does not exist, which suggests the nearest of the `known` names."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name[:100].lower(), by_lower_case, n=1, cutoff=0)[0]
    return BadInput(f"unknown {kind} {name!r}; the nearest is {by_lower_case[nearest]!r}")


def described(error: BaseException) -> str:
    """Return an exception of the user's code in one line: its type, its text, and the file and line that raised it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")]
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    if not frames or Path(frames[-1].filename).is_relative_to(Path(__file__).parents[1]):
        return text
    return f"{text} (at {frames[-1].filename}:{frames[-1].lineno})"
