"""Makes Ray ready for a run, and builds the supervisor that trains on it."""

import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import ray
import torch

from brickyard.cluster.connection import Cluster, joined_ray, largest_node_memory_bytes, own_ray, running_ray
from brickyard.cluster.control_actor import ControlClient
from brickyard.cluster.fork_server import ForkServer, serving_forks
from brickyard.cluster.gauges import Gauges
from brickyard.cluster.jobs import lengthen_job_stop
from brickyard.cluster.placement import Placement
from brickyard.cluster.runtime import RayRuntime
from brickyard.cluster.shipping import CodeLocation, UsersCode
from brickyard.cluster.supervisor import Supervisor
from brickyard.core.user_code import script_objects
from brickyard.runs.folder import Status
from brickyard.training.planning import REPLAY_SHARE_OF_MEMORY, Plan, replay_ceiling
from brickyard.training.resources import usable_cpus
from brickyard.training.run import Run, Setup

DASHBOARD_SECONDS = 15.0  # the dashboard starts with the first step, or after this long without one


@contextmanager
def ray_setup(
    plan: Plan, address: str | None, code: UsersCode, replay_bytes: int | None, say: Callable[[str], None]
) -> Iterator[Setup]:
    """Start, join or borrow a Ray for the length of the block, and yield what a run needs to train on it.

    `replay_bytes` is the replay's ceiling. If it is None, the ceiling follows from the cluster's nodes.
    """
    settings, forks = plan.spec.settings, None
    with ExitStack() as stack:
        if ray.is_initialized() and address in (None, "auto", os.environ.get("RAY_ADDRESS"), running_ray().address):
            cluster = replace(running_ray(), own_cpus=None) if address else running_ray()
        elif address is None:
            say("starting Ray")
            forks = stack.enter_context(serving_forks())
            gpus, socket_path = torch.cuda.device_count(), forks.socket_path if forks else None
            cluster = stack.enter_context(own_ray(usable_cpus(), gpus, settings.cluster.dashboard, say, socket_path))
        else:
            say(f"joining Ray at {address}")
            cluster = stack.enter_context(joined_ray(address, stack.enter_context(code.as_py_modules())))
        code_location = CodeLocation(
            str(code.folder) if cluster.own_cpus or cluster.borrowed else None, script_objects.pickled()
        )
        memory_needed = settings.replay.max_bytes or int(plan.spec.replay_bytes / REPLAY_SHARE_OF_MEMORY) + 2
        placement = Placement(cluster, plan.spec, memory_needed, code_location)
        if replay_bytes is None:  # it must hold on whichever node the learner gets
            memory = min(placement.can_host("learner").values(), default=largest_node_memory_bytes())
            replay_bytes = replay_ceiling(plan, memory)

        dashboard = f" (dashboard: {cluster.dashboard_url})" if cluster.dashboard_url else ""
        yield Setup(f"through Ray{dashboard}", replay_bytes, partial(_supervise, cluster, placement, forks))


def _supervise(cluster: Cluster, placement: Placement, forks: ForkServer | None, run: Run) -> Supervisor:
    """Name the run on the cluster, connect its gauges and its control actor, and return its supervisor."""
    torch.set_num_threads(1)
    lengthen_job_stop(run.warn)
    name = f"{run.folder.path.name}@{ray.get_runtime_context().get_job_id()}"
    name += f"-{secrets.token_hex(3)}" * cluster.borrowed  # one job may then hold many runs
    run.about |= {"address": cluster.address, "dashboard_url": cluster.dashboard_url, "cluster_name": name}
    gauges, control = Gauges(name), None if cluster.own_cpus else ControlClient(name)

    dashboard_by = time.monotonic() + DASHBOARD_SECONDS

    def relay(status: Status) -> None:
        gauges.set(status)
        is_due = run.has_played or time.monotonic() > dashboard_by
        if (
            is_due
            and status["state"] == "running"
            and not run.about["dashboard_url"]
            and (url := cluster.start_dashboard())
        ):
            run.about["dashboard_url"] = url
            run.event("note", f"dashboard: {url}")
        if forks and forks.process.poll() is not None:
            run.logger.warn_once("the fork server has ended, so new workers start more slowly and take more memory")
        if control and status["state"] == "running":
            for request in control.exchange(status):
                run.obey(request)
        elif control:
            control.close(status)

    run.relay = relay
    return Supervisor(run, RayRuntime(), placement, name)
