"""Shows that `scale` brings and frees nodes under an autoscaler, starting from a head with no CPU.

It uses Ray's fake autoscaler, whose nodes are processes on this machine.
"""

import json
import logging
import os
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import ray
import typer
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FakeMultiNodeProvider

from benchmarks.harness import Driver, Status, assignments, brickyard, role

HOST, PORT = "127.0.0.1", 6379  # the fake provider knows no other
ADDRESS = f"{HOST}:{PORT}"
STORE = {"object_store_memory": 100_000_000}
CONFIG = {
    "cluster_name": "fake",
    "max_workers": 4,
    "idle_timeout_minutes": 0.2,
    "upscaling_speed": 10,
    "auth": {},
    "provider": {
        "type": "external",  # by its own name it needs a file that Ray's wheel lacks
        "module": f"{FakeMultiNodeProvider.__module__}.{FakeMultiNodeProvider.__name__}",
        "head_node_id": FAKE_HEAD_NODE_ID,
        **dict.fromkeys(["launch_multiple", "use_node_id_as_ip", "disable_node_updaters"], True),
        "disable_launch_config_check": True,
    },
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "gpu": {"resources": {"CPU": 1, "GPU": 1, **STORE}, "node_config": {}, "max_workers": 1},
        "cpu": {"resources": {"CPU": 2, **STORE}, "node_config": {}, "max_workers": 3},
    },
    "file_mounts": {},
    **{f"{step}_commands": [] for step in ("initialization", "setup", "head_setup", "worker_setup")},
    **{f"{step}_start_ray_commands": [] for step in ("head", "worker")},
    "cluster_synced_files": [],
}
FAKE = {
    "RAY_FAKE_CLUSTER": "1",
    "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    "RAY_enable_autoscaler_v2": "1",
    "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID,
    "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID,
}
RUN = {
    "env.id": "benchmarks.tasks:Waiting-v0",
    "actors.envs": 1,
    "replay.samples_per_step": 4,
    "replay.warmup_steps": 99,
}


def port_is_free() -> bool:
    try:
        socket.create_server((HOST, PORT)).close()
    except OSError:
        return False
    return True


def nodes() -> int:
    """Return the number of live nodes besides the head."""
    return sum(node["Alive"] for node in ray.nodes()) - 1


def has_followed(actors: int, nodes_before: int, status: Status) -> bool:
    """Tell whether the run has this many actors, and the autoscaler has changed the nodes to suit."""
    return len(role(status, "actor")) == actors and (nodes() != nodes_before or nodes() == 1)


def show(out: Path, counts: list[int], gpu: bool) -> None:
    options = "cartpole", "--address", ADDRESS, "--minutes", 20, *assignments(RUN)
    with Driver.train(out / "cpu", *options, "--actors", 1) as driver:
        driver.until(lambda status: "steps" in status)
        for actors in counts:
            start, before = time.monotonic(), nodes()
            brickyard("scale", actors, out / "cpu")
            driver.until(partial(has_followed, actors, before), 300)
            driver.until_learning(actors)
            print(f"{actors} actor(s) on {nodes()} node(s) after {time.monotonic() - start:.0f} s", flush=True)
        driver.stop()
    if not gpu:
        return
    with Driver.train(out / "gpu", *options, "--actors", 1, "--device", "cuda") as driver:
        with suppress(RuntimeError):  # the learner ends the run if the GPU is only make-believe
            driver.until(lambda status: role(status, "learner"))
        print(f"--device cuda brought {ray.cluster_resources().get('GPU', 0):g} GPU:\n{driver.output}")


def main(counts: str = "1,5,1", gpu: bool = True) -> None:
    """Scale a run through the counts of actors, and then start one that asks for a GPU. Port 6379 must be free."""
    if not port_is_free():
        raise SystemExit(f"Ray's fake autoscaler needs port {PORT}, which is in use")
    with tempfile.TemporaryDirectory() as out:
        # Without this file in its HOME, Ray's head asks the clouds' metadata addresses where it is.
        Path(out, "ray_bootstrap_config.yaml").write_text("{}\n")
        os.environ.update(HOME=out, PYTHONUSERBASE=sysconfig.get_config_var("userbase"), RAY_USAGE_STATS_ENABLED="0")
        (config := Path(out, "cluster.json")).write_text(json.dumps(CONFIG))
        command = Path(sys.executable).with_name("ray")
        subprocess.run([command, "get-auth-token", "--generate"], check=True, stdout=subprocess.DEVNULL)
        options = "--head", "--block", "--num-cpus=0", "--include-dashboard=false", f"--autoscaling-config={config}"
        head = psutil.Popen([command, "start", *options], env=os.environ | FAKE, stdout=subprocess.DEVNULL)
        try:
            ray.init(ADDRESS, logging_level=logging.ERROR, log_to_driver=False)
            show(Path(out), [int(count) for count in counts.split(",")], gpu)
        finally:
            ray.shutdown()
            for process in [head, *head.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


if __name__ == "__main__":
    typer.run(main)
