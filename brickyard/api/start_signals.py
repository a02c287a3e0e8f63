"""What SIGTERM and SIGHUP do while a run is starting, before there is anything to save."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType, TracebackType


class _Terminated(KeyboardInterrupt):
    """Unwinds the start. It is a KeyboardInterrupt because native code, Ray's too, knows to give way to those."""


class StartSignals:
    """A signal handler that breaks off the start, and a context that then exits with 128 plus the signal's number.

    Everything that was entered within the context is cleaned up first.
    """

    def __init__(self) -> None:
        self.received: signal.Signals | None = None
        self._starting = True

    def __enter__(self) -> "StartSignals":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self.received and self._starting:  # whatever error a library has made of the interruption
            raise SystemExit(128 + self.received) from None

    def handle(self, number: int, frame: FrameType | None) -> None:
        """Break off the start at the first signal. Later ones, but for Ctrl-C, leave the cleaning up alone."""
        if number == signal.SIGINT:
            raise KeyboardInterrupt
        if not self.received:
            self.received = signal.Signals(number)
            if self._starting:
                raise _Terminated

    def finish(self) -> None:
        """Mark the end of the start. From now on a signal is only noted in `received`."""
        if self.received:  # a finaliser or a library swallowed the exception
            raise _Terminated
        self._starting = False


@contextmanager
def handling_stop_signals(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    """Install `handler` for SIGINT, SIGTERM and SIGHUP within the block. Off the main thread this does nothing."""
    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]  # as under `nohup`
    numbers = [signal.SIGINT, signal.SIGTERM, *hangup] if threading.current_thread() is threading.main_thread() else []
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
