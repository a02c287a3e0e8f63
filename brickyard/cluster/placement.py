"""Decides where each role runs and what it reserves there, and creates its Ray actors."""

from dataclasses import replace
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from brickyard.cluster import hosts, queue_host
from brickyard.cluster.connection import Cluster, autoscaler_brings_a_gpu
from brickyard.cluster.controls import Location
from brickyard.cluster.fork_server import RAY_LEAVES_GPUS_VISIBLE
from brickyard.cluster.gpus import cuda_gpus
from brickyard.cluster.shipping import CodeLocation
from brickyard.cluster.worker import Worker
from brickyard.core.errors import BadInput
from brickyard.core.spec import RunSpec

HOSTS = {"learner": hosts.Learner, "replay": hosts.ReplayServer, "actor": hosts.Actor}


class Placement:
    """Knows what each role of one run needs, and what the cluster has free."""

    def __init__(self, cluster: Cluster, spec: RunSpec, replay_memory_bytes: int, code_location: CodeLocation) -> None:
        """Work out what each role reserves. Raise BadInput if the cluster lacks a GPU that was asked for."""
        self._code_location = code_location
        self._classes: dict[str, Any] = {role: ray.remote(host) for role, host in HOSTS.items()}
        self._most_calls: dict[str, int] = {}
        if spec.data.max_lag is not None:
            self._classes["replay"] = ray.remote(queue_host.ReplayServer)
            self._most_calls["replay"] = queue_host.MOST_CALLS
        settings = spec.settings
        device, self._hide_gpus = settings.learner.device, settings.cluster.hide_gpus
        if device == "cuda" and not (cuda_gpus(ray.cluster_resources()) or autoscaler_brings_a_gpu()):
            raise BadInput(
                f"the device is cuda, but the cluster has no GPU: it has {self.inventory()}; use --device cpu"
            )
        free = ray.cluster_resources() if cluster.own_cpus else ray.available_resources()
        gpus = int(device == "cuda" or (device == "auto" and cuda_gpus(free) >= 1))
        # A shard reserves no CPU: a fraction would leave the rest of one unusable by any actor. The learner reserves
        # the replay's memory, since the shards follow it.
        self.needs: dict[str, dict[str, float]] = {
            "learner": {"CPU": settings.learner.threads or 1, "GPU": gpus, "memory": replay_memory_bytes},
            "replay": {},
            "actor": {"CPU": 1},
        }
        # An autoscaler would never start a kind of node that declares no memory for a learner that asks for some.
        if not self.can_host("learner"):
            del self.needs["learner"]["memory"]
        self.actors_share_gpu = bool(gpus) and settings.actors_use_the_gpu
        self.need_not_wait = bool(cluster.own_cpus) and not self.actors_share_gpu  # for the learner to be placed
        if cluster.own_cpus:  # nothing else competes for this Ray, and any number of actors must fit on it
            self.needs = {"learner": {"GPU": gpus}, "replay": {}, "actor": {}}

    def create(self, worker: Worker, run_name: str, incarnation: int, home: Location | None) -> Any:
        """Create the worker's Ray actor and return its handle. Ray starts it once there is room.

        `home` is where the learner is.
        """
        needs = self.needs[worker.role]
        strategy: Any = "SPREAD" if worker.role == "actor" else "DEFAULT"
        shares_gpu = worker.role == "actor" and self.actors_share_gpu
        if home and (worker.role == "replay" or shares_gpu):
            strategy = NodeAffinitySchedulingStrategy(home.node_id, soft=False)  # Ray overrides a soft wish
        # A shard runs none of the user's code, so it never has a use for a GPU.
        hide_gpus = not needs.get("GPU") and (self._hide_gpus or worker.role == "replay")
        gpus = home.gpus if home and shares_gpu else "" if hide_gpus else None
        options = self._classes[worker.role].options(
            name=f"{run_name}/{worker}#{incarnation}",
            num_cpus=needs.get("CPU", 0),
            num_gpus=needs.get("GPU", 0),
            memory=needs.get("memory"),
            scheduling_strategy=strategy,
            runtime_env=None if gpus is not None or needs.get("GPU") else {"env_vars": RAY_LEAVES_GPUS_VISIBLE},
            max_restarts=0,
            enable_task_events=False,  # Ray's record of each call tells nothing and slows every worker
            max_concurrency=self._most_calls.get(worker.role, 1),
            _labels={"brickyard-run": run_name, "brickyard-role": worker.role},
        )
        return options.remote(str(worker), self._code_location, gpus)

    def equip(self, spec: RunSpec) -> RunSpec:
        """Return the spec for a worker. With no GPU reserved its device is the CPU, as others may hold the GPUs."""
        settings = spec.settings
        if not self.needs["learner"]["GPU"]:
            settings = replace(settings, learner=replace(settings.learner, device="cpu"))
        return replace(spec, settings=settings)

    def lacking(self, role: str) -> list[str]:
        """Return the resources of which the whole cluster has too little free for one more of this role."""
        free = ray.available_resources()
        return [name for name, amount in self.needs[role].items() if free.get(name, 0) < amount]

    def most_actors(self) -> int:
        """Return how many actors would fit beside the learner if the run had the cluster to itself."""
        cpus = ray.cluster_resources().get("CPU", 0)
        if self.actors_share_gpu:
            homes = self.can_host("learner")
            cpus = max((node["Resources"].get("CPU", 0) for node in ray.nodes() if node["NodeID"] in homes), default=0)
        return int(cpus - self.needs["learner"].get("CPU", 0))

    def can_host(self, role: str) -> dict[str, int]:
        """Return the nodes that would suit this role if they were empty, as their memory in bytes by node id."""
        needs = self.needs[role].items()
        nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
        return {
            key: int(has["memory"]) for key, has in nodes.items() if all(has.get(name, 0) >= n for name, n in needs)
        }

    def wants(self, role: str) -> str:
        """Say in words what this role reserves, such as "1 CPU, 2 GB"."""
        needs = self.needs[role].items()
        return ", ".join(f"{n / 1e9:.2g} GB" if name == "memory" else f"{n:g} {name}" for name, n in needs if n)

    @staticmethod
    def inventory() -> str:
        """Say in words how many CPUs and GPUs the cluster has, and how many are free."""
        total, free = (has | {"GPU": cuda_gpus(has)} for has in (ray.cluster_resources(), ray.available_resources()))
        counts = (f"{total.get(name, 0):g} {name} ({free.get(name, 0):g} free)" for name in ("CPU", "GPU"))
        return f"{' and '.join(counts)} on {sum(node['Alive'] for node in ray.nodes())} node(s)"
