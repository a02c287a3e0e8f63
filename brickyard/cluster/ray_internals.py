"""Changes to Ray's behaviour for which it has no option, made by replacing its private names for a while.

Each raises if the installed Ray lacks the name, and the tests check each one's effect on a real Ray.
"""

import importlib
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import ray

from brickyard.core.errors import RunFailed
from brickyard.core.process_variables import temporary_variables

DASHBOARD_SCRIPTS = ("dashboard.py", "monitor.py")  # on a single node the autoscaler's monitor only feeds the dashboard


def without_log_monitor() -> AbstractContextManager[None]:
    """Start no process to relay the workers' logs, as the driver would not print them."""
    return _replacing("parameter", "RayParams", lambda kind: partial(kind, include_log_monitor=False))


def without_messages_on_lost_workers() -> AbstractContextManager[None]:
    """Keep Ray from printing a page for each lost worker. The run says it in a line, and Ray's logs keep the page."""
    return _replacing("worker", "print_to_stdstream", lambda _: _do_nothing)


@contextmanager
def without_signal_handlers() -> Iterator[None]:
    """Keep `ray.init` from taking over SIGTERM, at which Ray would abort the driver in 3 s, cleaned up or not."""
    with (
        _replacing("utils", "set_sigterm_handler", lambda _: _do_nothing),
        _replacing("ray_constants", "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", lambda _: True),
    ):
        yield


def starting_workers_with(script: str) -> AbstractContextManager[None]:
    """Make a Ray that starts in this block run the script, in place of its own, to start each worker."""
    return _replacing("ray_constants", "SETUP_WORKER_FILENAME", lambda _: script)


def daemons_in_groups_of_their_own() -> AbstractContextManager[None]:
    """Start Ray's daemons outside the driver's process group.

    `timeout`, `kill %1` and a closed terminal signal that whole group, and Ray must outlive the last checkpoint.
    On Linux the kernel still ends the daemons with the driver. Elsewhere Ray needs the group for that, so they stay.
    """
    if sys.platform != "linux":
        return nullcontext()
    return _replacing("services", "ConsolePopen", lambda popen: partial(popen, process_group=0))


@contextmanager
def dashboard_held_back(held: list[subprocess.Popen]) -> Iterator[None]:
    """Make a Ray that starts in this block go on without its dashboard, which takes as long as all the rest.

    The dashboard's processes are added to `held`, as shells that run Ray's command once a line comes to their input.
    """

    def holding(popen: Callable[..., subprocess.Popen], command: list[str], **options: Any) -> subprocess.Popen:
        if not any(Path(part).name in DASHBOARD_SCRIPTS for part in command):
            return popen(command, **options)
        held.append(
            popen(["/bin/sh", "-c", 'read go && exec "$@"', "sh", *command], **options | {"stdin": subprocess.PIPE})
        )
        return held[-1]

    def not_waiting(start: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        with _replacing(
            "ray.experimental.internal_kv", "_internal_kv_get", lambda _: lambda *_, **__: b""
        ):  # its address
            return start(*arguments, **options)

    with (
        _replacing("services", "ConsolePopen", lambda popen: partial(holding, popen)),
        _replacing("services", "start_api_server", lambda start: partial(not_waiting, start)),
    ):
        yield


def dashboard_address() -> str | None:
    """Return the `HOST:PORT` of this Ray's dashboard, or None until that is up."""
    names = importlib.import_module("ray._private.ray_constants")
    get = importlib.import_module("ray.experimental.internal_kv")._internal_kv_get
    address = get(names.DASHBOARD_ADDRESS, namespace=names.KV_NAMESPACE_DASHBOARD)
    return address.decode() if address else None


@contextmanager
def configured_by(variables: Mapping[str, str]) -> Iterator[None]:
    """Set variables that Ray's native code reads only once, and make it read them again before and after the block."""
    config = sys.modules["ray._raylet"].Config
    try:
        with temporary_variables(variables):
            config.initialize("")
            yield
    finally:
        config.initialize("")


@contextmanager
def _replacing(module: str, name: str, replacement: Callable[[Any], Any]) -> Iterator[None]:
    """Replace a name in a module of `ray._private`, or in another of Ray's, by what `replacement` makes of it."""
    module = module if module.startswith("ray.") else f"ray._private.{module}"
    try:
        names = vars(importlib.import_module(module))
        original = names[name]
    except (ImportError, KeyError) as error:
        raise RunFailed(
            f"Ray {ray.__version__} has no {module}.{name}, which Brickyard needs; "
            "`pip check` says which releases of Ray it works with, and --local needs none"
        ) from error
    names[name] = replacement(original)
    try:
        yield
    finally:
        names[name] = original


def _do_nothing(*_: object, **__: object) -> None:
    pass
