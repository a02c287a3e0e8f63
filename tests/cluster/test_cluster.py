"""Runs on a cluster of three nodes."""

import csv
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import ray
import safetensors.torch
import torch
from ray.core.generated.gcs_pb2 import ActorTableData

from benchmarks.harness import LAUNCH, Driver, assignments, brickyard, role, survivors
from brickyard import record
from brickyard import train as train_in_python
from brickyard.actors.actor import Actor
from brickyard.algorithms import ppo
from brickyard.cluster.actor_loop import ActorLoop
from brickyard.cluster.connection import running_ray
from brickyard.cluster.placement import Placement
from brickyard.core.messages import Version, Weights
from brickyard.runs.checkpoints import latest_checkpoint
from brickyard.runs.folder import Request, RunFolder
from tests.helpers import BRIEF, BRISK, QUICK, slow, spec_for, tiny

pytestmark = pytest.mark.ray
ROOT = Path(__file__).parents[2]
SLOW_TO_SAVE = """
import time, brickyard, toy_envs

class SlowToSave(brickyard.DQN):
    def state_dict(self, *arguments, **options):
        time.sleep(4 * any("Learner" in word for word in __import__("psutil").Process().cmdline()))
        return super().state_dict(*arguments, **options)
"""
NODE = {"num_cpus": 3, "object_store_memory": 100_000_000}


def hosts(status, name):
    prefix = f"{status['cluster_name']}/{name}"
    return [ray.get_actor(actor) for actor in ray.util.list_named_actors() if actor.startswith(prefix)]


def ask(host, question):
    return ray.get(host.__ray_call__.remote(question), timeout=60)


def node_of(host):
    return ray.get(host.locate.remote(), timeout=60).node_id


def visible_gpus(status):
    return {
        name: {ask(host, lambda _: os.environ.get("CUDA_VISIBLE_DEVICES")) for host in hosts(status, name)}
        for name in ("learner", "replay", "actor", "control")
    }


def labels_of(host):
    """From Ray's table of actors, as its dashboard leaves them out."""
    record = ray._private.state.state._connect_and_get_accessor().get_actor_info(host._actor_id)
    return dict(ActorTableData.FromString(record).labels)


def ratio_from_now(driver):
    """Samples per step, over enough steps that the limiter's slack is a small part."""
    first = driver.until(bool)
    last = driver.until(lambda status: status["steps"] > first["steps"] + 15_000)
    return (last["samples"] - first["samples"]) / (last["steps"] - first["steps"])


def test_scaling_keeps_the_ladder_the_ratio_and_every_step(launch, cluster):
    ladder = {"exploration.epsilon_base": 0.5, "exploration.epsilon_alpha": 7, "learner.publish_seconds": 2}
    large = {"replay.shards": 2, "replay.capacity": 10**6, "network.mlp_widths": [160, 160]}  # weights by reference
    with launch("--actors", 1, settings=ladder | large) as driver:
        driver.until_learning(actors=1)
        assert ratio_from_now(driver) == pytest.approx(4, rel=0.15)

        brickyard("scale", 4, "run", "--address", cluster.address)
        driver.until_learning(actors=4)
        assert ratio_from_now(driver) == pytest.approx(4, rel=0.15)
        status = json.loads(brickyard("status", "--json"))
        assert [actor["epsilons"] for actor in role(status, "actor")] == [[2**-i, 2 ** -(i + 4)] for i in (1, 2, 3, 4)]
        sizes = [shard["size"] for shard in role(status, "replay")]
        assert min(sizes) > 0.8 * max(sizes)
        [learner] = hosts(status, "learner")
        assert "runtime_resources" in ask(learner, lambda _: __import__("brickyard").__file__)  # not this checkout
        assert "other code" not in driver.output
        assert visible_gpus(status) == {"learner": {""}, "replay": {""}, "control": {""}, "actor": {""}}
        assert labels_of(learner) == {"brickyard-run": status["cluster_name"], "brickyard-role": "learner"}
        assert {node_of(shard) for shard in hosts(status, "replay")} == {node_of(learner)}
        assert len({node_of(actor) for actor in hosts(status, "actor")}) == 2

        for actor in hosts(status, "actor"):
            published, version = {}, None
            while version not in published:
                weights = ask(learner, lambda host: host.loop.published)
                published[weights.version] = weights.payload
                version, held = ask(actor, lambda h: (h.loop.actor.version, h.loop.actor.policy.network.state_dict()))
            assert version.update >= 200
            torch.testing.assert_close(dict(held), safetensors.torch.load(ray.get(published[version])), rtol=0, atol=0)
        assert 0 < status["weight_lag"] < status["updates"] / 2

        brickyard("scale", 2)
        driver.until(lambda status: len(role(status, "actor")) == 2)
        brickyard("stop", "--address", cluster.address)
        end = driver.finish()
    assert (end["state"], end["restarts"], end["replay_size"]) == ("stopped", 0, end["steps"])

    with Driver.resume(driver.folder, "--address", cluster.address, "--steps", end["steps"] + 3000) as driver:
        resumed = driver.finish()
    assert resumed["actors_wanted"] == 2
    assert resumed["replay_size"] == resumed["steps"] == pytest.approx(end["steps"] + 3000, abs=1500)
    assert resumed["updates"] > end["updates"]


def test_killed_and_hung_workers_are_replaced_from_the_checkpoint(launch, users_folder):
    settings = {"checkpoint.every_seconds": 1, "cluster.silence_seconds": 10, "env.id": "mine:Quiz-v0"}
    with launch("--actors", 1, settings=settings) as driver:
        driver.until(lambda _: any(event["steps"] > 5000 for event in driver.events("checkpoint")))
        for number, names in [
            (signal.SIGKILL, ["learner"]),
            (signal.SIGKILL, ["replay", "actor"]),
            (signal.SIGSTOP, ["replay"]),
        ]:
            before = driver.status()
            pids = {role(before, name)[0]["pid"] for name in names}
            for pid in pids:
                os.kill(pid, number)
            after = driver.until(lambda s, dead=pids: len({w["pid"] for w in s["workers"]} - dead) == 3)
            assert role(after, "learner")[0]["weights_version"][1] > 300
            assert role(after, "replay")[0]["size"] > 4000
            driver.until_learning(actors=1)
        os.kill(hung := role(driver.status(), "learner")[0]["pid"], signal.SIGSTOP)  # in the way of the last checkpoint
        frozen = psutil.Process(hung)
        driver.process.terminate()
        end = driver.finish()
    assert "(raylet)" not in driver.output
    assert survivors([frozen], seconds=30) == []
    assert (end["state"], end["reason"]) == ("stopped", "got SIGTERM")
    assert end["restarts"] == len(driver.events("fault")) == len(driver.events("replaced")) >= 5
    assert any("replay-0 was silent" in event["message"] for event in driver.events("fault"))
    assert driver.events("checkpoint")[-1]["steps"] == end["steps"]
    for key in ("steps", "updates", "seconds"):
        assert (np.diff([line[key] for line in driver.metrics()]) >= 0).all()
    elsewhere = subprocess.check_output([*LAUNCH, "eval", driver.folder, "--json"], cwd=driver.folder)
    assert json.loads(elsewhere)["mean"] == 1


def test_a_run_makes_do_with_the_nodes_that_there_are(launch, cluster):
    with launch("--actors", 6) as driver:
        status = driver.until(lambda status: status["unplaced"] and len(role(status, "actor")) == 5)
        assert "1 of 6 actors wait for 1 CPU each" in status["unplaced"]
        assert "6 CPU (0 free)" in driver.output

        # The other node is full of actors, so one must make room for the learner.
        home = node_of(hosts(status, "learner")[0])
        [doomed] = [node for node in cluster.worker_nodes if node.node_id == home]
        cluster.remove_node(doomed, allow_graceful=False)
        driver.until(lambda status: status["restarts"] >= 4 and len(status["workers"]) == 4)
        driver.until_learning(actors=2)

        brickyard("scale", 3)
        cluster.add_node(**NODE)
        assert driver.until_learning(actors=3)["unplaced"] is None
        driver.stop()


@pytest.mark.slow
def test_the_learner_takes_the_node_with_a_gpu_and_the_replay_follows(launch, cluster):
    node = cluster.add_node(num_gpus=1, **NODE)  # a GPU as Ray counts them; torch need not find it
    with launch("--actors", 1) as driver:
        status = driver.until_learning(actors=1)
        assert {node_of(host) for host in hosts(status, "learner") + hosts(status, "replay")} == {node.node_id}
        assert visible_gpus(status) == {"learner": {"0"}, "replay": {""}, "control": {""}, "actor": {""}}
    cluster.remove_node(node)


def test_a_macs_gpu_is_not_taken_for_the_learner(cluster):
    node = cluster.add_node(num_gpus=1, resources={"accelerator_type:M2-Pro": 1}, **NODE)
    try:
        placement = Placement(running_ray(), spec_for("CartPole-v1"), 1, None)
        assert (ray.available_resources()["GPU"], placement.needs["learner"]["GPU"]) == (1, 0)
    finally:
        cluster.remove_node(node)


@pytest.mark.slow
def test_two_runs_share_the_cluster_and_each_names_its_bottleneck(launch, cluster, users_folder):
    heavy = {"replay.samples_per_step": 200, "replay.capacity": 500, "network.mlp_widths": [512, 512]}
    with (
        launch("--actors", 1, "--env", "mine:Slow-v0", out="a/run", settings={"replay.samples_per_step": 0.5}) as slow,
        launch("--actors", 1, out="b/run", settings=heavy) as busy,
    ):
        for driver, named in ((slow, "actors"), (busy, "learner")):
            driver.until_learning(actors=1)
            seen = len(driver.metrics())
            driver.until(lambda _, d=driver, seen=seen: len(d.metrics()) > seen + 5)
            assert [line["bottleneck"] for line in driver.metrics()[-5:]].count(named) >= 4
        status = busy.status()
        assert "will not help" in brickyard("status", busy.folder)
        # However slow the learner, what waits for it is bounded: the slack, a request in each queue, an actor's burst.
        assert status["steps"] - 100 - status["samples"] / 200 < 400
        assert status["replay_size"] <= 500
        refusal = subprocess.run([*LAUNCH, "stop", "run", "--address", cluster.address], capture_output=True, text=True)
        assert refusal.returncode == 2
        assert "several runs" in refusal.stderr

        if shutil.which("prometheus"):
            ray_folder = cluster.head_node.get_session_dir_path()  # every Ray on the machine writes to its parent
            command = [sys.executable, "-m", "benchmarks.faults.monitoring", "--ray-folder", ray_folder]
            answers = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
            assert len(answers) == 12
        slow.stop()
        busy.until_learning(actors=1)
        busy.stop()


@pytest.mark.parametrize(
    ("env", "restarts", "message"),
    [("Raises", 1, "KeyError: 'the toy broke'"), slow("NanReward", 0, "non-finite reward")],
)
def test_a_bug_in_the_environment_ends_the_run_with_its_error(launch, users_folder, env, restarts, message):
    with launch("--actors", 1, "--env", f"mine:{env}-v0", settings={"cluster.max_errors": 1}) as driver:
        end = driver.finish(exit_status=1)
    assert (end["state"], end["restarts"]) == ("failed", restarts)
    assert message in end["reason"]
    assert message in driver.output


@pytest.mark.slow
def test_an_actor_whose_environment_hangs_says_where(launch, users_folder):
    settings = {"env.id": "mine:TimeLimited-v0", "env.kwargs.mishap": "hangs", "cluster.silence_seconds": 10}
    with launch("--actors", 1, settings=settings) as driver:
        # On a crowded machine the driver may be the first to give up, and then the next actor says it.
        driver.until(lambda _: len(driver.events("fault")) > 3 or "time.sleep(1000)" in driver.output, 300)
    assert "time.sleep(1000)" in driver.output


@pytest.mark.slow
def test_what_the_cluster_cannot_give_is_refused_before_the_folder_is_made(launch, tmp_path, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        refusals = [
            (launch("--address", f"127.0.0.1:{closed.getsockname()[1]}", out="a"), "no Ray cluster answers"),
            (launch("--set", "replay.capacity=1e12", out="b"), "lower replay.capacity"),
        ]
        if not torch.cuda.is_available():
            refusals.append((launch("--device", "cuda", out="c"), "the cluster has no GPU: it has 6 CPU"))
        (tmp_path / "wrong").write_text("0" * 64)
        monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(tmp_path / "wrong"))
        refusals.append((launch(out="d"), "authentication token"))
        monkeypatch.delenv("RAY_AUTH_TOKEN_PATH")
        refusals.append((launch(out="e"), "authentication token"))
        for driver, message in refusals:
            with driver:
                driver.finish(exit_status=2)
            assert message in driver.output
            assert not driver.folder.exists()


def test_a_submitted_job_keeps_its_folder_and_has_time_to_checkpoint_when_ray_stops_it(cluster, users_folder):
    from ray.job_submission import JobSubmissionClient

    (users_folder / "mine/__init__.py").write_text(SLOW_TO_SAVE)
    home = Path.home() / "brickyard-runs"
    command = [
        *LAUNCH,
        "train",
        "cartpole",
        "--env",
        "mine:Quiz-v0",
        "--actors",
        "1",
        "--minutes",
        "9",
        "--set=algorithm.name=mine:SlowToSave",
    ]
    client = JobSubmissionClient(f"http://{cluster.head_node.webui_url}")
    job = client.submit_job(
        entrypoint=shlex.join(command + assignments(QUICK)),
        runtime_env={"working_dir": str(users_folder)},
    )
    while not (folder := RunFolder(next(home.glob("cartpole-*"), home))).status().get("updates"):
        assert not client.get_job_status(job).is_terminal(), client.get_job_logs(job)
        time.sleep(0.5)
    assert folder.status()["address"] == cluster.address
    assert "warning" not in client.get_job_logs(job)
    client.stop_job(job)
    while folder.is_live():
        time.sleep(0.5)
    end = folder.status()
    assert end["state"] == "stopped"
    assert latest_checkpoint(folder.checkpoints, print).totals.steps == end["steps"]


@pytest.mark.slow
def test_episodes_of_the_users_own_algorithm_outlast_kills_and_scaling(launch, users_folder):
    (users_folder / "own.py").write_text("import brickyard\n\nclass Own(brickyard.BatchPG):\n    pass\n")
    settings = {"algorithm.name": "own:Own", "algorithm.episodes_per_update": 5, "checkpoint.every_seconds": 1}
    with launch("--actors", 1, "--env", "mine:Slow-v0", preset="batch-pg", settings=settings) as driver:
        driver.until_learning(actors=1)
        RunFolder(driver.folder).send(Request(actors=2))
        driver.until_learning(actors=2)
        for names in (["actor"], ["replay", "learner"]):
            dead = {role(driver.status(), name)[0]["pid"] for name in names}
            for pid in dead:
                os.kill(pid, signal.SIGKILL)
            driver.until(lambda status, dead=dead: len({w["pid"] for w in status["workers"]} - dead) == 4)
            driver.until_learning(actors=2)
        end = driver.stop()
    assert end["restarts"] == 3
    assert end["samples"] == end["updates"] * 5 * 20  # every update had exactly its episodes, each of them whole


@pytest.mark.slow
def test_a_script_trains_its_own_network_and_a_sweep_resumes_it_on_the_cluster(cluster, users_folder):
    (users_folder / "nets.py").write_text("import torch\n\ntorso = lambda shape: torch.nn.Linear(*shape, 8)\n")
    settings = {"network.torso": "nets:torso", "actors.count": 1, "algorithm.episodes_per_update": 4}
    options = {
        "env": "CartPole-v1",
        "episodes": 8,
        "out": "sweep/seed=0",
        "address": cluster.address,
        "settings": settings,
    }
    (users_folder / "script.py").write_text(
        f"import brickyard\nprint(brickyard.train('batch-pg', **{options}).status['updates'])"
    )
    updates = int(subprocess.check_output([sys.executable, "script.py"], text=True).splitlines()[-1])
    assert updates >= 2  # the update that met the limit too

    games = RunFolder(Path("sweep/seed=0")).status()["episodes"] + 8
    sweep = ["sweep", "batch-pg", "--env", "CartPole-v1", "--episodes", games, "--seeds", 1, "--out", "sweep"]
    assert "resuming" in brickyard(*sweep, "--address", cluster.address, *assignments(settings))
    assert RunFolder(Path("sweep/seed=0")).status()["updates"] >= updates + 2


def test_a_copy_of_ppo_solves_cartpole_though_an_actor_is_killed(launch, users_folder):
    shutil.copy(ppo.__file__, users_folder / "copied.py")
    settings = {"algorithm.name": "copied:PPO", "learner.batch_size": 256, "network.mlp_widths": [64, 64]}
    with launch(preset="ppo", settings=settings | {"stop_at_score": 475, "actors.envs": 8}) as driver:
        driver.until_learning(actors=2)
        os.kill(role(driver.status(), "actor")[0]["pid"], signal.SIGKILL)
        end = driver.finish()
    assert (end["solved"], end["restarts"], end["samples"]) == (True, 1, end["updates"] * 16 * 128 * 10)
    assert json.loads(brickyard("eval", driver.folder, "--json"))["mean"] >= 475


@pytest.mark.slow
def test_a_learner_that_cannot_be_saved_ends_the_run_with_its_error(launch, users_folder):
    shutil.copy(ROOT / "tests/own_algorithms.py", users_folder)
    settings = {"algorithm.name": "own_algorithms:Unsavable", "algorithm.options.unless": str(users_folder / "now")}
    with launch("--actors", 1, settings=settings | {"checkpoint.every_seconds": 1}) as driver:
        driver.until(lambda _: driver.events("checkpoint"))
        (users_folder / "now").touch()
        driver.finish(exit_status=1)
    assert driver.output.count("KeyError: 'the state broke'") == 1
    assert "lost" not in driver.output


def test_an_actor_says_when_it_cannot_fetch_the_weights_and_in_the_end_gives_up(cluster):
    spec = spec_for("CartPole-v1", {"cluster.silence_seconds": 3})
    loop = ActorLoop(Actor(spec, 1, time.perf_counter), spec, 1)
    weights = Weights(Version(1, 0), ray.remote(num_cpus=0)(lambda: time.sleep(60)).remote())  # they never come
    with pytest.raises(ConnectionError, match="cannot fetch the learner's weights"):
        for _ in range(100):
            loop._load(weights)
    ray.cancel(weights.payload, force=True)
    [warning] = loop.actor.report().warnings
    assert "keeps its old ones" in warning


def test_data_files_reach_the_workers(launch, users_folder):
    """The workers' folder is not the user's, and their copy of the module is the one that was sent."""
    (users_folder / "data").mkdir()
    (users_folder / "mine/.gitignore").write_text("generated.py")
    (users_folder / "mine/generated.py").touch()
    for name, text in {"prize.csv": "20", "data/late.txt": "100"}.items():
        (users_folder / name).write_text(text)
    (users_folder / "mine/__init__.py").write_text(
        "import os, pathlib\nfrom user_envs import FromFiles\n"
        "from . import generated\n"
        "if os.path.exists('learner.py'):\n    pathlib.Path('data/driver').write_text(str(os.getpid()))\n"
    )
    settings = {"env.id": "mine:FromFiles", "env.files": ["data/late.txt"]}
    with launch("--actors", 1, "--steps", 3000, settings=settings) as driver:
        driver.finish()
    with (driver.folder / "episodes.csv").open() as file:
        scores = {float(row["score"]) for row in csv.DictReader(file)}
    assert {520} < scores <= {500, 520, 540, 560, 580, 600}  # five steps, each with 100 and perhaps the prize


@pytest.mark.slow
def test_environments_are_closed_when_actors_leave_and_at_the_end(launch, users_folder):
    log = users_folder / "log"

    def still_open():
        words = [line.split()[0] for line in log.read_text().splitlines()]
        return words.count("open") - words.count("close")

    with launch("--actors", 2, settings={"env.id": "user_envs:Logged", "env.kwargs.log": str(log)}) as driver:
        driver.until_learning(actors=2)
        assert still_open() == 4
        brickyard("scale", 1, driver.folder)
        driver.until(lambda _: still_open() == 2)
        brickyard("stop", driver.folder)
        driver.finish()
    assert still_open() == 0


@pytest.mark.parametrize("hide_gpus", [True, slow(False)])
def test_a_script_trains_a_closure_inside_the_ray_that_it_is_in(cluster, users_folder, hide_gpus):
    import user_envs

    prize, driver, seen = 4, os.getpid(), "" if hide_gpus else os.environ.get("CUDA_VISIBLE_DEVICES")

    def make():
        assert os.getpid() == driver or os.environ.get("CUDA_VISIBLE_DEVICES") == seen
        return user_envs.InUnits(prize=prize)

    run = train_in_python(
        env=make,
        actors=1,
        steps=6000,
        settings=QUICK | BRISK | {"evaluation.at_end": True, "cluster.hide_gpus": hide_gpus},
    )
    assert (run.status["address"], run.status["evaluation"]) == (cluster.address, 20)
    assert ray.is_initialized()


def scale_and_kill(driver, steps, *roles):
    """After a checkpoint past `steps`, go to two actors and kill a worker of each role. Return once it learns again."""
    driver.until(lambda _: any(event["steps"] > steps for event in driver.events("checkpoint")))
    RunFolder(driver.folder).send(Request(actors=2))
    for name in roles:
        os.kill(role(driver.status(), name)[0]["pid"], signal.SIGKILL)
    driver.until(lambda _: len(driver.events("replaced")) == len(roles))
    return driver.until_learning(actors=2)


@pytest.mark.parametrize(("algorithm", "kwargs"), [("sac", {"actions": "box"}), ("r2d2", {"delay": 2})])
@pytest.mark.slow
def test_a_copy_of_an_off_policy_algorithm_learns_through_a_kill_and_scaling(launch, users_folder, algorithm, kwargs):
    shutil.copy(ROOT / f"brickyard/algorithms/{algorithm}.py", users_folder / "copied.py")
    settings = BRIEF | tiny(algorithm)[1] | {f"env.kwargs.{key}": value for key, value in kwargs.items()}
    settings |= {"algorithm.name": f"copied:{algorithm.upper()}", "checkpoint.every_seconds": 1, "replay.shards": 2}
    with launch("--env", "toy_envs:Cue", "--actors", 1, preset=algorithm, settings=settings) as driver:
        assert scale_and_kill(driver, 3000, "learner", "replay")["replay_size"] > 2500
        driver.stop()
    best = 3 if algorithm == "sac" else 1
    assert json.loads(brickyard("eval", driver.folder, "--json"))["mean"] > 0.9 * best


@pytest.mark.parametrize("preset", ["ppo-batched", slow("discrete")])
def test_a_batched_simulator_is_learnt_through_kills_and_scaling(launch, users_folder, preset):
    settings = BRIEF | {"env.kwargs.actions": "masked", "actors.envs": 100, "checkpoint.every_seconds": 1}
    settings |= {"learner.batch_size": 256}
    with launch("--env", "batched_envs:Cues", "--actors", 1, preset=preset, settings=settings) as driver:
        scale_and_kill(driver, 10_000, "actor", "learner")
        end = driver.stop()
    assert len((driver.folder / "episodes.csv").read_text().splitlines()) == 1 + end["episodes"]
    result = json.loads(brickyard("eval", driver.folder, "--json"))
    assert result["scores"] == result["lengths"]


@pytest.mark.slow
def test_self_play_keeps_its_pool_through_kills_and_scaling(launch, users_folder):
    shutil.copy(ROOT / "examples/nim.py", users_folder)
    settings = {"agents.pool_every_steps": 2000, "checkpoint.every_seconds": 1, "evaluation.every_steps": 5000}
    settings |= {
        "actors.envs": 32,
        "algorithm.rollouts_per_update": 32,
        "learner.batch_size": 128,
        "learner.learning_rate": 0.005,
        "algorithm.kl_weight": 0,
    }
    with launch("--env", "nim:Nim", "--actors", 1, preset="self-play", settings=settings) as driver:
        before = driver.until(lambda status: (status.get("rating") or 0) > 30)
        scale_and_kill(driver, before["steps"], "actor", "learner")
        driver.until(lambda _: (driver.folder / "best.safetensors").exists())
        assert driver.stop()["rating"] > 30
    assert "against random: won" in driver.events("evaluation")[0]["message"]
    result = json.loads(brickyard("eval", driver.folder, "--against", "random", "--json"))
    assert result["won"] > result["lost"]


@pytest.mark.slow
def test_a_replaced_learner_has_the_logs_again(launch, users_folder):
    shutil.copy(ROOT / "tests/log_envs.py", users_folder)
    rule, env, logs = "tests.log_envs:right", "tests.log_envs:Forks", users_folder / "logs"
    record(rule, env=env, episodes=50, out=logs)
    settings = BRISK | {"checkpoint.every_seconds": 1}
    with launch(
        "--env", "log_envs:Forks", "--data", logs, "--actors", 1, preset="discrete", settings=settings
    ) as driver:
        scale_and_kill(driver, 500, "replay", "learner")
        assert driver.stop()["imitation_loss"] < 0.01
    assert json.loads(brickyard("eval", driver.folder, "--json"))["mean"] == 1


@pytest.mark.slow
def test_actors_that_share_the_learners_gpu_go_to_its_node_and_see_only_that_one(cluster, launch, monkeypatch):
    """The node's GPUs are make-believe, so the workers fall back to their CPUs."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "6,7")
    node = cluster.add_node(num_gpus=2, **NODE)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    try:
        with launch("--actors", 3, settings={"actors.device": "cuda", "stop_when_solved": False}) as driver:
            status = driver.until_learning(actors=2)
            [place] = {
                ask(host, lambda _: (ray.get_runtime_context().get_node_id(), os.environ["CUDA_VISIBLE_DEVICES"]))
                for name in ("learner", *(f"actor-{worker['index']}" for worker in role(status, "actor")))
                for host in hosts(status, name)
            }
            assert place in [(node.node_id, "6"), (node.node_id, "7")]
            driver.until(lambda _: "1 of 3 actors wait for 1 CPU each on the learner's node" in driver.output)
            driver.stop()
    finally:
        cluster.remove_node(node)
