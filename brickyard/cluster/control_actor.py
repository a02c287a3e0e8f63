"""Lets `status`, `scale` and `stop` reach a run on a cluster when they cannot see its folder."""

import os
import time
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from brickyard.core.errors import BadInput
from brickyard.core.process_variables import NO_GPUS
from brickyard.runs.folder import Request, Status, without_driver

SUFFIX = "/control"  # ends the control actor's name, by which clients find a run
PATIENCE_SECONDS = 30
LINGER_SECONDS = 1.0


class ControlActor:
    """Holds a run's latest status, and the requests that wait for its driver.

    It is a named Ray actor on the driver's node, and dies with the driver. Only plain data passes through it, since a
    client may be of another release.
    """

    def __init__(self, status: Status) -> None:
        os.environ.update(NO_GPUS)
        self._status = status
        self._requests: list[dict[str, Any]] = []

    def exchange(self, status: Status) -> list[dict[str, Any]]:
        """Store the driver's status, and return the requests that have come since its last call."""
        self._status, requests, self._requests = status, self._requests, []
        return requests

    def status(self) -> Status:
        return self._status

    def request(self, request: dict[str, Any]) -> None:
        self._requests.append(request)


class ControlClient:
    """Connects the driver to its control actor, which it starts and replaces. It never waits for an answer."""

    def __init__(self, run_name: str) -> None:
        self._name = run_name + SUFFIX
        self._actor: Any = None
        self._call: Any = None

    def exchange(self, status: Status) -> list[Request]:
        """Send the status, and return the requests that the previous call brought back."""
        requests = []
        try:
            if self._call is not None:
                requests = ray.get(self._call, timeout=0)
        except ray.exceptions.GetTimeoutError:
            return []
        except ray.exceptions.RayActorError:
            self._actor = None
        if self._actor is None:
            here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
            actor = ray.remote(ControlActor).options(
                name=self._name, get_if_exists=True, num_cpus=0, scheduling_strategy=here
            )
            self._actor = actor.remote(status)
        self._call = self._actor.exchange.remote(status)
        return [Request(**request) for request in requests]

    def close(self, status: Status) -> None:
        """Send the run's last status, and keep the actor alive long enough for a waiting `stop` to read it."""
        if self._actor is not None:
            self._actor.exchange.remote(status)
            time.sleep(LINGER_SECONDS)


class RemoteRun:
    """Connects a command to a live run, found by its folder's name or by its full name on the cluster."""

    def __init__(self, name: str | None) -> None:
        live = [str(actor).removesuffix(SUFFIX) for actor in ray.util.list_named_actors() if actor.endswith(SUFFIX)]
        found = [full for full in live if name in (None, full, full.rpartition("@")[0])]
        if len(found) != 1:
            problem = "several runs match" if found else "no such run is live"
            raise BadInput(f"{problem} on this cluster; it has: {', '.join(sorted(live)) or 'none'}")
        self._actor: Any = ray.get_actor(found[0] + SUFFIX)
        self._status: Status = {"state": "running", "name": found[0], "workers": []}

    def status(self) -> Status:
        try:
            self._status = ray.get(self._actor.status.remote(), timeout=PATIENCE_SECONDS)
        except ray.exceptions.RayError:
            self._status = without_driver(self._status)
        return self._status

    def is_live(self) -> bool:
        return self.status()["state"] == "running"

    def send(self, request: Request) -> None:
        self._actor.request.remote(vars(request))
