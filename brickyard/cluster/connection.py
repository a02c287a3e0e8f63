"""Starts a Ray of the run's own, or joins one that the user named."""

import logging
import os
import secrets
import shlex
import socket
import subprocess
import sys
import sysconfig
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil
import ray

from brickyard.cluster import fork_client, ray_internals
from brickyard.cluster.fork_server import RAY_LEAVES_GPUS_VISIBLE, WORKER_ENVIRONMENT, worker_variables
from brickyard.cluster.gpus import cuda_gpus
from brickyard.cluster.process_trees import kill_trees, with_descendants
from brickyard.core.errors import BadInput, RunFailed
from brickyard.core.process_variables import temporary_variables
from brickyard.core.scratch import scratch_folder
from brickyard.core.user_code import OUR_ROOT

NAMESPACE = "brickyard"
START_TRIES = 4
AUTOSCALER_SECONDS = 15  # how long to watch the autoscaler, which acts every 5 s
NO_MODULES = OUR_ROOT / "brickyard" / "configs"  # a folder from which nothing can be imported
OBJECT_STORE_BYTES = 500_000_000


@dataclass(frozen=True)
class Cluster:
    """Describes the Ray that this process is connected to."""

    address: str
    dashboard_url: str | None
    own_cpus: int | None  # the machine's CPUs if the run has this Ray to itself, and else None
    borrowed: bool = False  # the caller had connected to it already, so no code can be shipped
    held_dashboard: tuple[subprocess.Popen, ...] = ()  # its processes, which wait for `start_dashboard`

    def start_dashboard(self) -> str | None:
        """Let a dashboard that was held back start, unless that has been done. Return its URL once it is up."""
        for process in self.held_dashboard:
            if process.stdin and not process.stdin.closed:
                with suppress(OSError), process.stdin:
                    process.stdin.write(b"\n")
        address = ray_internals.dashboard_address() if self.held_dashboard else None
        return address and f"http://{address}"


@contextmanager
def own_ray(
    cpus: int, gpus: int, dashboard: bool, say: Callable[[str], None] = print, forks: str | None = None
) -> Iterator[Cluster]:
    """Start a Ray that listens on loopback alone and talks to nothing outside, and end it with the block.

    `forks` is the path of a fork server's socket, if the workers are to be forked. The dashboard starts only with the
    cluster's `start_dashboard`.

    Ray's head asks the clouds' metadata addresses where it is, usage statistics or not, unless its HOME holds a cluster
    config. So the daemons get a scratch HOME with an empty one, and the workers get the real HOME back.
    """
    home = Path.home()
    token_mode = {"RAY_AUTH_MODE": os.environ.get("RAY_AUTH_MODE", "token")}  # the default only from Ray 2.61 on
    with scratch_folder() as scratch, ray_internals.configured_by(token_mode):
        (scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
        private = {
            **_token_variables(home),
            "HOME": str(scratch),
            "PYTHONUSERBASE": sysconfig.get_config_var("userbase"),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        variables, held = worker_variables(), list[subprocess.Popen]()
        with _session() as daemons:
            with temporary_variables(private), _starting_daemons(forks, held), _noting_daemons(daemons):
                context = _init_patiently(
                    say,
                    "local",
                    # Ray pastes Python's path into a shell command, where a space in it would break every worker.
                    {"env_vars": variables, "py_executable": shlex.quote(sys.executable)},
                    num_cpus=cpus,
                    num_gpus=gpus,
                    object_store_memory=OBJECT_STORE_BYTES,
                    include_dashboard=dashboard,
                    dashboard_host="127.0.0.1",
                    _node_ip_address="127.0.0.1",
                )
            try:
                yield replace(_describe(context, cpus), held_dashboard=tuple(held) if dashboard else ())
            finally:  # Ray would wait a second for each of them
                kill_trees([daemon for daemon in daemons if daemon.pid in {each.pid for each in held}])


@contextmanager
def joined_ray(address: str, py_modules: list[str] | None) -> Iterator[Cluster]:
    """Join a cluster for the length of the block, and upload the folders in `py_modules` to its nodes."""
    if "://" in address:
        raise BadInput(f"--address takes `auto` or the head's HOST:PORT, not {address}; or use `ray job submit`")
    if address != "auto":
        _check_reachable(address)
    runtime_env = {"py_modules": py_modules, "env_vars": WORKER_ENVIRONMENT} if py_modules else None
    with _session():
        try:
            context = _init(address, runtime_env)
        except (ray.exceptions.AuthenticationError, ConnectionError, RuntimeError) as error:
            # Older releases report a refused token as a failure to connect, and name it only in the cause.
            if isinstance(error, ray.exceptions.AuthenticationError) or "InvalidAuthToken" in str(error.__cause__):
                raise BadInput(
                    f"the Ray cluster at {address} needs its authentication token, and this machine has none or "
                    "another: copy ~/.ray/auth_token from the head, or set RAY_AUTH_TOKEN_PATH (before Ray 2.61, set "
                    "RAY_AUTH_MODE=token too)"
                ) from error
            raise BadInput(f"cannot join the Ray cluster at {address}: {error}") from error
        yield _describe(context, None)


def running_ray() -> Cluster:
    """Describe the Ray that this process is in already, which only its owner may shut down.

    A Ray of one node is treated like one of the run's own: nothing is reserved on it.
    """
    nodes = [node for node in ray.nodes() if node["Alive"]]
    own_cpus = max(1, int(nodes[0]["Resources"].get("CPU", 0))) if len(nodes) == 1 else None
    return Cluster(ray.get_runtime_context().gcs_address, None, own_cpus, borrowed=True)


def cluster_size(address: str) -> tuple[int, int]:
    """Return the numbers of CPUs and of GPUs in the cluster, busy or not."""
    with joined_ray(address, None):
        resources = ray.cluster_resources()
        gpus = int(cuda_gpus(resources))
    return int(resources.get("CPU", 0)), gpus


def autoscaler_brings_a_gpu() -> bool:
    """Return whether the cluster's autoscaler starts a node when it is asked for a GPU.

    Ray does not tell what nodes its autoscaler may start, so this asks for one and watches.
    """
    from ray.autoscaler.v2.sdk import get_cluster_status

    request, deadline = ray.util.placement_group([{"GPU": 1}]), time.monotonic() + AUTOSCALER_SECONDS
    try:
        while time.monotonic() < deadline:
            status = get_cluster_status(ray.get_runtime_context().gcs_address)
            if status.pending_launches or status.pending_nodes or cuda_gpus(ray.cluster_resources()):
                return True
            time.sleep(0.5)
        return False
    finally:
        ray.util.remove_placement_group(request)


def largest_node_memory_bytes() -> int:
    return int(max(node["Resources"].get("memory", 0) for node in ray.nodes() if node["Alive"]))


@contextmanager
def _starting_daemons(forks: str | None, held: list[subprocess.Popen]) -> Iterator[None]:
    """Adjust a Ray that starts in this block. It forks its workers if `forks` names a fork server's socket."""
    with ray_internals.daemons_in_groups_of_their_own(), ray_internals.without_log_monitor(), ExitStack() as stack:
        stack.enter_context(ray_internals.dashboard_held_back(held))
        if forks:
            stack.enter_context(temporary_variables({fork_client.SOCKET_VARIABLE: forks}))
            stack.enter_context(ray_internals.starting_workers_with(fork_client.__file__))
        yield


@contextmanager
def _noting_daemons(noted: set[psutil.Process]) -> Iterator[None]:
    """Add to the set the daemons of Ray's that the block starts, even if it is broken off."""
    earlier = _children()
    try:
        yield
    finally:
        for child in _children() - earlier:
            with suppress(psutil.Error):
                if str(Path(ray.__file__).parent) in " ".join(child.cmdline()):  # a user's thread may start others
                    noted.add(child)


def _children() -> set[psutil.Process]:
    return set(psutil.Process().children())


def _shut_down(daemons: set[psutil.Process]) -> None:
    """Leave Ray, and see that the daemons and their children end. Ray leaves those of an unfinished start running."""
    family = with_descendants(daemons)
    try:
        ray.shutdown()
    finally:
        kill_trees(family)


def _token_variables(home: Path) -> dict[str, str]:
    """Return the variable that keeps Ray's token in the real HOME, where Ray's own commands look for it.

    The token is created if there is none.
    """
    if "RAY_AUTH_TOKEN" in os.environ or "RAY_AUTH_TOKEN_PATH" in os.environ:
        return {}
    path = home / ".ray" / "auth_token"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        path.touch(0o600)
        path.write_text(secrets.token_hex(32))
    return {"RAY_AUTH_TOKEN_PATH": str(path)}


def _check_reachable(address: str) -> None:
    """Raise BadInput unless something listens at the address. Ray itself would retry for many minutes."""
    host, _, port = address.rpartition(":")
    if not host or not port.isdigit() or int(port) > 65_535:
        raise BadInput(f"--address takes `auto` or the head's HOST:PORT, not {address!r}")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except OSError as error:
        raise BadInput(f"no Ray cluster answers at {address}: {error.strerror or error}") from error


def _init_patiently(say: Callable[[str], None], *args: Any, **options: Any) -> Any:
    """Call `_init`, and try again a few times if Ray fails to start.

    Ray gives its daemons 30 s, which on a busy machine is too little while their files are not yet cached.
    """
    tries, earlier = 0, _children()
    while True:
        try:
            return _init(*args, **options)
        except Exception as error:
            _shut_down(_children() - earlier)
            cause = _cause(error)
            if (tries := tries + 1) == START_TRIES:
                raise RunFailed(f"Ray did not start in {tries} tries ({cause}); --local needs no Ray") from error
            say(f"Ray did not start ({cause}); trying again")


def _cause(error: Exception) -> str:
    """Return the line of Ray's error that says why it did not start.

    That is its first sentence, unless it begins with a line break. Then it quotes a daemon's log, which ends with the
    cause.
    """
    text = str(error).rstrip()
    cause = text.rpartition("\n")[2] if text.startswith("\n") else text.partition(". ")[0]
    return textwrap.shorten(cause, 200) or type(error).__name__


def _init(address: str, runtime_env: dict[str, Any] | None, **options: Any) -> Any:
    """Call `ray.init` from a folder that holds nothing of the user's, and with our own signal handlers kept."""
    # Ray puts the working folder and the script's first on the workers' path. There a user's file could hide an
    # installed package, and another node's checkout at the same path would hide the code that is shipped.
    here, script = Path.cwd(), sys.argv[:1]
    os.chdir(NO_MODULES if runtime_env and "py_modules" in runtime_env else OUR_ROOT)
    sys.argv[:1] = ["brickyard"]  # so that Ray takes the working folder for the script's
    try:
        with ray_internals.without_signal_handlers(), temporary_variables(RAY_LEAVES_GPUS_VISIBLE):
            return ray.init(
                address,
                namespace=NAMESPACE,
                runtime_env=runtime_env,
                log_to_driver=False,
                logging_level=logging.ERROR,
                **options,
            )
    finally:
        sys.argv[:1] = script
        # Nodes that share a disk may be unpacking a job's working folder anew. The run's own paths are absolute.
        with suppress(FileNotFoundError):
            os.chdir(here)


@contextmanager
def _session() -> Iterator[set[psutil.Process]]:
    """Leave Ray when the block ends, and end the daemons that the block has added to the yielded set."""
    if ray.is_initialized():
        raise BadInput(
            "this process is in a Ray already; give no address to use that one, or call ray.shutdown() first"
        )
    daemons: set[psutil.Process] = set()
    with ray_internals.without_messages_on_lost_workers():
        try:
            yield daemons
        finally:
            _shut_down(daemons)


def _describe(context: Any, own_cpus: int | None) -> Cluster:
    url = context.dashboard_url
    return Cluster(context.address_info["gcs_address"], f"http://{url}" if url else None, own_cpus)
