import secrets
import shutil
from pathlib import Path

import pytest

from benchmarks.harness import Driver, assignments
from tests.helpers import QUICK

NODE = {"object_store_memory": 100_000_000}


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    """A head with no CPUs and two nodes with 3 each, on loopback, with a token and no cloud detection."""
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    (home / "token").write_text(secrets.token_hex(32))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_AUTH_TOKEN_PATH", str(home / "token"))
        patch.setenv("RAY_AUTH_MODE", "token")  # the default only in newer releases
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setenv("RAY_health_check_period_ms", "1000")
        import ray
        from ray.cluster_utils import Cluster

        ray._raylet.Config.initialize("")  # Ray read the variables when it was first imported
        cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "dashboard_port": 0, **NODE})
        cluster.nodes = [cluster.add_node(num_cpus=3, **NODE) for _ in range(2)]
        ray.init(cluster.address, namespace="brickyard", log_to_driver=False)
        yield cluster
        ray.shutdown()
        cluster.shutdown()


@pytest.fixture
def users_folder(tmp_path):
    """A package that imports the module beside it, and a `learner.py` that must not hide ours."""
    for module in ("batched_envs.py", "toy_envs.py", "user_envs.py"):
        shutil.copy(Path(__file__).parents[1] / module, tmp_path)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/__init__.py").write_text("import toy_envs\n")
    (tmp_path / "learner.py").write_text("raise ImportError('the user has a learner.py too')\n")
    return tmp_path


@pytest.fixture
def launch(cluster, tmp_path):
    """Start a quick run on the cluster."""

    def start(*arguments, out="run", preset="cartpole", settings=None):
        changes = assignments(QUICK | {"minutes": 10} | (settings or {}))
        return Driver.train(tmp_path / out, preset, "--address", cluster.address, *changes, *arguments)

    return start
