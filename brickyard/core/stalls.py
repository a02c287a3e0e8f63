"""Detecting calls to the user's environment that hang, or that try to exit the process.

A watcher thread inspects the other threads' stacks every second, so the calls themselves have almost no overhead.
"""

import faulthandler
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, wraps
from types import FrameType
from typing import Any, TypeVar

from brickyard.core.errors import EnvironmentLost

STALL_SECONDS, POLL_SECONDS, DOZE_SECONDS = 30.0, 1.0, 5.0
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass
class Stall:
    """A call to the environment that is in progress. Handlers receive it once it has lasted too long."""

    call: FrameType  # kept alive, so that a later call cannot be mistaken for this one
    thread: int
    since: float
    stack: str = ""  # the call's stack trace when it first became overdue
    reports: int = 0  # how many times a handler has already been given this call

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.since

    def __str__(self) -> str:
        return f"the environment has not returned for {self.seconds:.0f} s, from:\n{self.stack}"


def calls_the_environment(function: Function) -> Function:
    """Decorate a function so that its calls are watched for stalls, and `sys.exit` in it raises `EnvironmentLost`."""

    @wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        _start_watching()
        try:
            return function(*args, **kwargs)
        except SystemExit as error:
            # The wrappers of `sys.exit` in wandb and in Python's own `exit` are skipped, to find the real caller.
            frames = traceback.extract_tb(error.__traceback__)
            where = [each for each in frames if each.name != "exit" and "_sitebuiltins" not in each.filename][-1]
            raise EnvironmentLost(
                f"the environment called sys.exit({error.code!r}) at {where.filename}:{where.lineno}"
            ) from error

    return watched  # type: ignore[return-value]


_WATCHED = calls_the_environment(print).__code__


def warn_once(stall: Stall) -> None:
    if not stall.reports:
        print(f"warning: {stall}", file=sys.stderr, flush=True)


_handlers: list[tuple[float | None, Callable[[Stall], None]]] = [(None, warn_once)]
_interrupted: list[Stall] = []


@contextmanager
def handling(seconds: float, handler: Callable[[Stall], None]) -> Iterator[None]:
    """Within this block, pass each environment call that has lasted `seconds` to `handler`.

    The handler runs on the watcher thread, and is called again at every poll until the call returns.
    """
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGURG, signal.signal(signal.SIGURG, _raise))
        _handlers.append(entry := (seconds, handler))
        stack.callback(_handlers.remove, entry)
        yield


def interrupt(stall: Stall) -> None:
    """Make the stalled call raise `EnvironmentLost`.

    This works only inside `handling`, only on the main thread, and only once the call runs some Python code.
    """
    _interrupted[:] = [stall]
    signal.pthread_kill(stall.thread, signal.SIGURG)  # SIGURG is harmless if no handler is installed


def _raise(_: int, frame: FrameType | None) -> None:
    if _interrupted and _innermost_call(frame) is (stall := _interrupted.pop()).call:
        raise EnvironmentLost(str(stall))


def _innermost_call(frame: FrameType | None) -> FrameType | None:
    while frame and frame.f_code is not _WATCHED:
        frame = frame.f_back
    return frame


@cache
def _start_watching() -> None:
    threading.Thread(target=_watch, name="stalls", daemon=True).start()


def _watch() -> None:
    known: dict[int, Stall] = {}
    armed = False
    while True:
        before, seconds = time.monotonic(), _handlers[-1][0]
        # Native code that holds the GIL blocks this thread too. Then faulthandler's thread prints the stacks.
        if seconds:
            faulthandler.dump_traceback_later(4 * max(seconds, STALL_SECONDS), file=2)
        elif armed:
            faulthandler.cancel_dump_traceback_later()
        armed = bool(seconds)
        time.sleep(min(POLL_SECONDS, (seconds or STALL_SECONDS) / 10))
        # The machine slept or the job was suspended, so time the calls anew.
        if time.monotonic() - before > DOZE_SECONDS:
            known = {}
        seconds, handler = _handlers[-1]
        known = _look(known, seconds or STALL_SECONDS, handler)


def _look(known: dict[int, Stall], seconds: float, handler: Callable[[Stall], None]) -> dict[int, Stall]:
    """Return each thread's current environment call, after passing those that have lasted `seconds` to `handler`."""
    calls = {}
    for thread, frame in sys._current_frames().items():
        if call := _innermost_call(frame):
            same = thread in known and known[thread].call is call
            calls[thread] = stall = known[thread] if same else Stall(call, thread, time.monotonic())
            if stall.seconds >= seconds:
                depth = len(list(traceback.walk_stack(frame))) - len(list(traceback.walk_stack(call)))
                stall.stack = stall.stack or "".join(traceback.format_stack(frame, depth)).rstrip()
                handler(stall)
                stall.reports += 1
    return calls
